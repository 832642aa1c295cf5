#include "kernels/emit/source.h"

#include "kernels/emit/cpu_math.h"
#include "kernels/emit/emitter.h"
#include "kernels/emit/lines.h"
#include "kernels/emit/prelude.h"
#include "kernels/emit/tiles.h"
#include <string.h>

void otc_print_prelude(bool gpu, bool has_tiles, otc_text *out) {
  otc_text_printf(out, "%s\n%s\n%s", gpu ? otc_prelude_cuda_h : otc_prelude_cpu_h,
                  gpu ? otc_prelude_cuda_tiles_h : otc_prelude_cpu_tiles_h, otc_prelude_common_h);
  if (!gpu) otc_text_printf(out, "\n%s", otc_prelude_cpu_exp_h);
  if (!has_tiles) return;
  if (gpu) otc_text_printf(out, "\n#define OTC_THREADS %d\n", OTC_TILED_THREADS);
  otc_text_printf(out, "\n%s\n%s", otc_prelude_blocks_h,
                  gpu ? otc_prelude_cuda_products_h : otc_prelude_cpu_products_h);
  if (!gpu) otc_text_printf(out, "\n%s\n%s", otc_prelude_cpu_lanes_h, otc_prelude_cpu_packed_h);
}

bool otc_needs_tile_prelude(const otc_mapping *mapping) {
  return mapping->tiling || (!otc_is_for_gpu(mapping) && mapping->cpu.has_vectors);
}

static bool calls_gamma_functions(const otc_tc *tc, otc_arena *arena) {
  const otc_tc_expr **used = otc_used_expressions(tc, arena);
  for (int serial = 0; serial < tc->expr_count; serial++)
    if (used[serial] && used[serial]->kind == OTC_TC_CALL && strstr(otc_fns[used[serial]->id].name, "gamma"))
      return true;
  return false;
}

static otc_math_parts cpu_math_of(const otc_tc *tc, otc_arena *arena) {
  const otc_tc_expr **used = otc_used_expressions(tc, arena);
  otc_math_parts parts = 0;
  for (int serial = 0; serial < tc->expr_count; serial++)
    if (used[serial] && used[serial]->kind == OTC_TC_CALL)
      parts |= otc_math_parts_for((otc_fn)used[serial]->id, used[serial]->dtype);
  return parts;
}

static otc_emitter start_kernel(otc_polyhedral_model *model, const otc_mapping *mapping, otc_text *out) {
  const otc_tc *tc = model->tc;
  otc_emitter e = {otc_is_for_gpu(mapping) ? &otc_cuda_dialect : &otc_c_dialect, tc, mapping, out,
                   .model = model};
  if (!otc_is_for_gpu(mapping))
    otc_print_math_parts(cpu_math_of(tc, &e.arena), out);
  else if (calls_gamma_functions(tc, &e.arena))
    otc_text_printf(out, "%s\n", otc_prelude_gamma_numerics_h);
  e.values = OTC_NEW(&e.arena, const char *, tc->expr_count);
  e.assumed = OTC_NEW(&e.arena, otc_verdict, tc->expr_count);
  return e;
}

otc_status otc_print_tree(otc_tree *tree, otc_text *out) {
  const otc_mapping *mapping = tree->m;
  otc_emitter e = start_kernel(&tree->model, mapping, out);
  const otc_nest *nest;
  otc_status status = otc_build_nest(tree, &nest, NULL);
  if (!status) {
    e.lanes = otc_lanes_along(e.model, otc_lane_index(mapping),
                              otc_is_for_gpu(mapping) ? otc_vector_width(mapping) : 0);
    e.dialect->begin(&e);
    otc_emit_nest(&e, nest);
    e.dialect->end(&e);
  }
  otc_arena_release(&e.arena);
  return status;
}

static void print_stages(otc_polyhedral_model *model, const otc_mapping *mapping, otc_text *out) {
  otc_emitter e = start_kernel(model, mapping, out);
  if (!mapping->tiling)
    (otc_is_for_gpu(mapping) ? otc_emit_cuda_lines : otc_emit_c_lines)(&e);
  else
    otc_emit_tiled_kernel(&e, otc_is_for_gpu(mapping) ? &otc_cuda_tiles : &otc_c_tiles);
  otc_arena_release(&e.arena);
}

otc_status otc_print_kernel(const otc_tc *tc, const otc_mapping *mapping, otc_text *out) {
  if (mapping->stages) {
    otc_polyhedral_model model;
    otc_status status = otc_open_model(&model, tc);
    if (!status) print_stages(&model, mapping, out);
    otc_close_model(&model);
    return status;
  }
  otc_arena scratch = {0};
  otc_tree tree;
  otc_status status = otc_build_loop_tree(tc, mapping, &scratch, &tree);
  if (!status) status = otc_print_tree(&tree, out);
  otc_tree_release(&tree);
  otc_arena_release(&scratch);
  return status;
}

otc_status otc_print_code(const otc_lowered *kernel, otc_text *out) {
  static const char mark[] = "\xef\xbb\xbf";
  if (!kernel->source) return otc_print_kernel(&kernel->tc, &kernel->mapping, out);
  const char *code = kernel->source + (strncmp(kernel->source, mark, strlen(mark)) == 0 ? strlen(mark) : 0);
  otc_text_printf(out, "#define KERNEL %s\n#line 1\n%s\n#undef KERNEL\n", kernel->tc.name, code);
  return OTC_OK;
}
