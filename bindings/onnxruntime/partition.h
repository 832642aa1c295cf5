/* Runs a fused node. */
#ifndef OTC_PLUGIN_PARTITION_H
#define OTC_PLUGIN_PARTITION_H

#include "termination.h"

/* Takes the model, also if it fails. Its ports are the node's, in order. `options` must outlive the result.
 */
OrtStatus *otc_ep_partition_create(otc_model *model, const otc_options *options, const OrtLogger *logger,
                                   OrtNodeComputeInfo **out);
void otc_ep_partition_free(OrtNodeComputeInfo *info);
/* Makes its runs stop when ONNX Runtime's are terminated. `runs` must outlive it. */
void otc_ep_partition_follow(OrtNodeComputeInfo *info, otc_ep_runs *runs);

#endif
