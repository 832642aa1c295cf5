/* The comprehension IR. docs/comprehensions.md gives its text form. */
#pragma once
#include "base/digest.h"
#include "base/tensor.h"
#include "tc/scalar.h"

typedef enum {
  OTC_TC_LITERAL,
  OTC_TC_SIZE,    /* sizes[id], of type index */
  OTC_TC_INDEX,   /* indices[id], of type index */
  OTC_TC_READ,    /* tensors[id] at the subscripts in args, all of type index */
  OTC_TC_CALL,    /* otc_fn `id`; 16-bit floats take part as float, and the result is float */
  OTC_TC_CAST,    /* to dtype; a cast to a 16-bit float rounds */
  OTC_TC_IF,      /* args[0] ? args[1] : args[2]; only the chosen side is evaluated, so it can guard a read */
  OTC_TC_CHECKED, /* integer args[0] as an index below args[1]: negatives count from the end, others fault */
  OTC_TC_DRAW,    /* a new gamma sample of shape args[0] at each point of the statement; never in a kernel */
} otc_tc_kind;

/* Expressions are interned, so equal ones are one pointer, and immutable. */
typedef struct otc_tc_expr {
  otc_tc_kind kind;
  otc_dtype dtype;
  int id;
  otc_scalar literal;
  int arg_count;
  const struct otc_tc_expr *const *args;
  int depth;  /* 0 without operands */
  int serial; /* its position among the comprehension's expressions, for side tables */
  otc_digest digest;
} otc_tc_expr;

typedef struct {
  const char *name;
  int64_t value; /* -1 while unbound */
  /* Not 0 if the size is dynamic: code must then hold for every multiple of this, and `value` only guides
   * choices. */
  int dynamic_multiple;
  otc_size expression; /* if it is symbolic; `value` is then typical. Else 0 */
  int argument;        /* 1 + the id of the scalar input that gives its value, or 0 */
  bool is_step;        /* range inference takes it to be positive */
  int place;           /* where it is first named, in bytes from the start of a parsed text */
} otc_tc_size;

typedef enum { OTC_TC_INPUT, OTC_TC_OUTPUT, OTC_TC_TEMPORARY } otc_tc_role;

/* Dense and row-major. */
typedef struct {
  const char *name;
  otc_tc_role role;
  otc_dtype dtype;
  int rank;
  const otc_tc_expr *dims[2 * OTC_MAX_RANK];
  int place; /* as for a size */
} otc_tc_tensor;

typedef struct {
  int index;
  const otc_tc_expr *begin, *end;
} otc_tc_range;

typedef enum {
  OTC_TC_ASSIGN,
  OTC_TC_SUM,
  OTC_TC_PRODUCT,
  OTC_TC_MIN,
  OTC_TC_MAX,
  OTC_TC_ARGMIN,  /* (value, position); the lower position wins a tie */
  OTC_TC_ARGMAX,  /* likewise */
  OTC_TC_WELFORD, /* (count, mean, sum of squared deviations) */
  OTC_TC_SOFTMAX, /* (maximum, sum of exp(x - maximum)) */
} otc_tc_update;

enum { OTC_TC_MAX_TUPLE = 3 };

typedef struct {
  const otc_tc_expr *element;
  int place;
} otc_tc_access;

/* For every point of `ranges`: targets = update(targets, values). An index that no target uses is reduced.
 * A target whose subscript is not a plain index is a scatter. */
typedef struct {
  otc_tc_update update;
  bool initialise; /* the `!` forms: the targets start at the update's identity */
  int width;       /* of the tuple; 1 for the plain updates */
  const otc_tc_expr *targets[OTC_TC_MAX_TUPLE]; /* reads that name the element written */
  const otc_tc_expr *values[OTC_TC_MAX_TUPLE];
  OTC_LIST(otc_tc_range) ranges; /* of every index that it uses, in no particular order */
  const otc_tc_expr *scan;       /* an index along which each target is the running result, or NULL */
  int place;                     /* like the next, only in a parsed text */
  OTC_LIST(otc_tc_access) accesses;
} otc_tc_statement;

