/* Tiled C kernels: tiles on the stack, simd loops over them, and products in register tiles. */
#include "kernels/emit/c_guards.h"
#include "kernels/emit/c_vectors.h"
#include "kernels/emit/spelling.h"
#include "kernels/emit/tiles.h"

#include <inttypes.h>

/* ---- Loops ---- */

static int open_loop(otc_emitter *e, int position) {
  const char *index = e->indices[otc_statement_of_tile(e, e->tile)->ranges.at[position].index] =
      otc_index_at(e, position);
  const otc_interval *along = &e->tile->along[position];
  return otc_open(e, "for (offset %s = %s; %s < %s; %s++) {", index, along->begin, index,
                  otc_spell_operand(&e->arena, along->end), index);
}

/* Opens those around the loop at `lanes`, and defines what does not change along that. */
static int open_outer_loops(otc_emitter *e, int lanes) {
  const otc_tc_statement *s = otc_statement_of_tile(e, e->tile);
  int scope = e->defined.count;
  for (int k = 0; k < lanes; k++) open_loop(e, k);
  e->lanes = otc_lanes_along(e->model, s->ranges.at[lanes].index, 0);
  return scope;
}

static void close_loops(otc_emitter *e, int count, int scope) {
  while (count--) otc_close(e, scope);
}

static void ask_for_simd(otc_emitter *e, const char *clause) {
  if (!otc_needs_check(e, otc_statement_of_tile(e, e->tile))) otc_emit(e, "#pragma omp simd%s", clause);
}

static void emit_row(otc_emitter *e, const char *begin, const char *end, bool is_wide) {
  const otc_tc_statement *s = otc_statement_of_tile(e, e->tile);
  int last = s->ranges.count - 1;
  bool in_vectors = is_wide && otc_vector_use_of(e, s) == OTC_GAINS_BY_VECTORS;
  const char *index = e->indices[s->ranges.at[last].index] = otc_index_at(e, last);
  if (is_wide && !in_vectors) ask_for_simd(e, "");
  int scope = otc_open(e, "for (offset %s = %s; %s < %s; %s%s) {", index, begin, index, end, index,
                       in_vectors ? " += OTC_SIDE" : "++");
  if (in_vectors) otc_emit(e, "const offset count = %s - %s;", end, index);
  (in_vectors ? otc_store_vector : otc_emit_statement)(e, s);
  otc_close(e, scope);
}

static void emit_row_in_parts(otc_emitter *e, const char *first, const char *limit, int depth);

static void emit_part_of_row(otc_emitter *e, const otc_tc_expr *guard, otc_verdict verdict, const char *first,
                             const char *limit, int depth) {
  e->assumed[guard->serial] = verdict;
  otc_hoist_from_statement(e, otc_statement_of_tile(e, e->tile));
  emit_row_in_parts(e, first, limit, depth + 1);
  e->assumed[guard->serial] = OTC_SOMETIMES;
}

/* Padding and the parts of a concat get their own loops, since guarded reads have slow vectors or none. */
static void emit_row_in_parts(otc_emitter *e, const char *first, const char *limit, int depth) {
  enum { MOST_GUARDS = 6 };
  const otc_tc_statement *s = otc_statement_of_tile(e, e->tile);
  const otc_tc_expr *value = otc_resolved(e, s->values[0]);
  if (value->kind != OTC_TC_IF || depth == MOST_GUARDS || !otc_holds_in_one_stretch(e, value->args[0])) {
    emit_row(e, first, limit, !depth || !otc_is_uniform(&e->lanes, value));
    return;
  }
  const otc_tc_expr *guard = value->args[0];
  if (otc_is_uniform(&e->lanes, guard)) {
    const char *holds = otc_value_of(e, guard);
    for (int side = 0; side < 2; side++) {
      int scope = side ? otc_open(e, "else {") : otc_open(e, "if (%s) {", holds);
      emit_part_of_row(e, guard, side ? OTC_NEVER : OTC_ALWAYS, first, limit, depth);
      otc_close(e, scope);
    }
    return;
  }
  const char *from = OTC_TEXT(e, "from%d", depth), *to = OTC_TEXT(e, "to%d", depth);
  otc_emit(e, "offset %s = %s, %s = %s;", from, first, to, limit);
  int scope = otc_open(e, "{");
  const char *index = e->indices[e->lanes.index] = otc_index_at(e, s->ranges.count - 1);
  otc_emit(e, "const offset %s = %s;", index, from);
  otc_narrow_to_guard(e, index, guard, from, to);
  otc_close(e, scope);
  scope = otc_open(e, "if (%s < %s) {", from, to);
  emit_part_of_row(e, guard, OTC_ALWAYS, from, to, depth);
  otc_close(e, scope);
  otc_emit(e, "else %s = %s = %s;", from, to, first);
  const char *begin = OTC_TEXT(e, "begin%d", depth), *end = OTC_TEXT(e, "end%d", depth);
  scope = otc_open(e, "for (int after = 0; after < 2; after++) {");
  otc_emit(e, "const offset %s = after ? %s : %s, %s = after ? %s : %s;", begin, to, first, end, limit, from);
  otc_emit(e, "if (%s >= %s) continue;", begin, end);
  emit_part_of_row(e, guard, OTC_NEVER, begin, end, depth);
  otc_close(e, scope);
}

