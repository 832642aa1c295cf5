/* Non-maximum suppression. */
#include "graph/ir/lines.h"
#include "graph/ops/ranking.h"

enum { BOXES, SCORES, LIMIT, IOU_THRESHOLD, SCORE_THRESHOLD, INPUT_COUNT };

/* As in ONNX Runtime, an empty one counts as omitted, and a longer one by its first element. */
static otc_expr setting(otc_builder *b, int index) {
  otc_expr given = otc_optional_input(b, index);
  if (!given || !otc_count(given)) return NULL;
  return otc_slice(b, otc_reshape(b, given, OTC_SHAPE(otc_count(given))), 0, 0, 1, 1);
}

/* Omitted inputs are 0. */
static void read_inputs(otc_builder *b, otc_expr *inputs) {
  static const char *const names[] = {"boxes", "scores", "max_output_boxes_per_class", "iou_threshold",
                                      "score_threshold"};
  for (int i = 0; i < INPUT_COUNT; i++) {
    otc_dtype type = i == LIMIT ? OTC_I64 : OTC_F32;
    otc_expr given = i < LIMIT ? otc_input(b, i) : setting(b, i);
    if (given) otc_expect_kind(b, names[i], given, i == LIMIT ? "i" : "f");
    if (i < LIMIT) otc_expect_rank(b, names[i], given, 3, 3);
    inputs[i] = given ? otc_cast(b, given, type) : otc_number(b, type, 0);
  }
  const otc_size *sizes = inputs[SCORES]->shape.dims;
  otc_expect_shape(b, "boxes", inputs[BOXES], OTC_SHAPE(sizes[0], sizes[2], 4));
  otc_expect_size(b, "the number of boxes", sizes[2], 0, INT32_MAX);
}

static void check_threshold(otc_builder *b, const otc_tensor *threshold, otc_tensor *results) {
  (void)results;
  double given = otc_tensor_get(threshold, 0).f;
  if (!(given >= 0 && given <= 1)) otc_refuse(b, "'iou_threshold': expected 0 to 1, got %g", given);
}

/* It also starts a segment, so that --verify gives both devices the same scores: a near tie changes the
 * result. */
const otc_host_step otc_threshold_step = {"IouThreshold", check_threshold, .passes_on = 2};

/* Each is [batch, 1, boxes]. */
static void describe_boxes(otc_builder *b, otc_expr boxes, otc_expr *fields) {
  bool is_centred = otc_attr_flag(b, "center_point_box", false);
  otc_expr sides[2];
  for (int axis = 0; axis < 2; axis++) {
    otc_expr first = otc_swap_axes(b, otc_slice(b, boxes, 2, axis, 1, 1), 1, 2),
             second = otc_swap_axes(b, otc_slice(b, boxes, 2, axis + 2, 1, 1), 1, 2),
             half = otc_with(b, OTC_MUL, second, 0.5);
    fields[axis] = is_centred ? otc_sub(b, first, half)
                              : otc_select(b, otc_binary(b, OTC_LT, first, second), first, second);
    fields[2 + axis] = is_centred ? otc_add(b, first, half)
                                  : otc_select(b, otc_binary(b, OTC_GT, first, second), first, second);
    sides[axis] = is_centred ? second : otc_sub(b, fields[2 + axis], fields[axis]);
  }
  fields[4] = otc_mul(b, sides[0], sides[1]);
}

static otc_size most_chosen(otc_builder *b, otc_expr limit, otc_size boxes) {
  if (!limit->constant || limit->depends_on_sizes) return boxes;
  otc_tensor known = otc_known(b, limit);
  int64_t most = otc_max_i64(otc_tensor_get(&known, 0).i, 0);
  return most >= INT32_MAX || otc_proven_at_most(boxes, most) ? boxes
         : otc_is_symbolic(boxes) && most <= 1024             ? most
                                                              : otc_size_min(boxes, most);
}

static otc_expr is_chosen(otc_builder *b, otc_expr position) { return otc_with(b, OTC_GE, position, 0); }

static otc_expr non_max_suppression(otc_builder *b) {
  otc_expr inputs[INPUT_COUNT], operands[OTC_SUPPRESS_OPERANDS];
  otc_host_result passed[2];
  read_inputs(b, inputs);
  otc_on_host(b, &otc_threshold_step, 3, (otc_expr[]){inputs[IOU_THRESHOLD], inputs[BOXES], inputs[SCORES]},
              0, passed);
  otc_expr scores = passed[SCORES].value, keys = otc_sort_keys(b, scores);
  if (setting(b, SCORE_THRESHOLD))
    keys = otc_select(b, otc_binary(b, OTC_GT, scores, inputs[SCORE_THRESHOLD]), keys,
                      otc_number(b, OTC_U32, 0));
  operands[OTC_SUPPRESS_KEYS] = keys;
  describe_boxes(b, passed[BOXES].value, operands + OTC_SUPPRESS_BOXES);
  for (int i = 0; i < OTC_SUPPRESS_THRESHOLD; i++)
    operands[i] = otc_as_lines(b, otc_broadcast(b, operands[i], &scores->shape), 2);
  operands[OTC_SUPPRESS_THRESHOLD] = inputs[IOU_THRESHOLD];
  operands[OTC_SUPPRESS_LIMIT] = inputs[LIMIT];
  if (!otc_count(scores)) return otc_constant(b, OTC_I64, OTC_SHAPE(0, 3), "");
  otc_expr chosen = otc_suppress_lines(b, operands, most_chosen(b, inputs[LIMIT], scores->shape.dims[2]));
  if (!otc_count(chosen)) return otc_constant(b, OTC_I64, OTC_SHAPE(0, 3), "");
  otc_expr found = otc_unsqueeze(b, otc_true_positions(b, &chosen, is_chosen), 1U << 1);
  otc_expr list = otc_with_size(b, OTC_DIV, found, chosen->shape.dims[1]);
  otc_expr columns[] = {
      otc_with_size(b, OTC_DIV, list, scores->shape.dims[1]),
      otc_with_size(b, OTC_REM, list, scores->shape.dims[1]),
      otc_cast(b, otc_take(b, otc_reshape(b, chosen, OTC_SHAPE(otc_count(chosen))), 0, found), OTC_I64)};
  return otc_concat(b, 3, columns, 1);
}

const otc_op otc_suppression_ops[] = {
    {"NonMaxSuppression", 10, non_max_suppression, "center_point_box", 2, 5, .runs = OTC_RUNS_WITH_COUNT},
    {0},
};
