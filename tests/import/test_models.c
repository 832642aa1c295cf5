/* What the loader makes of a graph. */
#include "tests/import/files.h"

#define COPY(to, from, ...) NODE(to, "Identity", FROM(from), __VA_ARGS__)
#define DIM(...) MESSAGE(TensorShapeProto__Dimension, tensor_shape_proto__dimension, __VA_ARGS__)
#define SIZE(n) DIM(.value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE, .dim_value = (n))
#define SYMBOL(s) DIM(.value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM, .dim_param = (s))
#define SHAPE(...) .shape = MESSAGE(TensorShapeProto, tensor_shape_proto, __VA_ARGS__)

static void ports_are_as_declared(void **state) {
  (void)state;
  otc_model *model = expect_loaded(MODEL(BARE_GRAPH(
      INPUTS(VALUE("x", TYPED(INT64, SHAPE(REPEATED(dim, Onnx__TensorShapeProto__Dimension *, SYMBOL("a + b"),
                                                    SIZE(0), DIM(), SIZE(-7))))),
             VALUE("gain", TYPED(FLOAT, SHAPE()))),
      OUTPUTS(VALUE("y")), INITIALIZERS(SCALAR("gain"), SCALAR("constant")), NODES(COPY("y", "x")))));
  const otc_port *x = otc_model_input(model, 0), *gain = otc_model_input(model, 1),
                 *y = otc_model_output(model, 0);
  assert_string_equal(otc_type_name(x->type), "int64");
  assert_int_equal(x->rank, 4);
  assert_memory_equal(x->shape, ((int64_t[]){-1, 0, -1, -1}), 4 * sizeof(int64_t));
  assert_string_equal(x->dim_names[0], "a + b");
  assert_true(!x->dim_names[1] && !x->dim_names[2] && !x->has_default);
  assert_true(gain->has_default && gain->rank == 0);
  assert_true(otc_tensor_get(model->tensors.at[model->inputs.at[1].tensor].initializer, 0).f == 1);
  assert_true(y->rank == -1 && y->type.bits == 0);
  assert_true(!otc_model_input(model, 2) && !otc_model_output(model, 1));
  otc_model_free(model);
}

static void attributes_and_omitted_inputs_are_kept(void **state) {
  (void)state;
  otc_model *model = expect_loaded(MODEL(GRAPH(NODES(
      NODE("y", "Custom", FROM("", "x"),
           ATTRIBUTES(ATTRIBUTE("i", INT, OPTIONAL(i, INT64_MIN)), ATTRIBUTE("f", FLOAT, OPTIONAL(f, 0.25f)),
                      ATTRIBUTE("s", STRING, .has_s = true, .s = {4, (uint8_t *)"edge"}),
                      ATTRIBUTE("ints", INTS, REPEATED(ints, int64_t, 3, -4)), ATTRIBUTE("none", FLOATS),
                      ATTRIBUTE("t", TENSOR, .t = TENSOR("", INT8, DIMS(2), RAW("\x05\xff")))))))));
  const otc_node *node = model->nodes.at;
  const otc_attr *a = node->attrs;
  assert_true(node->inputs[0] == -1 && node->inputs[1] == model->inputs.at[0].tensor);
  assert_int_equal(node->attr_count, 6);
  assert_true(a[0].kind == OTC_ATTR_INT && a[0].count == 1 && a[0].ints[0] == INT64_MIN);
  assert_true(a[1].kind == OTC_ATTR_FLOAT && a[1].floats[0] == 0.25f);
  assert_string_equal(a[2].strings[0], "edge");
  assert_true(a[3].kind == OTC_ATTR_INTS && a[3].count == 2 && a[3].ints[1] == -4);
  assert_true(a[4].kind == OTC_ATTR_FLOATS && a[4].count == 0);
  assert_true(a[5].kind == OTC_ATTR_TENSOR && otc_tensor_get(&a[5].tensor, 1).i == -1);
  otc_model_free(model);
}

static void nodes_move_only_to_precede_their_consumers(void **state) {
  (void)state;
  otc_model *model = expect_loaded(MODEL(GRAPH(NODES(COPY("first", "x", .name = "named"), COPY("y", "b"),
                                                     COPY("last", "x"), COPY("b", "a"), COPY("a", "x")))));
  const char *order[] = {"named", "Identity_4", "Identity_3", "Identity_1", "Identity_2"};
  assert_int_equal(model->nodes.count, OTC_COUNT(order));
  for (size_t i = 0; i < OTC_COUNT(order); i++) assert_string_equal(model->nodes.at[i].name, order[i]);
  otc_model_free(model);
}

static void a_long_chain_sorts_from_its_end(void **state) {
  (void)state;
  enum { LENGTH = 200000 };
  otc_arena arena = {0};
  char **names = OTC_NEW(&arena, char *, LENGTH + 1);
  Onnx__NodeProto **nodes = OTC_NEW(&arena, Onnx__NodeProto *, LENGTH);
  for (int i = 0; i < LENGTH; i++) {
    names[i] = i ? otc_arena_printf(&arena, "t%d", i) : "y";
    nodes[i] = otc_arena_copy(&arena,
                              MESSAGE(NodeProto, node_proto, .op_type = "Identity", .n_output = 1,
                                      .output = &names[i], .n_input = 1, .input = &names[i + 1]),
                              sizeof **nodes);
  }
  names[LENGTH] = "x";
  otc_model *model = expect_loaded(MODEL(GRAPH(.n_node = LENGTH, .node = nodes)));
  for (int i = 1; i < LENGTH; i++)
    assert_int_equal(model->nodes.at[i].inputs[0], model->nodes.at[i - 1].outputs[0]);
  otc_model_free(model);
  otc_arena_release(&arena);
}

