"""ONNX Runtime's API with CUDA's provider. test_gpu.py runs this file under the simulator."""

import os
import pickle

import numpy as np
import onnx_tc as ort
import pytest
from cuda_tensor import CudaTensor, open_gpu
from numpy.testing import assert_array_equal

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
A = np.arange(12, dtype=np.float32).reshape(4, 3)
SOURCE = (
    "def both(float(M, N) A, float(M, N) B) -> (Y, Z) { Y(m, n) = A(m, n) - B(m, n)  Z(m, n) = -A(m, n) }"
)


@pytest.fixture
def model(tmp_path):
    (tmp_path / "model.tc").write_text(SOURCE)
    return tmp_path / "model.tc"


def test_providers_choose_the_device(model):
    assert ort.get_available_providers() == [CUDA, CPU] and ort.get_device() == "GPU"
    session = ort.InferenceSession(model)
    assert session.get_provider_options() == {CUDA: {"device_id": "0"}, CPU: {}}
    session.set_providers([CPU, CUDA])
    assert session.get_providers() == [CPU] and session._session.device == "cpu"
    session.set_providers([(CUDA, {"use_tf32": True, "cudnn_conv_algo_search": "EXHAUSTIVE"})])
    assert ort._core.describe(session._session._handle)[::2] == ("cuda:0", "tf32")
    for options, message in [({"device_id": 99}, "99"), ({"gpu_mem_limit": 1}, "gpu_mem_limit")]:
        with pytest.raises(ort.Error, match=message):
            ort.InferenceSession(model, providers=[(CUDA, options), CPU])


def test_values_stay_on_the_gpu(model):
    session = ort.InferenceSession(model, providers=[CUDA])
    binding, a = session.io_binding(), ort.OrtValue.ortvalue_from_numpy(3 * A, "cuda", 0)
    binding.bind_ortvalue_input("A", a)
    binding.bind_cpu_input("B", A)
    binding.bind_output("Y", "cuda")
    binding.bind_output("Z")
    binding.synchronize_inputs()
    session.run_with_iobinding(binding)
    y, z = binding.get_outputs()
    assert (y.device_name(), z.device_name()) == ("cuda", "cpu")
    assert_array_equal(binding.copy_outputs_to_cpu(), [2 * A, -3 * A])
    binding.bind_input("B", "cuda", 0, np.float32, y.shape(), y.data_ptr())
    binding.bind_ortvalue_output("Y", ort.OrtValue.ortvalue_from_shape_and_type(A.shape, np.float32, "cuda"))
    a.update_inplace(7 * A)
    session.run_with_iobinding(binding)
    assert_array_equal(pickle.loads(pickle.dumps(binding.get_outputs()[0])).numpy(), 5 * A)
    assert_array_equal(session.run(["Y"], {"A": a, "B": ort.OrtValue.from_dlpack(y)})[0], 5 * A)


def test_an_output_whose_size_depends_on_data():
    session = ort.InferenceSession(os.environ["NONZERO_MODEL"], providers=[CUDA])
    binding = session.io_binding()
    binding.bind_output("at", "cuda")
    for x in (np.float32([0, 1, 1]), np.float32([0, 0])):
        binding.bind_ortvalue_input("x", ort.OrtValue.ortvalue_from_numpy(x, "cuda"))
        session.run_with_iobinding(binding)
        assert binding.get_outputs()[0].device_name() == "cuda"
        assert_array_equal(binding.get_outputs()[0].numpy(), np.nonzero(x))


def test_the_users_stream_gets_the_work(model):
    with open_gpu() as gpu:
        stream, y = gpu.stream(), CudaTensor(gpu, 0 * A)
        session = ort.InferenceSession(model, providers=[(CUDA, {"user_compute_stream": str(stream)})])
        binding = session.io_binding()
        binding.bind_cpu_input("A", 3 * A)
        binding.bind_cpu_input("B", A)
        binding.bind_output("Y", "cuda", 0, np.float32, A.shape, y.pointer.value)
        session.run_with_iobinding(binding)
        assert gpu.use_of(stream)[0] > 0
        assert_array_equal(y.numpy(), 2 * A)
        del session
