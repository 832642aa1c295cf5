/* A block takes its lines in turn. Operands and results are computed a strip at a time, in SIMD loops. */
#include "kernels/emit/lines.h"

#include "kernels/emit/prelude.h"
#include "lower/mapping/access_analysis.h"
#include <inttypes.h>

/* Over `index` from `first` to `end`. */
static int open_strip(otc_emitter *e, const char *index, int statement) {
  if (!otc_needs_check(e, &e->tc->statements.at[statement])) otc_emit(e, "#pragma omp simd");
  return otc_open(e, "for (offset %s = first; %s < end; %s++) {", index, index, index);
}

static int open_strips_of_line(otc_emitter *e) {
  int scope = otc_open(e, "for (offset first = 0; first < length; first += %d) {", OTC_LINE_STRIP);
  otc_emit(e, "const offset end = otc_min(first + %d, length);", OTC_LINE_STRIP);
  return scope;
}

/* Fills `strip` with the first operand. */
static void compute_strip(otc_emitter *e, const char *type, const char *index) {
  otc_emit(e, "_Alignas(64) %s strip[%d];", type, OTC_LINE_STRIP);
  int scope = open_strip(e, index, 0);
  otc_emit(e, "strip[%s - first] = %s;", index, otc_line_operand(e, 0));
  otc_close(e, scope);
}

static void define_neighbouring_lines(otc_emitter *e) {
  otc_emit(e, "const offset strips = (inner + %d) / %d, i = unit / strips;", OTC_LINE_STRIP - 1,
           OTC_LINE_STRIP);
  otc_emit(e, "const offset first = unit %% strips * %d, end = otc_min(first + %d, inner);", OTC_LINE_STRIP,
           OTC_LINE_STRIP);
}

static const char *scan_start(otc_emitter *e) {
  const otc_tc_statement *running = &e->tc->statements.at[1];
  return otc_is_float(running->targets[0]->dtype) && running->update == OTC_TC_SUM
             ? "-0.0"
             : otc_identity_of(e, running);
}

static void scan_one_line(otc_emitter *e, otc_dtype wide) {
  otc_define_line(e, "unit");
  otc_emit(e, "%s sum = %s;", otc_register_type(wide), scan_start(e));
  int scope = open_strips_of_line(e);
  compute_strip(e, otc_line_type(e, 0), "j");
  otc_emit(e, "for (offset j = first; j < end; j++) strip[j - first] = sum = %s;",
           otc_scan_step(e, wide, "strip[j - first]", "sum"));
  open_strip(e, "j", 2);
  otc_emit_scan_result(e, "strip[j - first]");
  otc_close(e, scope);
  otc_close(e, scope);
}

static void scan_neighbouring_lines(otc_emitter *e, otc_dtype wide) {
  define_neighbouring_lines(e);
  otc_emit(e, "_Alignas(64) %s sums[%d];", otc_register_type(wide), OTC_LINE_STRIP);
  otc_emit(e, "for (offset k = first; k < end; k++) sums[k - first] = %s;", scan_start(e));
  int scope = otc_open(e, "for (offset j = 0; j < length; j++) {");
  open_strip(e, "k", otc_needs_check(e, e->tc->statements.at) ? 0 : 2);
  otc_emit(e, "%s term = %s;", otc_line_type(e, 0), otc_line_operand(e, 0));
  otc_emit(e, "term = sums[k - first] = %s;", otc_scan_step(e, wide, "term", "sums[k - first]"));
  otc_emit_scan_result(e, "term");
  otc_close(e, scope);
  otc_close(e, scope);
}

/* In order, so that a sum of terms that are not negative never falls; and in float64, so that it loses none.
 */
static void scan(otc_emitter *e) {
  const otc_tc_statement *running = &e->tc->statements.at[1];
  otc_dtype type = running->targets[0]->dtype,
            wide = type == OTC_F32 && running->update == OTC_TC_SUM ? OTC_F64 : type;
  (otc_expression_of(&e->tc->sizes.at[OTC_LINE_INNER]) == 1 ? scan_one_line : scan_neighbouring_lines)(e,
                                                                                                       wide);
}

static void check_positions(otc_emitter *e, const otc_tc_expr *subscript) {
  if (subscript->kind == OTC_TC_CHECKED) return (void)otc_value_of(e, subscript);
  for (int i = 0; i < subscript->arg_count; i++) check_positions(e, subscript->args[i]);
}