static void broken_graphs_are_refused(void **state) {
  (void)state;
  const struct {
    const char *expected;
    Onnx__GraphProto *graph;
  } cases[] = {
      {"node 'Identity_0' (Identity): input 'z' is not defined", GRAPH(NODES(COPY("y", "z")))},
      {"output 'y' is not defined", GRAPH()},
      {"no outputs", BARE_GRAPH()},
      {"node 'Identity_0' (Identity): the graph has a cycle", GRAPH(NODES(COPY("y", "y")))},
      {"node 'Identity_2' (Identity): the graph has a cycle: its input 'a'",
       GRAPH(NODES(COPY("y", "a"), COPY("a", "b"), COPY("b", "a")))},
      {"'y' is defined twice: as an output of node 'Identity_0' and",
       GRAPH(NODES(COPY("y", "x"), COPY("y", "x")))},
      {"'x' is defined twice: as an input and as an output", GRAPH(NODES(COPY("x", "x")))},
      {"'x' is defined twice: as an input and as an input", BARE_GRAPH(INPUTS(VALUE("x"), VALUE("x")))},
      {"'y' is defined twice: as an initializer and",
       GRAPH(INITIALIZERS(SCALAR("y")), NODES(COPY("y", "x")))},
      {"an initializer has no name", GRAPH(INITIALIZERS(SCALAR(NULL)))},
      {"node 0 has no operator type", GRAPH(NODES(NODE("y", NULL)))},
      {"attribute 'value': its type is TENSOR, but it holds none",
       GRAPH(NODES(NODE("y", "Constant", ATTRIBUTES(ATTRIBUTE("value", TENSOR)))))},
  };
  for (size_t i = 0; i < OTC_COUNT(cases); i++) expect_refused(MODEL(cases[i].graph), cases[i].expected);
}

static void every_unsupported_node_is_listed(void **state) {
  (void)state;
  otc_model *model = expect_loaded(BARE_MODEL(
      BARE_GRAPH(INPUTS(VALUE("x"), VALUE("unused", TYPED(STRING))), OUTPUTS(VALUE("y", TYPED(COMPLEX64))),
                 INITIALIZERS(TENSOR("w", COMPLEX64, RAW("\0")), TENSOR("spare", STRING),
                              TENSOR("deep", INT8, DIMS(1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1), RAW("\0"))),
                 NODES(COPY("a", "x", .domain = "ai.onnx"), NODE("b", "Frobnicate", FROM("a")),
                       COPY("c", "x", .domain = "com.example"), COPY("d", "w"), COPY("e", "deep"),
                       NODE("f", "Block", .domain = "local"),
                       NODE("g", "Constant", ATTRIBUTES(ATTRIBUTE("value", TENSOR, .t = TENSOR("", STRING)))),
                       COPY("y", "x"))),
      OPSETS(OPSET("com.example", 1), OPSET("ai.onnx", 18)),
      REPEATED(functions, Onnx__FunctionProto *,
               MESSAGE(FunctionProto, function_proto, .name = "Block", .domain = "local",
                       REPEATED(output, char *, "out"), NODES(NODE("out", "Twiddle"))))));
  const otc_unsupported expected[] = {
      {"Frobnicate_1", "Frobnicate", "the operator is not supported"},
      {"Identity_2", "Identity", "domain 'com.example'"},
      {"Identity_3", "Identity", "input 'w' has type COMPLEX64"},
      {"Identity_4", "Identity", "input 'deep' has rank 13"},
      {"Block_5/Twiddle_0", "Twiddle", "the operator is not supported"},
      {"Constant_6", "Constant", "attribute 'value' has type STRING"},
      {"Identity_7", "Identity", "output 'y' has type COMPLEX64"},
      {"unused", "graph input", "'unused' has type STRING"},
  };
  for (size_t i = 0; i < OTC_COUNT(expected); i++) {
    const otc_unsupported *listed = otc_model_unsupported(model, i);
    assert_string_equal(listed->node, expected[i].node);
    assert_string_equal(listed->op_type, expected[i].op_type);
    expect_failure(otc_fail("%s", listed->reason), expected[i].reason);
  }
  assert_null(otc_model_unsupported(model, OTC_COUNT(expected)));
  assert_int_equal(model->opset, 18);
  /* Node 6 passes the function's output on. */
  for (int i = 0; i < model->nodes.count; i++)
    assert_int_equal(model->nodes.at[i].op != NULL, i == 0 || i == 6);
  otc_model_free(model);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(ports_are_as_declared),
      cmocka_unit_test(attributes_and_omitted_inputs_are_kept),
      cmocka_unit_test(nodes_move_only_to_precede_their_consumers),
      cmocka_unit_test(a_long_chain_sorts_from_its_end),
      cmocka_unit_test(broken_graphs_are_refused),
      cmocka_unit_test(every_unsupported_node_is_listed),
  };
  return cmocka_run_group_tests(tests, enter_scratch_folder, remove_scratch_folder);
}
