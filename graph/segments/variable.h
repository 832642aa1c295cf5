/* What passes between the segments of a model. The runtime makes these, and the compiler only reads them. */
#pragma once
#include "graph/ir/primitives.h"

/* Tells which sizes change together. Two axes share a symbol if they have one source and one size. */
typedef struct {
  uint64_t id;      /* 0 for a fixed size */
  const char *name; /* if it is a size of the model's inputs */
  bool is_negated;  /* the symbol is minus the element that has this source */
} otc_size_source;

/* A tensor, a sequence or an optional. It does not change once it is made. */
typedef struct otc_variable {
  otc_primitive kind; /* OTC_INPUT for a tensor */
  otc_feed feed;      /* of a collection only the type */
  otc_size_source sources[OTC_MAX_RANK];
  int count;
  struct otc_variable **elements;
  bool is_constant;      /* its elements are the same whenever a segment is reached with these shapes */
  bool is_random;        /* its elements follow from the graph, so the graph must not follow from them */
  uint64_t id;           /* from which its elements have their sources, if they become sizes */
  bool is_channels_last; /* it has the shape [N, ..., C], and stands for its slot's [N, C, ...] */
  int holders;
  bool is_borrowed;          /* its own storage is another's */
  void *host_copy;           /* that it owns */
  struct otc_variable *base; /* that it holds, since it points into that one's copy */
} otc_variable;

typedef enum {
  OTC_NO_VARIABLE,
  OTC_TENSOR_VARIABLE,
  OTC_SEQUENCE_VARIABLE,
  OTC_OPTIONAL_VARIABLE
} otc_variable_kind;

static inline otc_variable_kind otc_kind_of(const otc_variable *variable) {
  if (!variable) return OTC_NO_VARIABLE;
  return variable->kind == OTC_INPUT      ? OTC_TENSOR_VARIABLE
         : variable->kind == OTC_SEQUENCE ? OTC_SEQUENCE_VARIABLE
                                          : OTC_OPTIONAL_VARIABLE;
}

static inline otc_size_source otc_source_of_element(const otc_variable *variable, int64_t position) {
  return (otc_size_source){otc_digest_int((otc_digest){variable->id}, position).low | 1};
}

/* A slot is the position of one of the model's tensors, the random state, or a local. */
enum { OTC_RANDOM_SLOT = -1 };
static inline int otc_local_slot(int local) { return -2 - local; }

/* A slot is NULL if it is an initializer, or can be built again from other slots and their shapes. */
typedef struct {
  otc_variable **tensors;
  otc_variable *random_state; /* uint64: the seed, and a stream */
  /* What the steps of an unfinished node have given. An entry may be NULL. */
  otc_variable **locals;
  int local_count;
} otc_frame;

static inline otc_variable *otc_variable_in(const otc_frame *frame, int slot) {
  int local = otc_local_slot(0) - slot;
  if (slot >= 0) return frame->tensors[slot];
  return slot == OTC_RANDOM_SLOT      ? frame->random_state
         : local < frame->local_count ? frame->locals[local]
                                      : NULL;
}
