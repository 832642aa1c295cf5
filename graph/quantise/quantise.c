/* Gemm<alpha=2, transB=1>(x, Transpose(w), c) becomes Add(Mul(MatMulNBits(x, codes, scales), 2), c). The
 * Transpose and w then go, unless something else reads them. */
#include "graph/quantise/quantise.h"

#include "graph/onnx/tensor_proto.h"
#include "graph/ops/microsoft/families.h"
#include "graph/quantise/blocks.h"
#include "graph/quantise/definitions.h"
#include <stdlib.h>

enum { LEAST_ELEMENTS = 4096, MAX_VIEWS = 64 };

typedef struct otc_quantised_matrix {
  otc_float_matrix source; /* without its data */
  char *codes, *scales;    /* the initializers' names; NULL if it is left alone */
} quantised_matrix;

typedef struct {
  otc_editor editor;
  int bits;
  size_t matrices;
  OTC_LIST(Onnx__NodeProto *) nodes; /* of the graph that is being rewritten */
} quantiser;

/* ---- Weights ---- */

/* Padding to whole blocks can eat up the gain of a matrix with few terms. */
static bool is_worthwhile(const otc_float_matrix *m, int bits) {
  if ((m->dtype != OTC_F32 && !otc_is_half(m->dtype)) || (uint64_t)m->terms > INT32_MAX ||
      (uint64_t)m->columns > INT32_MAX)
    return false;
  int64_t size = otc_dtypes[m->dtype].size;
  int64_t column_bytes = otc_blocks_per_column(m) * (OTC_QUANTISED_BLOCK * bits / 8 + size);
  return m->terms * m->columns >= LEAST_ELEMENTS && 4 * column_bytes <= 3 * m->terms * size;
}

static otc_status add_codes_and_scales(quantiser *q, const char *name, const otc_float_matrix *m,
                                       quantised_matrix *out) {
  otc_editor *e = &q->editor;
  int64_t blocks = otc_blocks_per_column(m);
  otc_tensor codes, scales;
  OTC_TRY(otc_tensor_alloc(OTC_U8, &(otc_shape){3, {m->columns, blocks, OTC_QUANTISED_BLOCK * q->bits / 8}},
                           &codes));
  otc_status status = otc_tensor_alloc(m->dtype, &(otc_shape){2, {m->columns, blocks}}, &scales);
  if (status || !otc_quantise_blocks(m, q->bits, codes.data, scales.data)) {
    free(codes.data);
    if (!status) free(scales.data);
    return status;
  }
  out->codes = otc_new_name(e, name, "codes");
  out->scales = otc_new_name(e, name, "scales");
  otc_add_initializer(e, out->codes, codes);
  otc_add_initializer(e, out->scales, scales);
  q->matrices++;
  return OTC_OK;
}

static otc_status quantise_matrix(quantiser *q, const char *name, const Onnx__TensorProto *proto,
                                  bool is_transposed, quantised_matrix *out) {
  if (proto->n_dims != 2) return OTC_OK;
  otc_float_matrix m = {otc_dtype_from_onnx(proto->data_type), proto->dims[is_transposed],
                        proto->dims[!is_transposed], is_transposed};
  if (!is_worthwhile(&m, q->bits)) return OTC_OK;
  out->source = m;
  otc_storage reader = otc_reader_of_original(&q->editor);
  otc_tensor tensor;
  otc_status status = otc_proto_read_tensor(&reader, proto, &tensor);
  if (!status) {
    m.data = tensor.data;
    status = add_codes_and_scales(q, name, &m, out);
    otc_model_drop_pages(q->editor.original, tensor.data, otc_tensor_bytes(&tensor));
  }
  otc_storage_release(&reader);
  return status;
}

/* Gives NULL if the operand stays as it is. Products that read a matrix the same way round share its codes.
 */
static otc_status quantise_operand(quantiser *q, const otc_graph_names *names, const char *name,
                                   bool is_transposed, const quantised_matrix **out) {
  *out = NULL;
  otc_named_value *value = otc_value_named(names, name);
  /* A graph that no call uses is not checked, and may have a cycle. */
  for (int views = 0; value && value->viewed && views < MAX_VIEWS; value = value->viewed, views++)
    is_transposed ^= value->swaps_axes;
  if (!value || !value->stored) return OTC_OK;
  quantised_matrix **form = &value->forms[is_transposed];
  if (!*form) {
    *form = OTC_NEW(&q->editor.arena, quantised_matrix, 1);
    OTC_TRY(quantise_matrix(q, name, value->stored, is_transposed, *form), "weight '%s'", name);
  }
  if ((*form)->codes) *out = *form;
  return OTC_OK;
}

/* ---- Products ---- */

/* A MatMul is a Gemm with the defaults. */
typedef struct {
  const Onnx__NodeProto *node;
  bool transposes_left, transposes_right;
  float alpha, beta;
} product;