static void elementwise(otc_emitter *e) {
  const otc_tc_statement *s = otc_statement_of_tile(e, e->tile);
  int last = s->ranges.count - 1, scope = open_outer_loops(e, last);
  otc_hoist_from_statement(e, s);
  const char *begin = otc_spell_operand(&e->arena, e->tile->along[last].begin),
             *end = otc_spell_operand(&e->arena, e->tile->along[last].end);
  int row = otc_open(e, "{");
  emit_row_in_parts(e, begin, end, 0);
  otc_close(e, row);
  close_loops(e, last, scope);
  otc_forget(e, scope);
}

static void vote(otc_emitter *e, otc_point_printer *print) {
  int last = otc_statement_of_tile(e, e->tile)->ranges.count - 1, scope = open_outer_loops(e, last);
  open_loop(e, last);
  print(e);
  close_loops(e, last + 1, scope);
}

static const char *combined(otc_emitter *e, const char *term, const char *sum) {
  const otc_tc_statement *s = otc_statement_of_tile(e, e->tile);
  return otc_spell_call(&e->arena, otc_tc_update_fn(s->update), s->targets[0]->dtype,
                        (const char *[]){term, sum});
}

static void accumulate(otc_emitter *e, const char *sum) {
  const char *term =
      otc_spell_operand(&e->arena, otc_value_of(e, otc_statement_of_tile(e, e->tile)->values[0]));
  otc_emit(e, "%s = %s;", sum, combined(e, term, sum));
}

static void window(otc_emitter *e) {
  const otc_tc_statement *s = otc_statement_of_tile(e, e->tile);
  int rank = otc_rank_of_tile(e, e->tile), scope = open_outer_loops(e, rank - 1);
  ask_for_simd(e, "");
  int inner = open_loop(e, rank - 1);
  otc_emit(e, "%s sum = %s;", otc_register_type(s->targets[0]->dtype), otc_identity_of(e, s));
  for (int k = rank; k < s->ranges.count; k++) {
    otc_emit(e, "#pragma GCC unroll %" PRId64, e->tile->along[k].most);
    open_loop(e, k);
  }
  accumulate(e, "sum");
  close_loops(e, s->ranges.count - rank, inner);
  otc_emit(e, "%s = sum;", otc_element_of(e, s->targets[0]));
  close_loops(e, rank, scope);
}

