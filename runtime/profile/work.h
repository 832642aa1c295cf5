/* Counts what a step has to do. A comprehension counts as it is written, with its sizes bound, whatever its
 * kernel recomputes or hoists. */
#pragma once
#include "runtime/program/plan.h"

/* Floating-point operations. A multiply-add is two, and any other function, even exp, is one. */
int64_t otc_call_flops(const otc_call *call);
otc_size otc_kernel_flops(const otc_tc *tc);
int64_t otc_step_flops(const otc_plan_step *step);

/* Bounds on the bytes that it touches, which for a gather or a slice are fewer than its tensors hold. */
int64_t otc_call_traffic(const otc_call *call);
otc_size otc_kernel_traffic(const otc_tc *tc);
