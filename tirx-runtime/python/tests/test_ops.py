"""`tirx.ops`, against PyTorch's own functions in `float64`."""

import pytest
import tirx

torch = pytest.importorskip("torch")
F, ops = torch.nn.functional, tirx.ops


def check(ours, reference, *inputs, roundings=4):
    """Compares the results and the gradients.

    Each may be off by a few roundings of the largest element, since sums cancel.
    """

    def results(function, dtype):
        leaves = [it.detach().to(dtype).requires_grad_() for it in inputs]
        out = function(*leaves)
        weights = torch.linspace(-1, 2, out.numel(), device=out.device).view(out.shape)
        return out, *torch.autograd.grad(
            out, leaves, weights.to(inputs[0].dtype).to(dtype)
        )

    dtype = inputs[0].dtype
    for found, exact in zip(
        results(ours, dtype), results(reference, torch.float64), strict=True
    ):
        assert found.dtype == dtype
        bound = roundings * torch.finfo(dtype).eps * exact.abs().max().item()
        torch.testing.assert_close(found.double(), exact, rtol=0, atol=bound)


@pytest.mark.parametrize(
    "shapes",
    [
        ((5, 7), (7, 3)),
        ((7,), (7,)),
        ((2, 5, 7), (7,)),
        ((7,), (2, 7, 3)),
        ((2, 1, 5, 7), (3, 7, 4)),
    ],
)
def test_matmul(device, shapes):
    check(ops.matmul, torch.matmul, *(torch.randn(it, device=device) for it in shapes))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_linear(device, dtype):
    inputs = (
        torch.randn(it, device=device).to(dtype) for it in ((2, 9, 24), (16, 24), (16,))
    )
    check(ops.linear, F.linear, *inputs)


def test_integer_grouped_and_scaled_matmuls(device):
    a, b = torch.randint(-3, 4, (9, 32)), torch.randint(-3, 4, (2, 32, 8))

    def on_device(x, dtype):
        return x.to(device).to(dtype)

    product = ops.matmul(on_device(a, torch.int8), on_device(b, torch.int8))
    assert product.dtype == torch.int32 and product.tolist() == (a @ b).tolist()
    offsets = torch.tensor([0, 4, 8], device=device)
    grouped = ops.grouped_mm(
        on_device(a, torch.half), on_device(b, torch.half), offsets
    )
    assert grouped.tolist() == [
        *(a[:4] @ b[0]).tolist(),
        *(a[4:8] @ b[1]).tolist(),
        [0] * 8,
    ]
    fp8 = [on_device(it, torch.float8_e4m3fn) for it in (a, b[0])]
    scales = torch.tensor(0.5, device=device), torch.arange(8.0, device=device)[None]
    scaled = ops.scaled_mm(*fp8, *scales, torch.float16)
    assert scaled.tolist() == (a @ b[0] * torch.arange(8) / 2).tolist()


def test_gguf_weights(device):
    levels, x = torch.randint(-3, 4, (3, 32)), torch.randint(-3, 4, (2, 32))
    scales = torch.full((3, 1), 0.5, dtype=torch.half).view(torch.uint8)
    blocks = torch.cat([scales, levels.to(torch.int8).view(torch.uint8)], 1).to(device)
    assert ops.gguf_dequantise(blocks, "Q8_0", 32).tolist() == (levels / 2).tolist()
    x_half = x.to(device).half()
    assert (
        ops.gguf_linear(x_half, blocks, "q8_0").tolist() == (x @ levels.T / 2).tolist()
    )
    with pytest.raises(tirx.LaunchError, match="32 weights of Q4_0 take 18"):
        ops.gguf_linear(x_half, blocks, "Q4_0")


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
@pytest.mark.parametrize(
    ("queries", "keys", "size", "causal"),
    [(20, 20, 64, True), (9, 33, 20, True), (33, 9, 32, True), (5, 70, 32, False)],
)
def test_attention(device, dtype, queries, keys, size, causal):
    q = torch.randn(2, 4, queries, size, device=device).to(dtype)
    k, v = torch.randn(2, 2, 2, keys, size, device=device).to(dtype)
    options = {"is_causal": causal, "enable_gqa": True}
    check(
        lambda *it: ops.scaled_dot_product_attention(*it, **options),
        lambda *it: F.scaled_dot_product_attention(*it, **options),
        *(q, k, v),
        roundings=8,
    )