static void row_reduction(otc_emitter *e) {
  enum { LANES = 32 };
  const otc_tc_statement *s = otc_statement_of_tile(e, e->tile);
  int last = s->ranges.count - 1, scope = open_outer_loops(e, last);
  const char *index = e->indices[s->ranges.at[last].index] = otc_index_at(e, last),
             *end = e->tile->along[last].end;
  otc_hoist_from_statement(e, s);
  otc_emit(e, "_Alignas(64) %s sums[%d];", otc_register_type(s->targets[0]->dtype), LANES);
  otc_emit(e, "for (int lane = 0; lane < %d; lane++) sums[lane] = %s;", LANES, otc_identity_of(e, s));
  for (int is_tail = 0; is_tail < 2; is_tail++) {
    int strips =
        is_tail ? otc_open(e, "{")
                : otc_open(e, "for (offset first = 0; first + %d <= %s; first += %d) {", LANES, end, LANES);
    if (is_tail) otc_emit(e, "const offset first = %s / %d * %d;", end, LANES, LANES);
    ask_for_simd(e, "");
    otc_open(e, "for (offset lane = 0; lane < %s; lane++) {",
             is_tail ? OTC_TEXT(e, "%s - first", end) : OTC_TEXT(e, "%d", LANES));
    otc_emit(e, "const offset %s = first + lane;", index);
    accumulate(e, "sums[lane]");
    close_loops(e, 2, strips);
  }
  for (int half = LANES / 2; half; half /= 2)
    otc_emit(e, "for (int lane = 0; lane < %d; lane++) sums[lane] = %s;", half,
             combined(e, "sums[lane]", OTC_TEXT(e, "sums[lane + %d]", half)));
  otc_emit(e, "%s = sums[0];", otc_element_of(e, s->targets[0]));
  close_loops(e, last, scope);
}

/* ---- Products ---- */

/* The widest of those that leave the fewest lanes idle. */
static int register_tile_width(int64_t columns) {
  enum { WIDEST = 64 };
  int best = WIDEST;
  for (int width = WIDEST - OTC_PANEL; width >= (columns > OTC_PANEL ? 2 : 1) * OTC_PANEL; width -= OTC_PANEL)
    if (otc_ceil_div(columns, width) * width < otc_ceil_div(columns, best) * best) best = width;
  return best;
}

/* In elements, which for bytes are words. */
static const char *panel_length(otc_emitter *e, const otc_tile *tile) {
  const otc_tc_statement *s = otc_statement_of_tile(e, tile);
  int64_t terms = 1, depth = otc_is_byte(otc_factor_of(s, 1)->dtype) ? OTC_BYTES_IN_WORD : 1;
  for (int k = otc_rows_position(e) + 2; k < s->ranges.count; k++)
    terms *= e->tc->sizes.at[s->ranges.at[k].index].value;
  return otc_stage_of(e, tile)->is_constant ? OTC_TEXT(e, "%" PRId64, otc_ceil_div(terms, depth) * OTC_PANEL)
                                            : "OTC_PANEL";
}

/* A function, since the parts and tiles of a kernel would each take a while to compile. */
static void define_product(otc_emitter *e, const otc_tile *tile) {
  enum { RUN = 256 };
  const otc_stage *stage = otc_stage_of(e, tile);
  int width = register_tile_width(tile->along[otc_rows_position(e) + 1].most);
  bool is_packed = stage->packing.bits;
  int scope =
      otc_open(e,
               "OTC_CALLED void %s_S%d(void *c, const void *a, %s, int64 c_row, int64 a_row, int64 rows, "
               "int64 columns, int64 terms, int accumulates, int64 columns_left) {",
               e->tc->name, tile->statement,
               is_packed ? "const void *codes, const void *scales, const void *zeros, int64 first_term"
                         : "const void *b, int64 b_term");
  if (is_packed)
    otc_emit(e,
             "otc_multiply_%s((otc_product){c, a, 0, c_row, a_row, 0, 0, rows, columns, terms, accumulates, "
             "OTC_AS_float, %d, .columns_left = columns_left}, (otc_packed){codes, scales, zeros, "
             "first_term, {%s}});",
             stage->packing.narrows ? "narrowed" : "dequantised", width, otc_packed_format(e, tile));
  else
    otc_emit(e,
             "otc_multiply%s((otc_product){c, a, b, c_row, a_row, b_term, %s, rows, columns, terms, "
             "accumulates, OTC_AS_%s, %d, %d, %d, columns_left});",
             stage->has_contiguous_terms ? "_transposed" : "", panel_length(e, tile),
             otc_memory_type(otc_factor_of(otc_statement_of_tile(e, tile), 1)->dtype), width, RUN,
             stage->is_constant);
  otc_close(e, scope);
}

