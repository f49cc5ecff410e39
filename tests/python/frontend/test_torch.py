import dataclasses

import numpy as np
import pytest

import tvmx

torch = pytest.importorskip("torch", reason="needs the extra [torch]")
nn, F = torch.nn, torch.nn.functional


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def exported(function, x, dynamic=None):
    dynamic_shapes = dynamic and {"x": dynamic}
    return torch.export.export(Calls(function).eval(), (x,), dynamic_shapes=dynamic_shapes)


def assert_same(model, function, x):
    want = function(x)
    wanted = want if isinstance(want, tuple) else [want]
    for index, (got, want) in enumerate(zip(model(x), wanted, strict=True)):
        expected = want.detach().numpy()
        np.testing.assert_allclose(got, expected, 1e-4, 1e-5, err_msg=str(index), strict=True)


def random(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def pointwise(x):
    n = (x * 5).long()
    return (
        torch.add(x, n, alpha=2) - torch.sub(x, 1, alpha=3) + (1 - x).reciprocal(),
        n / 2 + torch.div(n, 3, rounding_mode="floor") + torch.div(n, 3, rounding_mode="trunc"),
        n % -3 + n.clamp(min=-2) + (n > 0.5) + (n & 6),
        ((x > 0) + (x < -1)) * ~(n == 2),
        F.gelu(x) + F.gelu(x, approximate="tanh") + F.hardswish(x) + F.leaky_relu(x) + F.elu(x),
        (x * 1e-6).expm1() * 1e6 + (x.abs() * 1e-6).log1p() * 1e6 + F.softplus(x) + x.expm1(),
        torch.where(x > 0, x, 2).masked_fill(n == 1, 7) ** 2 + x.floor() + F.relu6(x * 9),
        (n / 2).round() + x.fmod(0.7) + n.fmod(-3) + n.sign() + x.log().sign(),
        n.exp2().log2().floor() + x.abs().log10() + x.exp2() + x.atan2(n),
    )


def movement(x):
    rows, columns = torch.tensor([[0], [-1]]), torch.tensor([2, -3, 0])
    return (
        x[:, 1:-1:2, -100:100].transpose(0, -1),
        torch.cat([x[-1], torch.empty(0), x[0].flip(1).double()], -1),
        x[:, rows, columns],
        x.slice_scatter(x[:, :2] * 2, 1, 1, 3),
        F.interpolate(x[None], scale_factor=2, mode="bilinear"),
        x.repeat(2, 1, 2, 1),
        x.roll((1, -2), (1, 2)),
        F.adaptive_avg_pool1d(x.transpose(1, 2), 1),
        F.pad(x, (1, 2, 0, 1), value=3),
        torch.stack(x.chunk(2, 1), -1).tril(),
        x.gather(2, x.argmax(2, keepdim=True)) + torch.arange(1, 2, 0.3),
    )


def reductions(x):
    return (
        x.sum() + x.mean((0, -1), keepdim=True) + x.amax(1, keepdim=True),
        (x > 0).sum(1) + (x > 1).any(1) + x.min(1).indices,
        x.var(1) + x.std(1, correction=0),
        x.cumsum(1) + x.softmax(0) + x.log_softmax(-1),
        F.layer_norm(x, (4, 3)) + F.group_norm(x, 2) + F.rms_norm(x, (3,)),
        F.normalize(x) + x.norm() + F.instance_norm(x, weight=x[0, :, 0], bias=x[1, :, 0]),
        torch.stack([x.relu().norm(order, dim=1) for order in (0, 1, 3, torch.inf, -torch.inf)]),
    )


def ordering(x):
    picks, with_nan = x.argsort(1)[:, :2], torch.where(x == x.max(), torch.nan, x)
    return (
        *with_nan.sort(1, descending=True),
        *x.round().sort(stable=True, dim=0, descending=True),
        *with_nan.topk(2),
        *x.topk(3, 1, largest=False),
        x.scatter(1, picks, -x) + x.scatter(1, picks, 7) + x.scatter_add(-1, picks % 2, x),
    )


def attention(x):
    mask = torch.arange(4)[:, None] > torch.arange(4)  # its first row hides every key
    return (
        F.scaled_dot_product_attention(x, x, x, mask),
        F.scaled_dot_product_attention(x[:, :, :3], x, x, is_causal=True, scale=0.3),
        F.scaled_dot_product_attention(x, x[:, :2], x[:, 2:], enable_gqa=True),
    )


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (pointwise, (3, 5)),
        (movement, (2, 4, 3)),
        (reductions, (2, 4, 3)),
        (ordering, (2, 4, 3)),
        (attention, (1, 4, 4, 8)),
    ],
)
def test_ops_match_pytorch(function, shape):
    x = random(*shape)
    assert_same(tvmx.compile(exported(function, x), cache=False), function, x)


