"""Programs for ONNX Runtime's Python API give what they give there, or are refused."""

import pickle
import queue
import sys

import ml_dtypes
import numpy as np
import onnx
import onnx_tc
import onnxruntime
import pytest
from cli.command import NO_GPU, execute, parse_model, write_model
from numpy.testing import assert_array_equal, assert_equal

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
A = np.arange(6, dtype=np.float32).reshape(2, 3)
FEEDS = {"a": 3 * A, "b": A}
GRAPH = """pair (float[batch, 3] a, float[batch, 3] b, float[1] k) => (float[batch, 3] y, float[batch, 3] z)
    <float[1] k = {2}> { y = Sub(a, b)  z = Mul(y, k) }"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    proto = parse_model(GRAPH)
    del proto.opset_import[1]
    proto.producer_name, proto.domain, proto.model_version = "maker", "org.example", 7
    proto.doc_string, proto.graph.doc_string = "of the model", "of the graph"
    onnx.helper.set_model_props(proto, {"character": "a\n字\n", "empty": ""})
    return write_model(tmp_path_factory.mktemp("model"), proto)


def described(ports):
    return [(port.name, port.type, port.shape) for port in ports]


def describes(ort, model):
    session = ort.InferenceSession(model, providers=[CPU])
    names = "producer_name domain description graph_name graph_description version custom_metadata_map"
    ports = [session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()]
    facts = [getattr(session.get_modelmeta(), name) for name in names.split()]
    return facts, list(map(described, ports)), session.get_providers(), session.get_provider_options()


def runs(ort, model):
    options = ort.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = ort.InferenceSession(model.read_bytes(), options, [CPU], [{}])
    return [
        session.run(None, FEEDS, ort.RunOptions()),
        session.run(["z", "y"], {"a": A.tolist(), "b": ort.OrtValue.ortvalue_from_numpy(-A)}),
        session.run(output_names=[], input_feed=FEEDS | {"k": np.float32([5])}, run_options=None),
        session.get_session_options().intra_op_num_threads,
    ]


def runs_later(ort, model):
    options, results = ort.SessionOptions(), queue.Queue()
    options.intra_op_num_threads = 2
    session = ort.InferenceSession(model, options, [CPU])
    session.run_async(["z"], FEEDS, lambda *answer: results.put(answer), "mine")
    return results.get(timeout=600)


def fixes_a_size(ort, model):
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 2)
    session = ort.InferenceSession(model, options, [CPU])
    with pytest.raises(Exception, match="axis 0 is 1|index: 0 Got: 1"):
        session.run(None, {"a": A[:1], "b": A[:1]})
    return described(session.get_inputs() + session.get_outputs()), session.run(None, FEEDS)


def holds_values(ort, model):
    array = A.copy()
    value = ort.OrtValue.ortvalue_from_numpy(array)
    value.update_inplace(A + 1)
    blank = ort.OrtValue.ortvalue_from_shape_and_type([2, 0], np.int64)
    facts = "shape data_type element_type device_name is_tensor has_value tensor_size_in_bytes numpy"
    session = ort.InferenceSession(model, providers=[CPU])
    (result,) = session.run_with_ort_values(["z"], {"a": value, "b": ort.OrtValue.from_dlpack(-A)})
    return [
        [[getattr(one, fact)() for fact in facts.split()] for one in (value, blank, result)],
        value.data_ptr() == array.ctypes.data,
        array,
    ]


def binds(ort, model):
    session = ort.InferenceSession(model, providers=[CPU])
    binding, a, b, y, seen = session.io_binding(), 3 * A, A.copy(), np.zeros_like(A), []
    binding.bind_cpu_input("a", a)
    binding.bind_input("b", "cpu", 0, np.float32, b.shape, b.ctypes.data)
    binding.bind_output("z")
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    for _ in range(2):
        binding.synchronize_inputs()
        session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        seen.append([y.copy(), [output.copy() for output in binding.copy_outputs_to_cpu()]])
        a += 1
        b -= 1
    binding.bind_ortvalue_input("a", binding.get_outputs()[0])
    binding.clear_binding_outputs()
    z = ort.OrtValue.ortvalue_from_shape_and_type(A.shape, np.float32)
    binding.bind_ortvalue_output("z", z)
    session.run_with_iobinding(binding)
    return seen, z.numpy(), len(binding.get_outputs())


@pytest.mark.parametrize("program", [describes, runs, runs_later, fixes_a_size, holds_values, binds])
def test_both_modules_give_the_same(program, model):
    assert_equal(program(onnx_tc, model), program(onnxruntime, model))


def options_with(**values):
    options = onnx_tc.SessionOptions()
    for name, value in values.items():
        setattr(options, name, value)
    return options


def test_options_reach_the_session(model):
    def opened(**values):
        return onnx_tc.InferenceSession(model, options_with(**values), [CPU])._session

    assert opened(intra_op_num_threads=3).device_detail == "3 threads"
    levels = onnx_tc.GraphOptimizationLevel
    fused, plain = (
        opened(graph_optimization_level=n) for n in (levels.ORT_ENABLE_ALL, levels.ORT_DISABLE_ALL)
    )
    assert [len(s.bench(FEEDS, warmup=0, iterations=1)["steps"]) for s in (fused, plain)] == [1, 2]


def bound(model, method, *arguments):
    session = onnx_tc.InferenceSession(model, providers=[CPU])
    binding = session.io_binding()
    for name, value in FEEDS.items():
        binding.bind_cpu_input(name, value)
    getattr(binding, method)(*arguments)
    session.run_with_iobinding(binding)


def without_cpu(model):
    options = onnx_tc.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    onnx_tc.InferenceSession(model, options, [CPU])


Open, Value = onnx_tc.InferenceSession, onnx_tc.OrtValue
REFUSALS = {
    "enable_profiling is not": lambda m: Open(m, options_with(enable_profiling=True)),
    "optimized_model_filepath is not": lambda m: Open(m, options_with(optimized_model_filepath="m.onnx")),
    "no attribute 'intra_op_threads'": lambda m: options_with(intra_op_threads=1),
    "denormal_as_zero' = '1'": lambda m: options_with().add_session_config_entry(
        "session.set_denormal_as_zero", "1"
    ),
    "add_initializer is not": lambda m: options_with().add_initializer("k", None),
    "denotations are not": lambda m: options_with().add_free_dimension_override_by_denotation(
        "DATA_BATCH", 1
    ),
    "custom operators": lambda m: options_with().register_custom_ops_library("ops.so"),
    "entry 'qnn.perf_mode'": lambda m: onnx_tc.RunOptions().add_run_config_entry("qnn.perf_mode", "burst"),
    "disable_cpu_ep_fallback forbids": without_cpu,
    "no DmlExecutionProvider; add CPU": lambda m: Open(m, providers=["DmlExecutionProvider"]),
    "option 'device_id' of CPU": lambda m: Open(m, providers=[(CPU, {"device_id": 1})]),
    "a dict for each name": lambda m: Open(m, None, [CPU], [{}, {}]),
    "must be onnx_tc.SessionOptions": lambda m: Open(m, onnxruntime.SessionOptions()),
    "must be onnx_tc.RunOptions": lambda m: Open(m, None, [CPU]).run(None, FEEDS, onnxruntime.RunOptions()),
    "no input 'c'": lambda m: bound(m, "bind_cpu_input", "c", A),
    "no output 'c'": lambda m: bound(m, "bind_output", "c"),
    "no output is bound": lambda m: bound(m, "clear_binding_outputs"),
    "at address 0": lambda m: bound(m, "bind_input", "a", "cpu", 0, np.float32, [2, 3], 0),
    "needs element_type and shape": lambda m: bound(m, "bind_output", "y", "cpu", 0, None, None, 64),
    "bound to float32.1,3.": lambda m: bound(
        m, "bind_ortvalue_output", "y", Value.ortvalue_from_numpy(A[:1] + 0)
    ),
    "not 'dml'": lambda m: Value.ortvalue_from_numpy(A, "dml"),
    "element type <U1": lambda m: Value.ortvalue_from_numpy(np.array(["a"])),
    "negative size": lambda m: Value.ortvalue_from_shape_and_type([-1], np.float32),
    "must be contiguous": lambda m: Value.from_dlpack(A.T),
    "cannot update": lambda m: Value.ortvalue_from_numpy(A + 0).update_inplace(A[:1]),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(message, model):
    with pytest.raises((onnx_tc.Error, AttributeError, TypeError, ValueError), match=message):
        REFUSALS[message](model)


def test_without_a_gpu_the_cpu_must_be_listed(model):
    program = f"""if True:
        import sys, onnx_tc as ort, pytest
        assert ort.get_available_providers() == ["{CPU}"] and ort.get_device() == "CPU"
        with pytest.warns(ort.Notice, match="{CUDA} is not available: .*; the model runs on {CPU}"):
            assert ort.InferenceSession(sys.argv[1], None, ["{CUDA}", "{CPU}"]).get_providers() == ["{CPU}"]
        with pytest.raises(ort.Error, match="{CUDA} is not available"):
            ort.InferenceSession(sys.argv[1], None, ["{CUDA}"])"""
    execute(sys.executable, "-c", program, model, env=NO_GPU)


def test_bfloat16_by_its_bits():
    graph = "g (bfloat16[2] x) => (float[2] y) { y = Cast<to = 1>(x) }"
    session = onnx_tc.InferenceSession(parse_model(graph).SerializeToString(), providers=[CPU])
    bits = np.array([1.5, -2], ml_dtypes.bfloat16).view(np.uint16)
    x = onnx_tc.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, onnx.TensorProto.BFLOAT16)
    assert_array_equal(session.run(None, {"x": x})[0], [1.5, -2])


def test_random_numbers_differ_between_sessions_until_a_seed_is_set(monkeypatch):
    source = parse_model("g () => (float[8] y) { y = RandomUniform<shape = [8]>() }").SerializeToString()

    def drawn():
        return onnx_tc.InferenceSession(source, providers=[CPU]).run(None, {})[0].tolist()

    monkeypatch.setattr(onnx_tc._ort_session, "_seed", None)
    assert drawn() != drawn()
    onnx_tc.set_seed(3)
    assert drawn() == drawn()


@pytest.mark.parametrize("from_bytes", [False, True])
def test_pickles_open_in_another_folder(model, from_bytes, monkeypatch, tmp_path):
    monkeypatch.chdir(model.parent)
    source, options = model.read_bytes() if from_bytes else model.name, options_with(intra_op_num_threads=3)
    options.add_free_dimension_override_by_name("batch", 2)
    plain = onnx_tc.Session(source, "cpu", threads=3, mapping={})
    plain.carry("y", "a")
    pickled = pickle.dumps([onnx_tc.InferenceSession(source, options, [CPU]), plain])
    monkeypatch.chdir(tmp_path)
    session, plain = pickle.loads(pickled)
    assert session.get_inputs()[0].shape == [2, 3] and session.get_session_options() == options
    assert_array_equal(session.run(None, FEEDS), [2 * A, 4 * A])
    assert plain.device_detail == "3 threads" and plain.run(None, FEEDS)[0] is None
    assert_array_equal(plain.run(["y"], {"b": A})[0], A)


def test_a_bundle_keeps_the_metadata(model, tmp_path):
    onnx_tc.Session(model, "cpu").export(tmp_path / "m.otc", FEEDS)
    assert_equal(describes(onnx_tc, tmp_path / "m.otc"), describes(onnxruntime, model))


def test_other_packages_can_be_given_the_module():
    program = """if True:
        import importlib.util, sys, onnx_tc
        onnx_tc.replace_onnxruntime()
        onnx_tc.replace_onnxruntime()
        from onnxruntime import InferenceSession
        assert InferenceSession is onnx_tc.InferenceSession and importlib.util.find_spec("onnxruntime")
        from onnxruntime.datasets import get_example
        print(InferenceSession(get_example("sigmoid.onnx")).get_inputs()[0].shape)
        assert not [name for name in sys.modules if "onnxruntime_pybind11_state" in name]"""
    assert execute(sys.executable, "-c", program, env=NO_GPU).stdout == "[3, 4, 5]\n"
    with pytest.raises(onnx_tc.Error, match="already imported"):
        onnx_tc.replace_onnxruntime()
