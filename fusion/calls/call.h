/* What a library is asked for. A conv or matmul with its epilogue: y = activation(x * w + bias + residual).
 * Or attention: y = softmax(scale * x * transpose(w) + bias) * values. */
#pragma once
#include "graph/ir/primitives.h"

typedef enum {
  OTC_CALL_X,
  OTC_CALL_W,
  OTC_CALL_BIAS,
  OTC_CALL_RESIDUAL,
  OTC_CALL_VALUES, /* of attention */
  OTC_CALL_Y,
  OTC_CALL_TABLE, /* never an operand: the pointer to a routine's table of addresses */
  OTC_CALL_SLOTS
} otc_call_slot;

typedef enum { OTC_NO_ACTIVATION, OTC_RELU, OTC_CLIP } otc_activation;

/* Strides and the offset count elements. The pointer that a library is given already includes the offset; it
 * is here because it decides the alignment. Without it a GPU pointer is aligned to 256 bytes. */
typedef struct {
  bool present;
  otc_shape shape;
  otc_size strides[OTC_MAX_RANK];
  otc_size offset;
} otc_operand;

/* Conv: x is [N,C,...], w [M,C/groups,...] and y [N,M,...], all dense with axis 1 innermost, at offset 0.
 * Matmul: x is [...,M,K], w [...,K,N] and y [...,M,N], of one rank, with batch axes of size 1 dropped and
 * others merged where all three allow. y is dense, in any order of its axes that has N innermost. x and w
 * have any strides, 0 on a batch axis that they broadcast; one of the last two is 1 and the other at least
 * that axis's size. Both: the bias is dense, one element per M of a conv or N of a matmul. The residual is
 * laid out as y. Attention: x is [B,H,Q,D], w [B,G,K,D], values [B,G,K,E] and y [B,H,Q,E], where G divides H
 * and consecutive heads share a group. They have any offset and strides, with the last axis innermost; y is
 * dense. The bias is dense and row-major, [B or 1, H or 1, Q or 1, K], finite, and at least -65504. */
typedef struct {
  otc_primitive kind; /* OTC_CONV, OTC_MATMUL or OTC_ATTENTION */
  otc_dtype dtype;    /* of every operand; 16-bit floats accumulate in float32 */
  otc_operand operands[OTC_CALL_SLOTS];
  otc_conv_geometry conv;
  otc_activation activation;
  float low, high;       /* of a clip */
  bool trained_weights;  /* of a conv on a CPU: nothing relies on the order of its arithmetic */
  otc_digest weights;    /* a conv's constant w, for a library whose packing follows x's sizes; or else 0 */
  float scale;           /* of attention, like the next; positive */
  bool causal;           /* Q equals K, and a query sees no later key */
  bool constant_weights; /* w never changes, so the library may pack it */
  bool allow_tf32;
  bool finite_math; /* the activation may turn a NaN into a number */
} otc_call;

static inline bool otc_call_has_epilogue(const otc_call *call) {
  return call->operands[OTC_CALL_BIAS].present || call->operands[OTC_CALL_RESIDUAL].present ||
         call->activation;
}

/* The call for the present values of its symbolic sizes. */
otc_call otc_call_value(const otc_call *call);
/* The same for the typical ones. */
otc_call otc_typical_call(const otc_call *call);
/* Equal for calls that one prepared routine can serve. */
otc_digest otc_call_digest(const otc_call *call);

/* "conv + bias + relu". */
typedef struct {
  char text[40];
} otc_call_text;
otc_call_text otc_call_label(const otc_call *call);
