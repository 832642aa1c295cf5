/* One definition for inputs of any float type and rank. `real` is their type, and `M...` or `m...` stands for
 * as many sizes or indices as they have further axes. The parser writes both out, so the IR has neither. */
#pragma once
#include "base/digest.h"
#include "base/dtype.h"
#include "tc/lexer.h"

/* What an input is given as. Either may be unknown: OTC_NO_DTYPE, or -1. */
typedef struct {
  otc_dtype dtype;
  int rank;
} otc_tc_argument;

typedef struct otc_tc_generics {
  const otc_tc_argument *arguments;
  int argument_count;
  otc_dtype real; /* OTC_NO_DTYPE if no input has that type, and the word is then a name like any other */
  int axis_count;
  otc_table packs; /* by name: the otc_tc_token where it first stands before `...` */
} otc_tc_generics;

/* Sets `real` and `axis_count` from the arguments; they are float and 1 if those do not say. The lexer is at
 * the parenthesis before the inputs. */
otc_status otc_tc_bind_generics(otc_tc_lexer lexer, otc_tc_generics *generics);
/* The name of one of the sizes or indices that `pack...` stands for. */
otc_tc_token otc_tc_pack_member(const otc_tc_lexer *lexer, otc_arena *arena, otc_tc_token pack, int position);