/* What a parsed definition may hold. Passes walk expressions by recursion, and look names up one by one. */
enum {
  OTC_TC_MAX_DEPTH = 10000,
  OTC_TC_MAX_OPERATIONS = 1 << 17,
  OTC_TC_MAX_NAMES = 4096,
  OTC_TC_MAX_STATEMENTS = 4096
};

/* Start from {0}; everything lives in `arena`. Statements share index names, but each has its own ranges. */
typedef struct {
  otc_arena arena;
  const char *name;
  OTC_LIST(otc_tc_size) sizes;
  OTC_LIST(const char *) indices;
  OTC_LIST(otc_tc_tensor) tensors; /* inputs, and likewise outputs, are in the order of the signature */
  OTC_LIST(otc_tc_statement) statements;
  otc_table interned;
  int expr_count, draw_count;
} otc_tc;

void otc_tc_release(otc_tc *tc);

/* Declarations copy the name and return the new id. */
int otc_tc_add_size(otc_tc *tc, const char *name, int64_t value);
int otc_tc_add_index(otc_tc *tc, const char *name);
int otc_tc_add_tensor(otc_tc *tc, const otc_tc_tensor *tensor);

/* These build exactly what they are given; operand types must already agree, up to otc_compute_type. */
const otc_tc_expr *otc_tc_literal(otc_tc *tc, otc_dtype dtype, otc_scalar value);
const otc_tc_expr *otc_tc_int(otc_tc *tc, int64_t value); /* of type index */
const otc_tc_expr *otc_tc_size_ref(otc_tc *tc, int size);
const otc_tc_expr *otc_tc_index_ref(otc_tc *tc, int index);
const otc_tc_expr *otc_tc_read(otc_tc *tc, int tensor, const otc_tc_expr *const *subscripts);
const otc_tc_expr *otc_tc_call(otc_tc *tc, otc_fn fn, const otc_tc_expr *const *args);
const otc_tc_expr *otc_tc_binary(otc_tc *tc, otc_fn fn, const otc_tc_expr *a, const otc_tc_expr *b);
const otc_tc_expr *otc_tc_cast(otc_tc *tc, otc_dtype dtype, const otc_tc_expr *value);
const otc_tc_expr *otc_tc_if(otc_tc *tc, const otc_tc_expr *condition, const otc_tc_expr *then,
                             const otc_tc_expr *otherwise);
const otc_tc_expr *otc_tc_checked(otc_tc *tc, const otc_tc_expr *value, const otc_tc_expr *extent);
/* Each call gives another. */
const otc_tc_expr *otc_tc_draw(otc_tc *tc, const otc_tc_expr *shape);
/* A call of entry `derived` of tc/derived.h that is not expanded. Its id counts on from OTC_FN_COUNT, and it
 * can only be printed and differentiated. */
const otc_tc_expr *otc_tc_derived_call(otc_tc *tc, int derived, const otc_tc_expr *const *args);
/* `expr` with other operands of the same types. */
const otc_tc_expr *otc_tc_with_operands(otc_tc *tc, const otc_tc_expr *expr, const otc_tc_expr *const *args);

/* The value of an integer expression of literals and bound sizes that are not dynamic; false for any other.
 */
bool otc_tc_constant(const otc_tc *tc, const otc_tc_expr *expr, int64_t *value);
/* Of a constant. It also gives the present value of a dynamic size, and the typical one of a symbolic size.
 */
int64_t otc_size_of(const otc_tc *tc, const otc_tc_expr *constant);
/* The scalar function of a sum, product, min or max update. */
otc_fn otc_tc_update_fn(otc_tc_update update);

/* The structure together with the values of the sizes, or for a dynamic one its multiple. */
otc_digest otc_tc_instance(const otc_tc *tc);
