"""The CUDA path, on a GPU or on the mock driver."""

import ctypes

import cuda
import numpy as np
import pytest
import tirx
from cuda import Array, Tensor, call, result

pytestmark = pytest.mark.skipif(
    not cuda.DRIVER, reason="needs a CUDA driver, or the mock"
)

NON_BLOCKING, GLOBAL_MODE = 1, 0
on_mock = pytest.mark.skipif(
    not hasattr(cuda.DRIVER, "mockCounts"), reason="needs the mock"
)


@pytest.fixture(autouse=True)
def stream():
    cuda.use_gpu(0)
    Tensor.stream = result("cuStreamCreate", NON_BLOCKING)
    return Tensor.stream


def floats(*values):
    return np.array(values, np.float32)


def test_a_matmul_with_tensor_maps(kernels, stream):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-3, 4, shape) for shape in ((70, 40), (40, 72)))
    c = Tensor(np.zeros((70, 72), np.float32))
    kernels.matmul(
        70, 72, 40, Tensor(a.astype(np.float16)), Tensor(b.astype(np.float16)), c
    )
    assert c.tolist(stream) == (a @ b).tolist()


@on_mock
def test_launches_go_on_the_current_stream_and_never_wait(kernels, stream):
    # The mock runs a stream's work only when something waits for that stream.
    x, y = Tensor(floats(1, 2)), Tensor(floats(0, 0))
    rows = Tensor(np.array([1, 0], np.uint32))
    for _ in range(4200):
        kernels.lookup_rows(rows, x, None, None, y)
    assert y.tolist(stream=0) == [0, 0]
    assert y.tolist(stream) == [2, 1]


def test_other_libraries_are_told_the_stream(kernels, stream):
    x, y = Array(floats(1, 2)), Array(floats(0, 0))
    kernels.saxpy(3, x, y)
    assert y.tolist() == [3, 6]
    kernels.saxpy(1, Tensor(floats(1, 1)), y)
    assert y.tolist(stream) == [4, 7]
    assert (x.streams, y.streams) == ([1], [1, stream])


def test_lists(kernels, stream):
    x, ys = Tensor(np.int32([1, 2])), [Tensor(np.int32(it)) for it in ([5, 5], [7])]
    kernels.add_lists([x, x], ys)
    assert [y.tolist(stream) for y in ys] == [[6, 7], [8]]


def test_a_fault_is_raised_by_synchronize_or_by_the_next_launch(kernels):
    x, y, rows = Tensor(floats(1)), Tensor(floats(0)), Tensor(np.uint32([5]))
    kernels.lookup_rows(rows, x, None, None, y)
    with pytest.raises(tirx.KernelFault, match="index out of range"):
        tirx.synchronize()
    kernels.lookup_rows(rows, x, None, None, y)
    call("cuCtxSynchronize")
    with pytest.raises(tirx.KernelFault, match="lookup_rows"):
        kernels.saxpy(1, x, y)
    kernels.saxpy(1, x, y)
    tirx.synchronize()


def test_the_first_launch_on_a_stream_can_be_captured(kernels, stream):
    x, y, rows = Tensor(floats(1, 2)), Tensor(floats(0, 0)), Tensor(np.uint32([1, 7]))
    z = Tensor(floats(0, 0))
    call("cuStreamBeginCapture_v2", stream, GLOBAL_MODE)
    kernels.saxpy(10, x, y)
    kernels.lookup_rows(rows, x, None, None, z)
    graph = ctypes.c_uint64()
    call("cuStreamEndCapture", stream, ctypes.byref(graph))
    assert y.tolist(stream) == [0, 0]
    executable = result("cuGraphInstantiateWithFlags", graph, 0)
    for _ in range(2):
        call("cuGraphLaunch", executable, stream)
    assert y.tolist(stream) == [20, 40]
    with pytest.raises(tirx.KernelFault):
        tirx.synchronize()


@on_mock
def test_a_launch_on_another_gpu_leaves_the_current_one(kernels):
    Tensor.stream = 0
    cuda.use_gpu(1)
    x, y = Tensor(floats(1), gpu=1), Tensor(floats(1), gpu=1)
    first = cuda.use_gpu(0)
    kernels.saxpy(1, x, y)
    tirx.synchronize()
    assert result("cuCtxGetCurrent") == first
    for other in (Tensor(floats(1)), floats(1)):
        with pytest.raises(tirx.LaunchError, match="`y` is on"):
            kernels.saxpy(1, other, y)
    cuda.use_gpu(1)
    assert y.tolist() == [2]


def test_tune_and_time_put_the_output_back(kernels, stream):
    x, y = Tensor(floats(1, 2)), Tensor(floats(3, 4))
    assert not kernels.saxpy.tune(1, x, y).is_estimate
    assert not kernels.saxpy.time(1, x, y).is_estimate
    assert y.tolist(stream) == [3, 4]


def test_every_stream_gets_the_tuned_config(stream, monkeypatch):
    monkeypatch.setenv("MOCK_CUDA_CLOCK", "1")
    kernel = tirx.compile("""
        #[kernel(grid = [1], config(N = [20000, 1]))]
        fn count<const N: usize>(y: &mut [u32]) {
            if thread_idx() == 0 {
                let mut state = y[1];
                for _ in 0..N { state = state.wrapping_mul(state) ^ 1 }
                (y[0], y[1]) = (N as u32, state);
            }
        }
    """).count
    y = Tensor(np.uint32([0, 0]))

    def config_on(stream):
        Tensor.stream = stream
        kernel(y)
        return y.tolist(stream)[0]

    earlier, later = (result("cuStreamCreate", NON_BLOCKING) for _ in range(2))
    assert config_on(earlier) == config_on(stream) == 20000
    kernel.tune(y)
    assert config_on(earlier) == config_on(later) == 1


def test_the_library_with_scratch_memory_in_a_graph(stream):
    a, b = np.arange(15.0).reshape(1, 3, 5), np.arange(10.0).reshape(1, 5, 2)
    tensors = Tensor(a), Tensor(b), None, Tensor(np.zeros((1, 3, 2)))
    call("cuStreamBeginCapture_v2", stream, GLOBAL_MODE)
    tirx._native.ops.matmul(*tensors, False)
    graph = ctypes.c_uint64()
    call("cuStreamEndCapture", stream, ctypes.byref(graph))
    call("cuGraphLaunch", result("cuGraphInstantiateWithFlags", graph, 0), stream)
    assert tensors[3].tolist(stream) == (a @ b).tolist()