def test_a_saved_convolutional_network_takes_any_batch_in_its_range(tmp_path):
    network = nn.Sequential(
        *(nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.MaxPool2d(3, 2, ceil_mode=True)),
        *(nn.ConvTranspose2d(4, 2, 2, 2), nn.AvgPool2d(3, 2, 1), nn.Flatten(), nn.Linear(32, 5)),
    )
    network(random(4, 3, 8, 8))  # gives the batch norm some statistics
    program = exported(network, random(2, 3, 8, 8), {0: torch.export.Dim("batch", max=4)})
    torch.export.save(program, tmp_path / "network.pt2")
    model = tvmx.compile(tmp_path / "network.pt2")
    assert_same(model, network, random(1, 3, 8, 8))
    assert_same(model, network, random(8, 8, 3, 4).permute(3, 2, 0, 1).requires_grad_())
    with pytest.raises(ValueError, match="must be at most 4"):
        model(random(5, 3, 8, 8))
    with pytest.raises(ValueError, match="must be at most 4"):
        tvmx.compile(program, shapes={"x": [5, 3, 8, 8]})


def test_a_file_opens_without_the_class_of_its_outputs(tmp_path):
    @dataclasses.dataclass
    class Outputs:
        doubled: torch.Tensor
        more: dict

    torch.export.register_dataclass(Outputs, serialized_type_name="elsewhere.Outputs")
    x = random(2, 3)
    program = torch.export.export(Calls(lambda x: Outputs(x * 2, {"next": x + 1})), (x,))
    torch.export.save(program, tmp_path / "program.pt2")
    torch.utils._pytree._deregister_pytree_node(Outputs)
    np.testing.assert_array_equal(tvmx.compile(tmp_path / "program.pt2")(x), [x * 2, x + 1])


def test_the_cache_sees_changed_weights():
    layer, x = nn.Linear(3, 2), random(1, 3)
    program = exported(layer, x)
    for _ in range(2):
        assert_same(tvmx.compile(program), layer, x)
        layer.weight.data += 1


def test_gpt2_takes_any_length():
    transformers = pytest.importorskip("transformers", reason="needs transformers")
    config = transformers.GPT2Config(n_layer=1, n_embd=16, n_head=2, vocab_size=50, use_cache=False)
    gpt2 = Calls(None)
    gpt2.model = transformers.GPT2LMHeadModel(config).eval()
    gpt2.function = lambda x: gpt2.model(x).logits
    length = torch.export.Dim("length", max=64)
    program = torch.export.export(gpt2, (torch.ones(1, 5).long(),), dynamic_shapes=[{1: length}])
    model = tvmx.compile(program, cache=False)
    for count in (1, 9):
        assert_same(model, gpt2, torch.arange(count)[None])


def test_a_linear_layer_writes_its_result_in_place():
    layer, x = nn.Linear(8, 6), random(2, 3, 8)
    model = tvmx.compile(exported(layer, x), cache=False)
    assert_same(model, layer, x)
    assert len(model.manifest.kernels) == 1


def test_as_strided_is_refused_if_it_moves_elements():
    with pytest.raises(tvmx.ModelError, match="where elements lie"):
        tvmx.compile(exported(lambda x: x.as_strided((2, 2), (1, 2)), random(2, 2)))


def test_unsupported_ops_are_listed_together():
    program = exported(lambda x: x.cumprod(0) + x.cummax(0).values, random(3))
    with pytest.raises(tvmx.ModelError, match=r"aten\.cummax.*aten\.cumprod"):
        tvmx.compile(program)


def test_a_model_that_changes_its_buffers_is_refused():
    with pytest.raises(tvmx.ModelError, match="export it in eval mode"):
        tvmx.compile(torch.export.export(nn.BatchNorm1d(3), (random(2, 3),)))


def test_a_checkpoint_is_not_a_program(tmp_path):
    torch.save({"w": random(2)}, tmp_path / "weights.pt")
    with pytest.raises(tvmx.ModelError, match=r"not a whole \.pt2 file"):
        tvmx.compile(tmp_path / "weights.pt")
