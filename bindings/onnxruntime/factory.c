/* The plugin's entry points. */
#include "provider.h"

#define EXPORTED __attribute__((visibility("default")))

static const char FIRST_TO_FUSE_IN_SEVERAL_GRAPHS[] = "1.24.4";

typedef struct {
  OrtEpFactory base;
  bool fuses_once;
} factory;

/* The callbacks' signatures are ONNX Runtime's. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

static const char *get_name(const OrtEpFactory *self) { return OTC_EP_NAME; }
static const char *get_vendor(const OrtEpFactory *self) { return "onnx-tc"; }
static uint32_t get_vendor_id(const OrtEpFactory *self) { return 0; }
static const char *get_version(const OrtEpFactory *self) { return otc_version(); }
static bool is_stream_aware(const OrtEpFactory *self) { return false; }

static bool is_cpu(const OrtHardwareDevice *hardware) {
  return ort->HardwareDevice_Type(hardware) == OrtHardwareDeviceType_CPU;
}

static bool is_nvidia_gpu(const OrtHardwareDevice *hardware) {
  enum { NVIDIA = 0x10de };
  return ort->HardwareDevice_Type(hardware) == OrtHardwareDeviceType_GPU &&
         ort->HardwareDevice_VendorId(hardware) == NVIDIA;
}

/* One of each kind: ONNX Runtime's order of GPUs is not CUDA's, so only the option `device` picks among them.
 * Neither has memory of its own, since tensors cross in the host's. */
static OrtStatus *get_devices(OrtEpFactory *self, const OrtHardwareDevice *const *hardware, size_t count,
                              OrtEpDevice **devices, size_t room, size_t *found) {
  bool (*const kinds[])(const OrtHardwareDevice *) = {is_cpu, is_nvidia_gpu};
  *found = 0;
  for (size_t kind = 0; kind < sizeof kinds / sizeof *kinds && *found < room; kind++) {
    size_t i = 0;
    while (i < count && !kinds[kind](hardware[i])) i++;
    if (i == count) continue;
    TRY(ort->GetEpApi()->CreateEpDevice(self, hardware[i], NULL, NULL, &devices[*found]));
    ++*found;
  }
  return NULL;
}

/* A policy such as PREFER_CPU gives only the CPU, and its user must not find a GPU taken. */
static OrtStatus *create_provider(OrtEpFactory *self, const OrtHardwareDevice *const *hardware,
                                  const OrtKeyValuePairs *const *metadata, size_t count,
                                  const OrtSessionOptions *options, const OrtLogger *logger, OrtEp **out) {
  bool has_gpu = false;
  for (size_t i = 0; i < count; i++) has_gpu |= is_nvidia_gpu(hardware[i]);
  return otc_ep_provider_create(options, has_gpu ? "auto" : "cpu", logger, ((factory *)self)->fuses_once,
                                out);
}

static void release_provider(OrtEpFactory *self, OrtEp *ep) { otc_ep_provider_free(ep); }

static OrtStatus *create_no_allocator(OrtEpFactory *self, const OrtMemoryInfo *memory,
                                      const OrtKeyValuePairs *options, OrtAllocator **out) {
  *out = NULL;
  return NULL;
}

static OrtStatus *create_no_transfer(OrtEpFactory *self, OrtDataTransferImpl **out) {
  *out = NULL;
  return NULL;
}

EXPORTED OrtStatus *CreateEpFactories(const char *registered_name, const OrtApiBase *base,
                                      const OrtLogger *logger, OrtEpFactory **factories, size_t room,
                                      size_t *count) {
  ort = base->GetApi(OTC_EP_API_VERSION);
  if (!ort) return base->GetApi(1)->CreateStatus(ORT_FAIL, "onnx-tc needs ONNX Runtime 1.23 or later");
  if (!room) return otc_ep_fail("onnx-tc: ONNX Runtime has no room for a provider");
  factory *made = malloc(sizeof *made);
  if (!made) return otc_ep_fail("onnx-tc: out of memory");
  *made = (factory){{.ort_version_supported = OTC_EP_API_VERSION,
                     .GetName = get_name,
                     .GetVendor = get_vendor,
                     .GetSupportedDevices = get_devices,
                     .CreateEp = create_provider,
                     .ReleaseEp = release_provider,
                     .GetVendorId = get_vendor_id,
                     .GetVersion = get_version,
                     .CreateAllocator = create_no_allocator,
                     .CreateDataTransfer = create_no_transfer,
                     .IsStreamAware = is_stream_aware},
                    strverscmp(base->GetVersionString(), FIRST_TO_FUSE_IN_SEVERAL_GRAPHS) < 0};
  factories[0] = &made->base;
  *count = 1;
  return NULL;
}

EXPORTED OrtStatus *ReleaseEpFactory(OrtEpFactory *self) {
  free(self);
  return NULL;
}
