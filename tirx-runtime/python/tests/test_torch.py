"""Kernels on PyTorch's tensors, and as its operators."""

import copy

import pytest
import tirx

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_narrow_floats(kernels, device, dtype):
    x, y = (
        torch.tensor(it, device=device).to(getattr(torch, dtype))
        for it in ([1, 2], [1, 4])
    )
    kernels.saxpy(2.0, x, y, T=x.dtype)
    assert y.float().tolist() == [3, 8]


def test_parts_of_tensors_and_those_that_need_gradients(kernels, device):
    x, y = (
        torch.arange(6.0, device=device, requires_grad=True),
        torch.zeros(3, 2, device=device),
    )
    kernels.saxpy(1, x[3:5], y[1])
    assert y.tolist() == [[0, 0], [3, 4], [0, 0]]
    with pytest.raises(tirx.LaunchError, match="`y` must be contiguous"):
        kernels.saxpy(1, x, y.T)
    with pytest.raises(tirx.LaunchError, match="`x`"):
        kernels.saxpy(1, x.to("meta"), y)


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_an_operator_that_works_in_place(kernels, device, backend):
    saxpy = tirx.torch.custom_op(kernels.saxpy, BLOCK=64)
    x, y = torch.rand(100, device=device), torch.rand(100, device=device)
    torch.library.opcheck(saxpy, (2.0, x, y.clone()))

    @torch.compile(backend=backend, fullgraph=True)
    def twice(x, y):
        saxpy(2.0, x, y)
        saxpy(4.0, x, y)

    expected = y + 2 * x + 4 * x
    twice(x, y)
    assert torch.equal(y, expected)


def test_operators_with_lists_and_optional_arguments(kernels, device):
    add = tirx.torch.custom_op(kernels.add_lists)
    xs, ys = (
        [torch.ones(n, dtype=torch.int32, device=device) for n in (2, 3)] for _ in "xy"
    )
    torch.library.opcheck(add, (xs, ys))
    add(xs, ys)
    assert [y.tolist() for y in ys] == [[2, 2], [2, 2, 2]]

    def outputs(rows, table, offset, scales):
        return table.new_empty(rows.shape)

    lookup = tirx.torch.custom_op(kernels.lookup_rows, outputs=outputs)
    rows = torch.tensor([1, 1, 0], device=device).to(torch.uint32)
    assert lookup(
        rows, torch.tensor([5.0, 7.0], device=device), 1.0, None
    ).tolist() == [8, 8, 6]


def test_a_backward_kernel_makes_an_operator_differentiable(kernels, device):
    cube = tirx.torch.custom_op(kernels.cube, backward=kernels.cube_backward)
    x = torch.randn(3, 2, dtype=torch.float64, device=device, requires_grad=True)
    torch.library.opcheck(cube, (0.5, x))
    assert torch.autograd.gradcheck(lambda x: cube(0.5, x.T), x)
    torch.compile(lambda x: cube(2.0, x).sum(), backend="aot_eager", fullgraph=True)(
        x
    ).backward()
    torch.testing.assert_close(x.grad, 6 * x.detach() ** 2)


def test_a_gradient_is_right_or_an_error(kernels, device):
    squares = tirx.torch.custom_op(
        kernels.sum_of_squares,
        backward=kernels.sum_of_squares_backward,
        outputs=lambda xs: xs[0].new_empty(1),
    )
    x = torch.tensor([3.0], device=device, requires_grad=True)
    assert torch.autograd.grad(squares([x, 2 * x]), x)[0].item() == 30
    changed = 2 * x
    y = squares([changed])
    changed.mul_(10)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()
    with pytest.raises(tirx.LaunchError, match="no second derivative"):
        torch.autograd.grad(squares([x]), x, create_graph=True)
    nothing = tirx.compile("#[kernel(grid = [1])] fn nothing(grad_y: &[f32]) {}")
    with pytest.raises(tirx.LaunchError, match="does not write `grad_x`"):
        tirx.torch.custom_op(kernels.cube, backward=nothing.nothing)(1.0, x).backward()


def test_tensors_whose_memory_lacks_their_values_are_rejected(kernels, device):
    freed, y = torch.ones(1, device=device), torch.zeros(1, device=device)
    freed.untyped_storage().resize_(0)
    negated = torch.tensor([1 + 2j], device=device).conj().imag
    for x, problem in ((freed, "has no memory"), (negated, "is a negated view")):
        with pytest.raises(tirx.LaunchError, match=f"`x` {problem}"):
            kernels.saxpy(1, x, y)


def test_a_module_with_a_kernel_can_be_copied(kernels):
    module = torch.nn.Module()
    module.kernel = kernels.saxpy
    assert copy.deepcopy(module).kernel is kernels.saxpy


def test_what_cannot_be_an_operator_says_why(kernels):
    with pytest.raises(tirx.LaunchError, match="cannot take `job: Job`"):
        tirx.torch.custom_op(kernels.fill)
    with pytest.raises(tirx.LaunchError, match="has no parameter `BLOK`"):
        tirx.torch.custom_op(kernels.saxpy, BLOK=1)
    with pytest.raises(tirx.LaunchError, match="`saxpy` takes `y`, which is none of"):
        tirx.torch.custom_op(kernels.cube, backward=kernels.saxpy)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_pytorchs_streams_and_graphs(kernels):
    x, y = torch.ones(5, device="cuda"), torch.zeros(5, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        kernels.saxpy(2, x, y)
    graph.replay()
    graph.replay()
    assert y.tolist() == [4] * 5
