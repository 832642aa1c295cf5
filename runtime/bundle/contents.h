/* An open bundle. */
#pragma once
#include "runtime/bundle/bundle.h"
#include "runtime/bundle/container.h"
#include "runtime/bundle/sizes.h"

/* The build's digest of the sources that the keys of weights follow from. */
extern const char otc_planner_version[];

typedef struct {
  otc_exported shown;
  const Otcb__Target *target;
  const Otcb__Case *message;
  otc_feed *inputs; /* with data only if the plan is tied to it */
} otc_bundle_case;

typedef struct {
  const Otcb__Target *target;
  const Otcb__Program *message;
} otc_bundle_program;

struct otc_bundle {
  otc_arena arena;
  otc_file_span file;
  Otcb__Manifest *manifest;
  otc_stored_weight *weights;
  otc_table weights_by_key;
  OTC_LIST(otc_bundle_case) cases;
  const char *outdated; /* why none of its programs is used, or NULL */
  OTC_LIST(otc_bundle_program) programs;
};

otc_status otc_section_in(const otc_bundle *bundle, uint32_t position, otc_image *contents,
                          otc_digest *checksum);
/* The kernel in the form that the engine's device loads. */
otc_status otc_kernel_in(const otc_engine *engine, const Otcb__Target *target, const Otcb__Kernel *kernel,
                         otc_stored_kernel *out);
/* These fill an empty program: first with what says whether it serves, and then with its steps. */
otc_status otc_read_segment(const Otcb__Program *message, otc_program *program, otc_size_reader *sizes);
otc_status otc_read_plan(const otc_bundle_program *from, otc_size_reader sizes, otc_program *program);
/* NULL if it gives none. */
Otcb__Program *otc_migrate_case(otc_arena *arena, const otc_model *model, const Otcb__Case *from);