def test_attention_in_packed_sequences(device):
    bounds = [0, 3, 3, 20]
    offsets = torch.tensor(bounds, device=device)
    token = torch.arange(20, device=device)
    distance, is_first = token[:, None] - token, token < bounds[1]
    mask = (is_first[:, None] == is_first) & (distance >= 0) & (distance <= 4)

    def reference(*tensors):
        return F.scaled_dot_product_attention(
            *(it.transpose(0, 1) for it in tensors), mask
        ).transpose(0, 1)

    def ours(*tensors):
        return ops.varlen_attention(
            *tensors, offsets, offsets, causal=True, window=(4, None)
        )

    check(ours, reference, *torch.randn(3, 20, 2, 32, device=device).half())


@pytest.mark.parametrize("axis", [0, 1])
def test_a_paged_cache(device, axis):
    q, k, v = (torch.randn(rows, 2, 64, device=device) for rows in (1, 5, 5))
    caches = torch.stack([torch.zeros(3, 4, 2, 64, device=device)] * 2, axis).unbind(
        axis
    )
    ops.append_to_cache(k, v, torch.tensor([8, 9, 10, 11, 0], device=device), *caches)
    table = torch.tensor([[2, 0]], device=device), torch.tensor([5], device=device)
    expected = F.scaled_dot_product_attention(*(it.transpose(0, 1) for it in (q, k, v)))
    torch.testing.assert_close(
        ops.paged_attention(q, *caches, *table), expected.transpose(0, 1)
    )

    q, cache = (
        torch.randn(1, 3, 576, device=device).half(),
        torch.randn(3, 4, 576, device=device).half(),
    )
    keys = torch.cat([cache[2], cache[0, :1]]).double()
    expected = (q.double() @ keys.T * 0.05).softmax(-1) @ keys[:, :512]
    found = ops.latent_attention(q, cache, *table, 0.05)
    torch.testing.assert_close(
        found.double(), expected, rtol=0, atol=2**-10 * keys.abs().max().item()
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_norms_and_swiglu(device, dtype):
    x, weight, bias = (
        torch.randn(it, device=device).to(dtype) for it in ((3, 5, 6), (5, 6), (5, 6))
    )
    check(
        lambda *it: ops.layer_norm(it[0], [5, 6], *it[1:]),
        lambda *it: F.layer_norm(it[0], [5, 6], *it[1:]),
        x,
        weight,
        bias,
    )
    check(
        lambda x, w: ops.rms_norm(x, [6], w, 0.1),
        lambda x, w: F.rms_norm(x, [6], w, 0.1),
        x,
        weight[0],
    )
    check(
        lambda x: ops.rms_norm(x.mT, [5], eps=0.1),
        lambda x: F.rms_norm(x.mT, [5], eps=0.1),
        x,
    )
    check(
        lambda x: ops.swiglu(*x.chunk(2, -1)),
        lambda x: F.silu(x[..., :3]) * x[..., 3:],
        x,
    )


def test_rope(device):
    positions, frequencies = (
        torch.tensor([0, -3, 9], device=device),
        torch.tensor([1, 0.25], device=device),
    )

    def reference(x):
        turns = torch.exp(1j * torch.outer(positions, frequencies).double())[:, None]
        turned = torch.complex(x[..., :2], x[..., 2:4]) * turns
        return torch.cat([turned.real, turned.imag, x[..., 4:]], -1)

    check(
        lambda x: ops.rope(x, positions, frequencies),
        reference,
        torch.randn(2, 3, 2, 6, device=device),
    )


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_cross_entropy(device, reduction):
    target = torch.tensor([[1, -100, 6], [0, 3, 3]], device=device)
    check(
        lambda x: ops.cross_entropy(x, target, reduction=reduction),
        lambda x: F.cross_entropy(x, target, reduction=reduction),
        torch.randn(2, 7, 3, device=device),
    )


def test_a_class_out_of_range_is_a_fault(device):
    with pytest.raises(tirx.KernelFault):
        ops.cross_entropy(
            torch.zeros(1, 3, device=device), torch.tensor([3], device=device)
        )
        tirx.synchronize()


def test_routing(device):
    logits, x = torch.randn(6, 4, device=device), torch.randn(6, 8, device=device)
    gates, experts = ops.top_k_gates(logits, 2)
    best = logits.topk(2)
    assert torch.equal(experts, best.indices)
    torch.testing.assert_close(gates, best.values.softmax(-1))
    offsets, tokens, rows = ops.sort_by_expert(experts, 4)
    assert offsets.diff().tolist() == experts.flatten().bincount(minlength=4).tolist()
    torch.testing.assert_close(ops.combine_experts(x[tokens], rows, gates), x)


def test_sampling_scans_and_sorts(device):
    x = torch.randint(-9, 9, (300,), device=device).float()
    assert torch.equal(ops.cumsum(x), x.cumsum(0))
    assert all(
        map(
            torch.equal,
            ops.sort(x, descending=True),
            x.sort(descending=True, stable=True),
        )
    )
    logits, counters = (
        torch.tensor([0.0, 5, 4.9, 1], device=device).expand(40, 4),
        torch.arange(40, device=device),
    )
    assert ops.sample(logits, counters, temperature=0).tolist() == [1] * 40
    assert set(ops.sample(logits, counters, top_k=2).tolist()) == {1, 2}


def test_adamw_follows_pytorchs_through_a_checkpoint(device):
    start = [torch.randn(it, device=device) for it in ((3, 5), (7,))]
    results = []
    for kind in (ops.AdamW, torch.optim.AdamW):
        parameters = [it.clone().requires_grad_() for it in start]
        optimiser = kind(parameters, lr=0.1)
        for _ in range(3):
            optimiser.zero_grad()
            sum(it.sin().sum() for it in parameters).backward()
            optimiser.step()
            state, optimiser = optimiser.state_dict(), kind(parameters)
            optimiser.load_state_dict(state)
        results.append(parameters)
    torch.testing.assert_close(*results)


def test_adamw_takes_strided_moments_and_rejects_options_that_it_lacks(device):
    results = []
    for kind in (ops.AdamW, torch.optim.AdamW):
        parameter = torch.ones(2, 3, device=device, requires_grad=True)
        parameter.grad = torch.arange(6.0, device=device).view(2, 3)
        optimiser = kind([parameter], lr=0.1)
        optimiser.step()
        state = optimiser.state_dict()
        state["state"][0]["exp_avg"] = torch.ones(3, 2, device=device).T
        optimiser.load_state_dict(state)
        optimiser.step()
        results.append(optimiser.state[parameter]["exp_avg"])
    torch.testing.assert_close(*results)
    with pytest.raises(tirx.LaunchError, match="does not have `maximize`"):
        ops.AdamW([{"params": [parameter], "maximize": True}]).step()


def test_an_integer_bias_and_autocast(device):
    x = torch.ones(2, 4, device=device)
    bias = torch.tensor([100, -7], dtype=torch.int32, device=device)
    assert ops.linear(x[:1].char(), x.char(), bias).tolist() == [[104, -3]]
    with torch.autocast(x.device.type, torch.bfloat16):
        torch.testing.assert_close(ops.linear(x.bfloat16(), x), F.linear(x, x))


def test_attention_broadcasts_batches_and_takes_any_address_in_a_graph(device):
    q, k = (
        torch.randn(*batch, 1, 3, 16, device=device).half()
        for batch in ((2, 1), (1, 2))
    )

    def on_a_part(attend):
        return lambda q, k: attend(q[..., 4:12], k[..., 4:12], k[..., :8])

    ours = on_a_part(ops.scaled_dot_product_attention)
    check(ours, on_a_part(F.scaled_dot_product_attention), q, k)
    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True)
    assert torch.equal(compiled(q[:1], q[:1]), ours(q[:1], q[:1]))


