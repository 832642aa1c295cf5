/* Finds the sums of products that are a matmul or a conv, which libraries do better than any generated loop.
 */
#include "graph/comprehension/translator.h"

enum { MAX_SCALES = 8 };

/* Two factors that the sum runs over, and others that can wait until it is done. */
typedef struct {
  int count, scale_count;
  const otc_tc_expr *factors[2];
  struct {
    otc_fn fn;
    const otc_tc_expr *by;
  } scales[MAX_SCALES];
} product;

static bool is_summed(otc_translator *t, const otc_tc_expr *e) {
  return otc_facts_of(t, e)->axes & t->reduced;
}

static bool add_scale(product *p, otc_fn fn, const otc_tc_expr *by) {
  if (p->scale_count == MAX_SCALES) return false;
  p->scales[p->scale_count].fn = fn;
  p->scales[p->scale_count++].by = by;
  return true;
}

static bool factorise(otc_translator *t, const otc_tc_expr *e, product *p) {
  if (!is_summed(t, e)) return add_scale(p, OTC_MUL, e);
  if (otc_is_call(e, OTC_MUL)) return factorise(t, e->args[0], p) && factorise(t, e->args[1], p);
  if (otc_is_call(e, OTC_DIV) && !is_summed(t, e->args[1]))
    return factorise(t, e->args[0], p) && add_scale(p, OTC_DIV, e->args[1]);
  if (p->count == 2) return false;
  p->factors[p->count++] = e;
  return true;
}

/* A library reads its operands from memory, so one may be no larger than what it is made from. */
static bool can_be_stored(otc_translator *t, const otc_tc_expr *e) {
  const otc_facts *f = otc_facts_of(t, e);
  return otc_size_typical(otc_extent_along(t, f->axes)) <= f->largest_read;
}

static bool is_plain_read(otc_translator *t, const otc_tc_expr *e) {
  for (int i = 0; i < e->arg_count; i++)
    if (!otc_facts_of(t, e->args[i])->is_affine) return false;
  return e->kind == OTC_TC_READ;
}

static bool is_read_elsewhere(const otc_translator *t, const otc_tc_expr *read) {
  for (const otc_tc_statement *s = t->tc->statements.at; s != OTC_END(t->tc->statements); s++) {
    if (s == t->statement || s->targets[0]->id == read->id) continue;
    for (int i = 0; i < s->accesses.count; i++)
      if (s->accesses.at[i].element == read) return true;
  }
  return false;
}

/* The last axes of `own` that no axis of `other` comes between. */
static otc_axes last_run(otc_axes own, otc_axes other) {
  otc_axes run = 0;
  for (int axis = OTC_MAX_RANK - 1; axis >= 0 && !(run && otc_has_axis(other, axis)); axis--)
    run |= own & 1U << axis;
  return run;
}

/* [batch..., first, second], of size 1 along a batch axis that is not in `used`. */
static otc_shape matrices(const otc_translator *t, otc_axes batch, otc_axes used, otc_axes first,
                          otc_axes second, otc_axis_order *order) {
  otc_shape shape = {0};
  for (int axis = 0; axis < t->space.rank; axis++)
    if (otc_has_axis(batch, axis))
      shape.dims[shape.rank++] = otc_has_axis(used, axis) ? t->space.dims[axis] : 1;
  otc_append_dim(t->b, &shape, otc_extent_along(t, first));
  otc_append_dim(t->b, &shape, otc_extent_along(t, second));
  otc_append_axes(order, batch & used);
  otc_append_axes(order, first);
  otc_append_axes(order, second);
  return shape;
}

static otc_expr operand(otc_translator *t, const otc_tc_expr *e, otc_dtype type, otc_axes batch,
                        otc_axes first, otc_axes second) {
  otc_axis_order order = {0};
  otc_shape shape = matrices(t, batch, otc_facts_of(t, e)->axes, first, second, &order);
  return otc_arrange(t, otc_translate_as(t, e, type), &order, &shape);
}

/* The columns are the target's last axes and the rows those before, so the result seldom needs a transpose.
 */
static otc_expr matmul_of(otc_translator *t, const otc_tc_expr *x, const otc_tc_expr *y, otc_dtype type) {
  otc_axes of_x = otc_facts_of(t, x)->axes, of_y = otc_facts_of(t, y)->axes;
  otc_axes only_x = of_x & ~of_y, only_y = of_y & ~of_x;
  if (only_x > only_y) return matmul_of(t, y, x, type);
  if (!only_y || !can_be_stored(t, x) || !can_be_stored(t, y)) return NULL;
  /* A matrix times a vector reads each element once, so storing a computed one first would only cost. Nor
   * does a call pay if a kernel reads the matrix anyway. */
  if (!only_x && (!is_plain_read(t, x) || !is_plain_read(t, y) || is_read_elsewhere(t, y))) return NULL;
  otc_axes columns = last_run(only_y, only_x), rows = last_run(only_x, only_y);
  otc_axes batch = (of_x | of_y) & ~(t->reduced | rows | columns);
  if (__builtin_popcount(batch) > OTC_MAX_RANK - 3) return NULL;
  otc_expr left = operand(t, x, type, batch, rows, t->reduced);
  otc_expr result = otc_matmul(t->b, left, operand(t, y, type, batch, t->reduced, columns));
  otc_axis_order order = {0};
  matrices(t, batch, batch, rows, columns, &order);
  return otc_into_space(t, result, &order);
}

/* Of a factor, before arithmetic widens it. */
static otc_dtype own_type(otc_translator *t, const otc_tc_expr *e) {
  const otc_tc_expr *fill, *read = otc_padded_read(t, e, &fill);
  return read && fill->kind == OTC_TC_LITERAL && !fill->literal.i ? read->dtype : e->dtype;
}

static bool has_plain_target(const otc_tc_statement *statement) {
  for (int k = 0; k < statement->targets[0]->arg_count; k++)
    if (statement->targets[0]->args[k]->kind != OTC_TC_INDEX) return false;
  return true;
}

otc_expr otc_sum_of_products(otc_translator *t) {
  const otc_tc_statement *statement = t->statement;
  otc_dtype target = statement->targets[0]->dtype, type = otc_working_type(target);
  product p = {0};
  if (statement->update != OTC_TC_SUM || !otc_is_float(type) || statement->values[0]->dtype != type ||
      !t->reduced || !factorise(t, statement->values[0], &p) || p.count != 2)
    return NULL;
  const otc_tc_expr *x = p.factors[0], *y = p.factors[1];
  if (t->reduced & ~(otc_facts_of(t, x)->axes & otc_facts_of(t, y)->axes)) return NULL;
  /* A library sums 16-bit floats in float32 and rounds once, as a store of the plain sum does. */
  bool rounds_at_once =
      statement->initialise && !statement->scan && !p.scale_count && has_plain_target(statement);
  if (rounds_at_once && own_type(t, x) == target && own_type(t, y) == target) type = target;
  otc_expr sum = can_be_stored(t, y) ? otc_convolution_of(t, x, y, type) : NULL;
  if (!sum && can_be_stored(t, x)) sum = otc_convolution_of(t, y, x, type);
  if (!sum) sum = matmul_of(t, x, y, type);
  for (int i = 0; sum && i < p.scale_count; i++)
    sum = otc_binary(t->b, p.scales[i].fn, sum, otc_translate_as(t, p.scales[i].by, type));
  return sum;
}