/* False also for a malformed one, which stays so that its own error is reported. */
static bool read_product(const Onnx__NodeProto *node, product *out) {
  if (!(otc_node_is(node, "MatMul") || otc_node_is(node, "Gemm")) || node->n_input < 2 || node->n_output != 1)
    return false;
  const Onnx__AttributeProto *left = otc_attribute_named(node, "transA"),
                             *right = otc_attribute_named(node, "transB"),
                             *alpha = otc_attribute_named(node, "alpha"),
                             *beta = otc_attribute_named(node, "beta");
  *out = (product){node, left && left->i, right && right->i, alpha ? alpha->f : 1, beta ? beta->f : 1};
  const Onnx__AttributeProto__AttributeType integer = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT,
                                            real = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOAT;
  return (!left || left->type == integer) && (!right || right->type == integer) &&
         (!alpha || alpha->type == real) && (!beta || beta->type == real);
}

static Onnx__NodeProto *last_node(const quantiser *q) { return OTC_END(q->nodes)[-1]; }

/* Appends a part of the product, under the product's name, and gives its output. */
static char *emit(quantiser *q, const product *p, const char *op_type, char *const *inputs) {
  otc_editor *e = &q->editor;
  char *output = otc_new_name(e, p->node->output[0], op_type);
  OTC_PUSH(&e->arena, q->nodes, otc_new_node(e, op_type, p->node->name, inputs, output));
  return output;
}

static char *emit_cast(quantiser *q, const product *p, char *x, otc_dtype to) {
  char *result = emit(q, p, "Cast", (char *[]){x, NULL});
  otc_add_int_attribute(&q->editor, last_node(q), "to", otc_dtypes[to].onnx);
  return result;
}

/* In float32, since a 16-bit type would round the factor. */
static char *emit_scaled(quantiser *q, const product *p, char *x, otc_dtype dtype, float factor) {
  if (factor == 1) return x;
  float *stored = otc_or_abort(malloc(sizeof factor));
  *stored = factor;
  char *name = otc_new_name(&q->editor, p->node->output[0], "factor");
  otc_add_initializer(&q->editor, name, otc_tensor_dense(OTC_F32, &(otc_shape){0}, stored));
  if (dtype != OTC_F32) x = emit_cast(q, p, x, OTC_F32);
  x = emit(q, p, "Mul", (char *[]){x, name, NULL});
  return dtype == OTC_F32 ? x : emit_cast(q, p, x, dtype);
}

static char *emit_packed_product(quantiser *q, const product *p, char *x, const quantised_matrix *w) {
  char *result = emit(q, p, "MatMulNBits", (char *[]){x, w->codes, w->scales, NULL});
  Onnx__NodeProto *node = last_node(q);
  node->domain = OTC_MICROSOFT_DOMAIN;
  otc_add_int_attribute(&q->editor, node, "K", w->source.terms);
  otc_add_int_attribute(&q->editor, node, "N", w->source.columns);
  otc_add_int_attribute(&q->editor, node, "bits", q->bits);
  otc_add_int_attribute(&q->editor, node, "block_size", OTC_QUANTISED_BLOCK);
  return result;
}

static void emit_product(quantiser *q, const product *p, const quantised_matrix *w) {
  const Onnx__NodeProto *node = p->node;
  otc_dtype dtype = w->source.dtype;
  char *x = p->transposes_left ? emit(q, p, "Transpose", (char *[]){node->input[0], NULL}) : node->input[0];
  char *y = emit_scaled(q, p, emit_packed_product(q, p, x, w), dtype, p->alpha);
  if (node->n_input > 2 && *node->input[2] && p->beta != 0)
    emit(q, p, "Add", (char *[]){y, emit_scaled(q, p, node->input[2], dtype, p->beta), NULL});
  last_node(q)->output[0] = node->output[0];
}

/* ---- Graphs ---- */

static otc_status rewrite_graph(quantiser *q, const otc_graph_names *names) {
  Onnx__GraphProto *graph = names->graph;
  q->nodes.at = NULL;
  q->nodes.count = 0;
  for (size_t i = 0; i < graph->n_node; i++) {
    Onnx__NodeProto *node = graph->node[i];
    product p;
    const quantised_matrix *w = NULL;
    if (read_product(node, &p)) OTC_TRY(quantise_operand(q, names, node->input[1], p.transposes_right, &w));
    if (w) {
      emit_product(q, &p, w);
      otc_drop_read(otc_value_named(names, node->input[1]));
    } else {
      OTC_PUSH(&q->editor.arena, q->nodes, node);
    }
  }
  graph->node = q->nodes.at;
  graph->n_node = (size_t)q->nodes.count;
  return OTC_OK;
}

static otc_status rewrite_model(quantiser *q, otc_file_span *out) {
  OTC_TRY(otc_begin_edit(&q->editor));
  const otc_graph_names *first = otc_find_definitions(&q->editor);
  for (const otc_graph_names *names = first; names; names = names->next) OTC_TRY(rewrite_graph(q, names));
  for (const otc_graph_names *names = first; names; names = names->next) otc_remove_dropped(names);
  return otc_finish_edit(&q->editor, out);
}

otc_status otc_quantise_weights(const otc_model *original, int bits, otc_storage *storage, otc_file_span *out,
                                size_t *matrices) {
  storage->files = original->storage->files;
  storage->borrows_files = true;
  storage->comprehension_path = original->storage->comprehension_path;
  quantiser q = {{original, storage}, bits};
  otc_status status = rewrite_model(&q, out);
  *matrices = q.matrices;
  otc_arena_release(&q.editor.arena);
  return status;
}