def test_a_second_derivative_is_never_left_out(device):
    x = torch.ones(1, 8, device=device, requires_grad=True)
    with pytest.raises(tirx.LaunchError, match="no second derivative"):
        torch.autograd.grad(ops.swiglu(x, x).sum(), x, create_graph=True)


def test_they_compile_into_one_graph(device):
    def loss(x, weight):
        hidden = ops.linear(ops.rms_norm(x, [32]), weight)
        mixed = ops.scaled_dot_product_attention(hidden, hidden, hidden, is_causal=True)
        return ops.cross_entropy(
            ops.swiglu(mixed, hidden)[0], torch.arange(4, device=device)
        )

    inputs = [
        torch.randn(it, device=device).half().requires_grad_()
        for it in ((1, 4, 32), (32, 32))
    ]
    compiled = torch.compile(loss, backend="aot_eager", fullgraph=True)
    eager, traced = (
        (out := it(*inputs), *torch.autograd.grad(out, inputs))
        for it in (loss, compiled)
    )
    assert all(map(torch.equal, eager, traced))


def test_wrong_arguments_are_launch_errors(device):
    x = torch.zeros(2, 3, device=device)
    with pytest.raises(tirx.LaunchError, match="`b` has the shape"):
        ops.matmul(x, x)
    with pytest.raises(
        tirx.LaunchError, match="`b` is of float16; it must be of float32"
    ):
        ops.matmul(x, x.T.half())
    with pytest.raises(tirx.LaunchError, match="`x` is of int32"):
        ops.rms_norm(x.int(), [3])
