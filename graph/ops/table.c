/* Finds the entry that gives a node its meaning. */
#include "graph/comprehension/operator.h"
#include "graph/ops/microsoft/families.h"
#include <string.h>

enum { EXACT_SIZES, SYMBOLIC_SIZES };

/* A family that takes symbolic sizes may still have operators that call otc_require_exact_inputs. */
static const struct {
  const otc_op *ops;
  int sizes;
  const char *domain; /* NULL for ONNX's own */
} families[] = {{otc_activation_ops, SYMBOLIC_SIZES},
                {otc_attention_ops, SYMBOLIC_SIZES},
                {otc_constant_ops, SYMBOLIC_SIZES},
                {otc_control_ops, SYMBOLIC_SIZES},
                {otc_conv_ops, SYMBOLIC_SIZES},
                {otc_cumulative_ops, SYMBOLIC_SIZES},
                {otc_einsum_ops, SYMBOLIC_SIZES},
                {otc_elementwise_ops, SYMBOLIC_SIZES},
                {otc_gated_unit_ops, SYMBOLIC_SIZES},
                {otc_gather_ops, SYMBOLIC_SIZES},
                {otc_loss_ops, SYMBOLIC_SIZES},
                {otc_matmul_ops, SYMBOLIC_SIZES},
                {otc_norm_ops, SYMBOLIC_SIZES},
                {otc_pad_ops, SYMBOLIC_SIZES},
                {otc_pool_ops, SYMBOLIC_SIZES},
                {otc_quantization_ops, SYMBOLIC_SIZES},
                {otc_quantised_product_ops, SYMBOLIC_SIZES},
                {otc_reduction_ops, SYMBOLIC_SIZES},
                {otc_resize_ops, SYMBOLIC_SIZES},
                {otc_slice_ops, SYMBOLIC_SIZES},
                {otc_view_ops, SYMBOLIC_SIZES},
                {otc_block_format_ops},
                {otc_determinant_ops, SYMBOLIC_SIZES},
                {otc_experimental_ops},
                {otc_grid_ops, SYMBOLIC_SIZES},
                {otc_grouped_matmul_ops, SYMBOLIC_SIZES},
                {otc_ngram_ops, SYMBOLIC_SIZES},
                {otc_packing_ops},
                {otc_random_ops, SYMBOLIC_SIZES},
                {otc_recurrent_ops, SYMBOLIC_SIZES},
                {otc_region_ops, SYMBOLIC_SIZES},
                {otc_scatter_ops, SYMBOLIC_SIZES},
                {otc_selection_ops, SYMBOLIC_SIZES},
                {otc_unique_ops, SYMBOLIC_SIZES},
                {otc_sequence_ops, SYMBOLIC_SIZES},
                {otc_signal_ops, SYMBOLIC_SIZES},
                {otc_stateful_ops, SYMBOLIC_SIZES},
                {otc_suppression_ops, SYMBOLIC_SIZES},
                {otc_block_quantised_ops, SYMBOLIC_SIZES, OTC_MICROSOFT_DOMAIN},
                {otc_quantised_gather_ops, SYMBOLIC_SIZES, OTC_MICROSOFT_DOMAIN},
                {otc_fused_attention_ops, SYMBOLIC_SIZES, OTC_MICROSOFT_DOMAIN},
                {otc_grouped_attention_ops, SYMBOLIC_SIZES, OTC_MICROSOFT_DOMAIN},
                {otc_fused_layer_ops, SYMBOLIC_SIZES, OTC_MICROSOFT_DOMAIN},
                {otc_fused_norm_ops, SYMBOLIC_SIZES, OTC_MICROSOFT_DOMAIN},
                {otc_state_layer_ops, SYMBOLIC_SIZES, OTC_MICROSOFT_DOMAIN},
                {otc_q_linear_ops, SYMBOLIC_SIZES, OTC_MICROSOFT_DOMAIN}};

static bool is_in(size_t family, const char *domain) {
  return strcmp(families[family].domain ? families[family].domain : "", domain) == 0;
}

const otc_op *otc_op_at(const char *domain, size_t index) {
  for (size_t i = 0; i < OTC_COUNT(families); i++)
    for (const otc_op *op = families[i].ops; is_in(i, domain) && op->name; op++)
      if (index-- == 0) return op;
  return NULL;
}

