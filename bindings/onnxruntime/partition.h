/* Runs a fused node. */
#ifndef OTC_PLUGIN_PARTITION_H
#define OTC_PLUGIN_PARTITION_H

#include "termination.h"

/* For each of the model's ports, its position among the node's. */
typedef struct {
  const size_t *inputs, *outputs;
} otc_ep_positions;

/* Takes the model, also if it fails. The positions and `options` must outlive the result. */
OrtStatus *otc_ep_partition_create(otc_model *model, otc_ep_positions positions, const otc_options *options,
                                   const OrtLogger *logger, OrtNodeComputeInfo **out);
void otc_ep_partition_free(OrtNodeComputeInfo *info);
/* Makes its runs stop when ONNX Runtime's are terminated. `runs` must outlive it. */
void otc_ep_partition_follow(OrtNodeComputeInfo *info, otc_ep_runs *runs);

#endif