/* If a strip shares its position, it is a row in memory. */
static void scatter(otc_emitter *e) {
  define_neighbouring_lines(e);
  int scope = otc_open(e, "for (offset j = 0; j < length; j++) {");
  e->lanes = otc_lanes_along(e->model, OTC_LINE_INNER, 0);
  if (otc_is_uniform(&e->lanes, e->tc->statements.at[OTC_SCATTER_POSITIONS].values[0])) {
    otc_line_operand(e, OTC_SCATTER_POSITIONS);
    const otc_tc_statement *update = OTC_END(e->tc->statements) - 1;
    check_positions(e, update->targets[0]);
    open_strip(e, "k", OTC_SCATTER_UPDATES);
  } else {
    otc_open(e, "for (offset k = first; k < end; k++) {");
  }
  otc_emit_scatter_update(e);
  otc_close(e, scope);
  otc_close(e, scope);
}

static void compact(otc_emitter *e) {
  otc_define_line(e, "unit");
  otc_emit(e, "offset found = 0;");
  int scope = open_strips_of_line(e);
  compute_strip(e, "uint8", "j");
  otc_emit(e, "uint8 places[%d];", OTC_LINE_STRIP);
  otc_emit(e, "const offset count = otc_find_true(places, strip, end - first, wanted - found);");
  otc_open(e, "for (offset n = 0; n < count; n++) {");
  otc_emit_placed(e, "(found + n)", "first + places[n]");
  otc_close(e, scope);
  otc_emit(e, "found += count;");
  otc_close(e, scope);
}

/* Leaves the first `wanted` keys in `best`. */
static void sort_keys(otc_emitter *e, const char *wanted, const char *extra_bytes, bool skips_0) {
  otc_emit(e, "const offset room = 2 * %s + %d;", wanted, OTC_SORT_SLACK);
  otc_emit(e, "char *memory = (char *)workspace + block * (16 * room + %s);", extra_bytes);
  otc_define_line(e, "unit");
  otc_emit(e, "otc_selection best = otc_start_selection(memory, room, %s, sizeof(%s), %d);", wanted,
           otc_line_type(e, 0), skips_0);
  int scope = open_strips_of_line(e);
  compute_strip(e, otc_line_type(e, 0), "j");
  otc_emit(e, "otc_offer_keys(&best, strip, first, end - first, end == length);");
  otc_close(e, scope);
  otc_emit(e, "otc_order_selection(&best);");
}

static void sort(otc_emitter *e) {
  sort_keys(e, "wanted", "0", false);
  int scope = otc_open(e, "for (offset n = 0; n < wanted; n++) {");
  otc_emit_placed(e, "n", "best.positions[n]");
  otc_close(e, scope);
}

static void suppress(otc_emitter *e) {
  sort_keys(e, "length", "24 * (wanted + 16)", true);
  otc_define_suppression(e);
  otc_emit(e, "otc_boxes *kept = (otc_boxes *)(memory + 16 * room);");
  otc_emit(e, "offset taken = 0;");
  int scope = otc_open(e, "for (offset n = 0; n < best.count && taken < limit; n++) {");
  otc_define_box(e, "box", "best.positions[n]");
  otc_emit(e, "if (!otc_keep_box(kept, taken, box, threshold)) continue;");
  otc_emit_placed(e, "taken", "best.positions[n]");
  otc_emit(e, "taken++;");
  otc_close(e, scope);
  otc_open(e, "for (; taken < wanted; taken++) {");
  otc_emit_placed(e, "taken", "-1");
  otc_close(e, scope);
}

void otc_emit_c_lines(otc_emitter *e) {
  otc_expr value = e->mapping->stages->along_lines;
  bool sorts = value->kind == OTC_SORT || value->kind == OTC_SUPPRESS;
  int64_t each = e->mapping->axes[OTC_P].per_block;
  if (sorts)
    otc_text_printf(e->out, "#ifndef OTC_SORTS\n#define OTC_SORTS\n%s\n%s#endif\n\n", otc_prelude_boxes_h,
                    otc_prelude_cpu_sorts_h);
  otc_open_c_kernel(e);
  otc_start_lines(e);
  otc_emit(e, "const offset units = outer * %s;",
           sorts ? "inner" : OTC_TEXT(e, "((inner + %d) / %d)", OTC_LINE_STRIP - 1, OTC_LINE_STRIP));
  int scope = otc_open(e,
                       "for (offset unit = block * %" PRId64 "; unit < otc_min((block + 1) * %" PRId64
                       ", units); unit++) {",
                       each, each);
  switch (value->kind) {
  case OTC_SCAN: scan(e); break;
  case OTC_SCATTER: scatter(e); break;
  case OTC_SUPPRESS: suppress(e); break;
  default: (value->operands[0]->dtype == OTC_BOOL ? compact : sort)(e);
  }
  otc_close(e, scope);
  e->dialect->end(e);
}
