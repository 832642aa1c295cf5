/* The linker sends the library's calls through here. Work that is known to be limited, or that a model may
 * rightly ask for, is refused early. So a timeout or a huge allocation that remains is a fault. */
#include "targets.h"

#include "graph/interpret/reference.h"
#include "graph/ir/interning.h"
#include "graph/segments/steps.h"
#include "runtime/session/iterations.h"
#include <errno.h>

enum { MAX_BYTES = 1 << 22, MAX_VALUES = 1 << 13, BUDGET = 1 << 19, ITERATION_COST = BUDGET / 64 };

static double left;

void renew_budget(void) { left = BUDGET; }

static otc_status spend(double cost) {
  left -= cost;
  return left < 0 ? otc_fail("over the fuzzer's budget") : OTC_OK;
}

#define WRAP(name) __typeof__(name) __real_##name, __wrap_##name
// NOLINTBEGIN(bugprone-reserved-identifier)
WRAP(otc_reference);
WRAP(otc_intern);
WRAP(otc_scratch);
WRAP(otc_write_iteration);
WRAP(otc_iteration_inputs);
int __real_posix_memalign(void **out, size_t alignment, size_t bytes);

int __wrap_posix_memalign(void **out, size_t alignment, size_t bytes) {
  return bytes > MAX_BYTES ? ENOMEM : __real_posix_memalign(out, alignment, bytes);
}

otc_status __wrap_otc_reference(otc_expr value, const otc_tensor *operands, const otc_tensor *out,
                                otc_cancellation *cancellation) {
  double cost = (double)otc_count(value);
  if (otc_is_contraction(value)) {
    const otc_shape *w = &value->operands[1]->shape;
    cost *= (double)(value->kind == OTC_CONV ? otc_shape_count(w) / w->dims[0] : w->dims[w->rank - 2]);
  }
  if (value->kind == OTC_REDUCE) cost = (double)otc_count(value->operands[0]);
  OTC_TRY(spend(cost));
  return __real_otc_reference(value, operands, out, cancellation);
}

otc_expr __wrap_otc_intern(otc_builder *b, otc_value value) {
  if (b->graph->values.count > MAX_VALUES) otc_require(b, spend(BUDGET + 1));
  return __real_otc_intern(b, value);
}

void *__wrap_otc_scratch(otc_builder *b, int64_t count, size_t size) {
  if (count > 0) otc_require(b, spend((double)count * (double)size / sizeof(int64_t)));
  return __real_otc_scratch(b, count, size);
}

void __wrap_otc_write_iteration(otc_builder *b, const otc_loop *loop, otc_iteration *iteration) {
  otc_require(b, spend(ITERATION_COST));
  __real_otc_write_iteration(b, loop, iteration);
}

otc_status __wrap_otc_iteration_inputs(const otc_loop_step *step, int64_t number,
                                       otc_variable *const *carried, otc_variables *inputs) {
  OTC_TRY(spend(ITERATION_COST));
  return __real_otc_iteration_inputs(step, number, carried, inputs);
}
// NOLINTEND(bugprone-reserved-identifier)
