#include "fusion/calls/call.h"

#include <stdio.h>

otc_digest otc_call_digest(const otc_call *call) {
  int64_t fields[] = {call->kind,       call->dtype,  call->activation,  call->constant_weights,
                      call->allow_tf32, call->causal, call->finite_math, call->trained_weights};
  float bounds[] = {call->low, call->high, call->scale};
  otc_digest digest = otc_digest_bytes(call->weights, fields, sizeof fields);
  digest = otc_digest_bytes(digest, bounds, sizeof bounds);
  digest = otc_digest_bytes(digest, &call->conv, sizeof call->conv);
  for (const otc_operand *operand = call->operands; operand < call->operands + OTC_CALL_SLOTS; operand++) {
    digest = otc_digest_int(digest, operand->present);
    if (!operand->present) continue;
    size_t bytes = (size_t)operand->shape.rank * sizeof(int64_t);
    digest = otc_digest_bytes(digest, operand->shape.dims, bytes);
    digest = otc_digest_bytes(digest, operand->strides, bytes);
    digest = otc_digest_int(digest, operand->offset);
  }
  return digest;
}

otc_call_text otc_call_label(const otc_call *call) {
  otc_call_text label;
  if (call->kind == OTC_ATTENTION) {
    snprintf(label.text, sizeof label.text, "%sattention%s", call->causal ? "causal " : "",
             call->operands[OTC_CALL_BIAS].present ? " + mask" : "");
    return label;
  }
  snprintf(label.text, sizeof label.text, "%s%s%s%s", call->kind == OTC_CONV ? "conv" : "matmul",
           call->operands[OTC_CALL_BIAS].present ? " + bias" : "",
           call->operands[OTC_CALL_RESIDUAL].present ? " + residual" : "",
           (const char *[]){"", " + relu", " + clip"}[call->activation]);
  return label;
}
