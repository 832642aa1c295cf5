/* Stands between the library and each function that it looks up in the driver, NVRTC, cuDNN and cuBLASLt. */
#include "tests/faults/failing_gpu.h"

#include "tests/faults/injection.h"
#include "tests/faults/workload.h"
#include <dlfcn.h>
#include <fnmatch.h>
#include <string.h>

void *__real_dlsym(void *library, const char *name); // NOLINT(bugprone-reserved-identifier)

static const struct library {
  const char *names, *family;
  intptr_t error;
  const char *error_name;
} libraries[] = {
    {"cu[A-Z]*", "gpu driver", 2, "CUDA_ERROR_OUT_OF_MEMORY"},
    {"nvrtc[A-Z]*", "gpu nvrtc", 1, "NVRTC_ERROR_OUT_OF_MEMORY"},
    {"cudnn[A-Z]*", "gpu cudnn", 4000, "CUDNN_STATUS_INTERNAL_ERROR"},
    {"cublasLt[A-Z]*", "gpu cublaslt", 3, "cublasLt"}, /* the double has no names for its errors */
};

static const char gives_no_status[] = "@(*String|cuGetErrorName|cudnnGet*Version|cublasLtGet*Version)";
/* A caller can do nothing about these, so they do their work and then report the error. */
static const char works_anyway[] = "*@(Destroy|Free|Unload|Release|PopCurrent|EndCapture|Synchronize)*";
static const char enters_context[] = "cuCtxPushCurrent*";

static bool is_freeing, is_context_lost;

bool free_and_see_if_context_is_lost(otc_session *session) {
  is_freeing = true;
  otc_session_free(session);
  bool was_lost = is_context_lost;
  is_freeing = is_context_lost = false;
  return was_lost;
}

typedef intptr_t word;
/* No function has more parameters or any of floating type, and a caller removes its own, so one type serves.
 */
#define EACH_ARGUMENT(T) T a, T b, T c, T d, T e, T f, T g, T h, T i, T j, T k, T l, T m, T n, T o, T p
typedef word any_function(EACH_ARGUMENT(word));

static struct entry {
  const char *name;
  const struct library *library;
  any_function *real;
} entries[128];

static bool matches(const char *pattern, const char *name) { return !fnmatch(pattern, name, FNM_EXTMATCH); }

/* An error that persists leaves the context in being, so a thread can still enter it. */
static bool fails(const struct entry *entry) {
  if (injected_fault().function && matches(enters_context, entry->name)) return false;
  return must_fail(entry->library->family, (fault){entry->name, entry->library->error_name});
}

static word forward(const struct entry *entry, EACH_ARGUMENT(word)) {
  if (is_context_lost) return entry->library->error;
  if (!fails(entry)) return entry->real(EACH_ARGUMENT());
  is_context_lost = is_freeing && matches(enters_context, entry->name);
  if (matches(works_anyway, entry->name)) entry->real(EACH_ARGUMENT());
  return entry->library->error;
}

// clang-format off
#define EIGHT(X, digits) X(digits##0) X(digits##1) X(digits##2) X(digits##3) X(digits##4) X(digits##5) X(digits##6) X(digits##7)
#define SIXTY_FOUR(X, digits) EIGHT(X, digits##0) EIGHT(X, digits##1) EIGHT(X, digits##2) EIGHT(X, digits##3) EIGHT(X, digits##4) EIGHT(X, digits##5) EIGHT(X, digits##6) EIGHT(X, digits##7)
#define EACH_ENTRY(X) SIXTY_FOUR(X, 00) SIXTY_FOUR(X, 01)
// clang-format on
#define DEFINE_STAND_IN(octal)                                                                               \
  static word stand_in_##octal(EACH_ARGUMENT(word)) { return forward(&entries[octal], EACH_ARGUMENT()); }
#define LIST_STAND_IN(octal) stand_in_##octal,
EACH_ENTRY(DEFINE_STAND_IN)
static any_function *const stand_ins[] = {EACH_ENTRY(LIST_STAND_IN)};

static void *stand_in_for(struct entry wanted) {
  for (size_t i = 0; i < sizeof entries / sizeof *entries; i++) {
    if (entries[i].name && strcmp(entries[i].name, wanted.name) != 0) continue;
    entries[i] = wanted;
    return (void *)stand_ins[i];
  }
  give_up("there is no stand-in left for %s", wanted.name);
}

void *__wrap_dlsym(void *handle, const char *name) { // NOLINT(bugprone-reserved-identifier)
  void *real = __real_dlsym(handle, name);
  for (size_t i = 0; real && i < sizeof libraries / sizeof *libraries; i++)
    if (matches(libraries[i].names, name) && !matches(gives_no_status, name))
      return stand_in_for((struct entry){name, &libraries[i], (any_function *)real});
  return real;
}

void call_driver(const char *name, word first, word second) {
  int (*function)(word, word) = __real_dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
  if (function(first, second)) give_up("%s failed", name);
}
