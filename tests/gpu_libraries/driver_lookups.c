/* Part of the libcuda double. Before it ranks the engines that it compiles at run time, the real cuDNN looks
 * these up, and complains on standard error about each that is missing. Nothing may call them. */
#include "tests/gpu/double.h"

#define LOOKED_UP(name)                                                                                      \
  __attribute__((weak)) void name(void) { otc_double_violation("%s is not simulated", #name); }

LOOKED_UP(cuCtxGetCurrent)
LOOKED_UP(cuCtxGetLimit)
LOOKED_UP(cuCtxPopCurrent)
LOOKED_UP(cuCtxPushCurrent)
LOOKED_UP(cuKernelGetAttribute)
LOOKED_UP(cuKernelSetAttribute)
LOOKED_UP(cuLaunchCooperativeKernel)
LOOKED_UP(cuLaunchKernel)
LOOKED_UP(cuLibraryLoadFromFile)
LOOKED_UP(cuLinkAddData)
LOOKED_UP(cuLinkComplete)
LOOKED_UP(cuLinkCreate)
LOOKED_UP(cuLinkDestroy)
LOOKED_UP(cuOccupancyMaxPotentialClusterSize)
LOOKED_UP(cuStreamGetCtx)

/* NVRTC asks the driver for its cache when cuDNN compiles an engine, and crashes if it gets no answer. */
int cuGetExportTable(const void **table, const void *id) {
  enum { NOT_SUPPORTED = 801 };
  (void)id;
  *table = NULL;
  return NOT_SUPPORTED;
}