static const char *right_arguments(otc_emitter *e) {
  if (otc_stage_of(e, e->tile)->packing.bits)
    return OTC_TEXT(e, "%s, %s", otc_packed_addresses(e), e->tile->along[otc_rows_position(e) + 2].begin);
  otc_matrix b = otc_operand_of(e, 1);
  return OTC_TEXT(e, "%s, %s", b.address, b.stride);
}

/* Of weights, from the tile's first on. */
static const char *columns_left(otc_emitter *e) {
  const otc_stage *stage = otc_stage_of(e, e->tile);
  int position = otc_rows_position(e) + 1;
  if (!stage->is_constant && !stage->packing.bits) return "0";
  return OTC_TEXT(e, "%" PRId64 " - (%s)",
                  e->tc->sizes.at[otc_statement_of_tile(e, e->tile)->ranges.at[position].index].value,
                  e->tile->along[position].begin);
}

static void product(otc_emitter *e) {
  const otc_tile *tile = e->tile;
  int rows = otc_rows_position(e);
  const char *terms = otc_length_of(e, tile, rows + 2), *name = otc_name_of_tile(e, tile);
  for (int k = rows + 3; k < otc_statement_of_tile(e, tile)->ranges.count; k++)
    terms = OTC_TEXT(e, "%s * %s", terms, otc_length_of(e, tile, k));
  otc_matrix a = otc_operand_of(e, 0);
  const char *b = right_arguments(e);
  bool follows_softmax = tile->accumulates && e->mapping->stages->softmax >= 0;
  const char *sizes = OTC_TEXT(e, "%s, %s", otc_length_of(e, tile, rows), otc_length_of(e, tile, rows + 1));
  if (follows_softmax)
    otc_emit(e, "if (run) otc_scale_rows(%s, %" PRId64 ", %s, %s);", name, otc_pitch_of(e, tile, rows), sizes,
             otc_softmax_tiles_of(e).keep);
  otc_emit(e, "%s_S%d(%s, %s, %s, %" PRId64 ", %s, %s, %s, %s, %s);", e->tc->name, tile->statement, name,
           a.address, b, otc_pitch_of(e, tile, rows), a.stride, sizes, terms,
           follows_softmax     ? "1"
           : tile->accumulates ? "run > 0"
                               : "0",
           columns_left(e));
}

static void softmax(otc_emitter *e) {
  otc_softmax_tiles t = otc_softmax_tiles_of(e);
  int rows = otc_rows_position(e);
  otc_emit(e, "otc_softmax_run(%s, %" PRId64 ", %s, %s, %s, %s, %s);", otc_name_of_tile(e, t.scores),
           otc_pitch_of(e, t.scores, rows), otc_length_of(e, t.top, rows), otc_length_of(e, t.top, rows + 1),
           otc_name_of_tile(e, t.top), t.keep, otc_name_of_tile(e, t.sum));
}

/* ---- The dialect ---- */

static void begin(otc_emitter *e) {
  const otc_stages *stages = e->mapping->stages;
  for (int statement = 0; statement < e->tc->statements.count; statement++)
    if (stages->at[statement].kind == OTC_PRODUCT_STAGE)
      define_product(e, otc_tile_of_statement(&e->mapping->tiling->parts[0], statement));
  otc_open_c_kernel(e);
  /* A row of bytes may be read up to the end of its last word. */
  otc_emit(e, "_Alignas(64) char tiles[%" PRId64 "];", e->mapping->tiling->bytes + OTC_BYTES_IN_WORD);
}

static void nothing(otc_emitter *e) { (void)e; }

static void stage(otc_emitter *e) {
  switch (otc_stage_of(e, e->tile)->kind) {
  case OTC_ROW_STAGE: row_reduction(e); break;
  case OTC_WINDOW_STAGE: window(e); break;
  case OTC_PRODUCT_STAGE: product(e); break;
  case OTC_SOFTMAX_STAGE: softmax(e); break;
  default: elementwise(e); break;
  }
}

const otc_tile_dialect otc_c_tiles = {"block", NULL, begin, nothing, nothing, nothing, stage, vote};
