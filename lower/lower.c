#include "lower/lower.h"

#include "lower/mapping/line_mapping.h"
#include "lower/tiles/tiling.h"

#include "lower/mapping/access_analysis.h"
#include <assert.h>

/* A GPU kernel has room for 512. */
enum { MAX_ARGUMENTS = 480 };

/* Of the extents, a kernel relies on multiples only along its lanes. */
static void list_size_arguments(otc_lowered *out) {
  otc_tc *tc = &out->tc;
  for (int size = 0; size < tc->indices.count; size++)
    if (tc->sizes.at[size].dynamic_multiple && size != otc_lane_index(&out->mapping))
      tc->sizes.at[size].dynamic_multiple = 1;
  for (int size = 0; size < tc->sizes.count; size++)
    if (otc_is_size_argument(tc, size))
      OTC_PUSH(&tc->arena, out->sizes, otc_expression_of(&tc->sizes.at[size]));
}

/* Of a kernel that makes no use of them. */
static void forget_multiples(otc_tc *tc) {
  for (otc_tc_size *size = tc->sizes.at; size < OTC_END(tc->sizes); size++)
    size->dynamic_multiple = size->dynamic_multiple != 0;
}

static bool map_stages(otc_fusion *fusion, const otc_step *step, otc_lowered *out) {
  const otc_stages *stages;
  bool is_written = otc_write_stages(fusion, step, &out->tc, &out->arguments, &stages);
  forget_multiples(&out->tc);
  if (is_written && stages->along_lines) {
    otc_map_lines(fusion->target, &out->tc, stages, &out->mapping);
    return true;
  }
  return is_written && otc_map_tiles(fusion, &out->tc, stages, &out->mapping);
}

static void map_group(otc_fusion *fusion, otc_step *step, otc_lowered *out) {
  otc_draft_comprehension *draft = otc_start_comprehension(fusion, &step->group);
  for (bool keep_rows = true;; keep_rows = false) {
    otc_write_comprehension(draft, keep_rows, &out->tc, &out->arguments);
    if (!fusion->target->gpu) forget_multiples(&out->tc);
    otc_status refusal = otc_map(&out->tc, fusion->target, &(otc_kernel_options){0}, &out->mapping);
    assert(!refusal);
    if (out->mapping.rows_fit) break;
    otc_tc_release(&out->tc);
  }
  otc_end_comprehension(draft);
}

bool otc_lower(otc_fusion *fusion, otc_step *step, otc_lowered *out) {
  bool is_general = false;
  if (!step->tiled) {
    map_group(fusion, step, out);
  } else if (!map_stages(fusion, step, out)) {
    otc_tc_release(&out->tc);
    return false;
  }
  for (int size = 0; size < out->tc.sizes.count; size++) is_general |= out->tc.sizes.at[size].expression != 0;
  if (is_general) list_size_arguments(out);
  if (fusion->graph->sizes && out->sizes.count && out->arguments.count + out->sizes.count > MAX_ARGUMENTS)
    fusion->graph->sizes->has_overflowed = true;
  out->instance = otc_tc_instance(&out->tc);
  if (step->tiled)
    out->instance = (out->mapping.tiling ? otc_tiling_digest : otc_line_digest)(&out->tc, &out->mapping);
  else if (is_general)
    out->instance = otc_digest_join(out->instance, otc_mapping_digest(&out->mapping));
  out->tc.name = otc_arena_printf(&out->tc.arena, "%s_%06x", otc_family_names[out->mapping.family],
                                  (unsigned)(out->instance.low & 0xffffff));
  return true;
}

static otc_status map_with(otc_draft_comprehension *draft, const otc_target *target,
                           const otc_kernel_options *options, otc_lowered *out) {
  for (bool keep_rows = options->registers != OTC_OFF;; keep_rows = false) {
    otc_write_comprehension(draft, keep_rows, &out->tc, &out->arguments);
    otc_status status = otc_map(&out->tc, target, options, &out->mapping);
    if (!status && out->mapping.rows_fit) return OTC_OK;
    otc_tc_release(&out->tc);
    OTC_TRY(status);
    if (options->registers == OTC_ON)
      return otc_fail("its rows do not fit %s",
                      target->gpu ? "a thread's 96 registers for them, or 64 in a block of over 256"
                                  : "the 256 KB for them on a thread's stack");
  }
}

otc_status otc_lower_with(otc_fusion *fusion, otc_step *step, const otc_lowered *plain,
                          const otc_kernel_options *options, otc_lowered *out) {
  *out = (otc_lowered){0};
  OTC_TRY(otc_check_options(options, fusion->target));
  otc_draft_comprehension *draft = otc_start_comprehension(fusion, &step->group);
  otc_status status = map_with(draft, fusion->target, options, out);
  otc_end_comprehension(draft);
  OTC_TRY(status);
  out->instance = otc_digest_join(otc_tc_instance(&out->tc), otc_mapping_digest(&out->mapping));
  out->instance = otc_digest_join(out->instance, plain->instance);
  out->tc.name = otc_arena_printf(&out->tc.arena, "%s", plain->tc.name);
  return OTC_OK;
}