/* Sets `*first` to the opset that the operator starts at, or to 0 if there is no such operator. */
static const otc_op *entry_for(const otc_node *node, int opset, int *first, int *sizes) {
  const otc_op *found = NULL;
  *first = 0;
  for (size_t i = 0; i < OTC_COUNT(families); i++) {
    for (const otc_op *op = families[i].ops; is_in(i, node->domain) && op->name; op++) {
      if (strcmp(op->name, node->op_type) != 0) continue;
      *sizes = families[i].sizes;
      if (!*first || op->since < *first) *first = op->since;
      if (op->since <= opset && (!found || op->since > found->since)) found = op;
    }
  }
  return found;
}

int otc_find_word(const char *words, const char *word) {
  size_t length = strlen(word);
  for (int position = 0; *words; position++) {
    size_t span = strcspn(words, " ");
    if (span == length && memcmp(words, word, length) == 0) return position;
    words += span + (words[span] == ' ');
  }
  return -1;
}

static otc_status check_inputs(const otc_node *node, const otc_op *op) {
  if (node->input_count < op->min_inputs)
    return otc_fail("expected at least %d input(s), got %d", op->min_inputs, node->input_count);
  if (op->max_inputs >= 0 && node->input_count > op->max_inputs)
    return otc_fail("expected at most %d input(s), got %d", op->max_inputs, node->input_count);
  for (int i = 0; i < op->min_inputs; i++)
    if (node->inputs[i] < 0) return otc_fail("input %d is required, but it is omitted", i);
  return OTC_OK;
}

static otc_status check_attributes(const otc_node *node, const otc_op *op, int opset) {
  for (int i = 0; i < node->attr_count; i++) {
    const char *name = node->attrs[i].name;
    if (otc_find_word(op->attributes, name) < 0)
      return otc_fail("attribute '%s' is not supported in opset %d; expected %s%s", name, opset,
                      *op->attributes ? "one of: " : "none", op->attributes);
    for (int j = 0; j < i; j++)
      if (strcmp(node->attrs[j].name, name) == 0) return otc_fail("attribute '%s' is given twice", name);
  }
  return OTC_OK;
}

static otc_status find_own_op(otc_node *node) {
  const otc_op *op = &otc_comprehension_op;
  if (strcmp(node->op_type, op->name) != 0)
    return otc_fail("the only operator of domain '%s' is %s", node->domain, op->name);
  OTC_TRY(check_attributes(node, op, op->since));
  OTC_TRY(otc_check_comprehension(node));
  node->takes_symbolic_sizes = true;
  node->op = op;
  return OTC_OK;
}

static otc_status find_preview_op(otc_node *node) {
  const otc_op *op = &otc_flex_attention_op;
  if (strcmp(node->op_type, op->name) != 0) return otc_fail("the operator is not supported");
  OTC_TRY(check_inputs(node, op));
  OTC_TRY(check_attributes(node, op, op->since));
  node->op = op;
  return OTC_OK;
}

otc_status otc_find_op(otc_node *node, int opset) {
  node->op = NULL;
  if (strcmp(node->domain, OTC_OWN_DOMAIN) == 0) return find_own_op(node);
  if (strcmp(node->domain, "ai.onnx.preview") == 0) return find_preview_op(node);
  bool is_microsoft = strcmp(node->domain, OTC_MICROSOFT_DOMAIN) == 0;
  if (*node->domain && !is_microsoft)
    return otc_fail("operators of domain '%s' are not supported", node->domain);
  if (is_microsoft) opset = 1;
  if (opset < 1 || opset > OTC_LAST_OPSET)
    return otc_fail("opset %d is not supported; expected 1 to %d", opset, OTC_LAST_OPSET);
  int first, sizes = EXACT_SIZES;
  const otc_op *op = entry_for(node, opset, &first, &sizes);
  if (!first && is_microsoft) return otc_fail("this operator of domain '%s' is not supported", node->domain);
  if (!first) return otc_fail("the operator is not supported");
  if (!op) return otc_fail("the operator needs opset %d or later, but the model has opset %d", first, opset);
  if (!op->build) return otc_fail("the operator was removed in opset %d; the model has %d", op->since, opset);
  OTC_TRY(check_inputs(node, op));
  OTC_TRY(check_attributes(node, op, opset));
  node->takes_symbolic_sizes = sizes == SYMBOLIC_SIZES;
  node->op = op;
  return OTC_OK;
}

const otc_host_step *otc_host_step_named(const char *name) {
  static const otc_host_step *const steps[] = {
      &otc_bin_samples_step,   &otc_count_step,         &otc_determinant_step,  &otc_ngram_step,
      &otc_ragged_concat_step, &otc_region_chunks_step, &otc_resize_table_step, &otc_threshold_step,
      &otc_tiling_step,        &otc_unique_step};
  for (size_t i = 0; i < OTC_COUNT(steps); i++)
    if (strcmp(steps[i]->name, name) == 0) return steps[i];
  return NULL;
}
