/* The execution provider of one ONNX Runtime session. */
#ifndef OTC_PLUGIN_PROVIDER_H
#define OTC_PLUGIN_PROVIDER_H

#include "support.h"

/* `fuses_once` is for releases that would give fused nodes of two graphs the same operator, and then fail. */
OrtStatus *otc_ep_provider_create(const OrtSessionOptions *options, const char *default_device,
                                  const OrtLogger *logger, bool fuses_once, OrtEp **out);
void otc_ep_provider_free(OrtEp *ep);

#endif
