import importlib

import pytest

torch = pytest.importorskip("torch", reason="needs the extra [torch]")
backend = importlib.import_module("tvmx.torch_backend").backend
segment = importlib.import_module("tvmx.torch_backend.segment")
nn = torch.nn


@pytest.fixture(autouse=True)
def builds(monkeypatch):
    """Holds the precision of each segment that is compiled. Gradients are off."""
    made, build = [], segment.compile_imported
    monkeypatch.setattr(segment, "compile_imported", lambda *a: made.append(a[-1]) or build(*a))
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield made


def network():
    return nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2)).eval()


def assert_same(compiled, model, *inputs):
    torch.testing.assert_close(compiled(*inputs), model(*inputs), check_stride=True)


def test_changing_batch_sizes_share_one_build(builds, caplog):
    model = network()
    compiled = torch.compile(model, backend=backend)
    for batch in (2, 3, 7, 2, 40):
        assert_same(compiled, model, torch.randn(batch, 4))
    assert len(builds) == 2  # for the first size, and for any
    assert "PyTorch" not in caplog.text


@pytest.mark.parametrize(
    "change",
    [
        lambda m: m[0].weight.add_(1),
        lambda m: m[0].weight.data[3, 1].add_(9),
        lambda m: m[0].weight.detach().numpy().fill(0.5),
        lambda m: setattr(m[2].weight, "data", torch.randn(2, 8)),
        lambda m: setattr(m[2], "bias", nn.Parameter(torch.randn(2))),
        lambda m: m.load_state_dict(network().state_dict()),
    ],
)
def test_changed_weights_are_seen(change, builds):
    model, x = network(), torch.ones(2, 4)
    compiled = torch.compile(model, backend=backend)
    for _ in range(3):
        assert_same(compiled, model, x)
        change(model)
    assert len(builds) == 2


@pytest.mark.parametrize(
    "change",
    [lambda w: w.data.add_(1), lambda w: setattr(w, "data", w.data.t())],
    ids=["written", "transposed"],
)
def test_a_late_change_is_seen_by_each_build_that_shares_the_weight(change):
    model, inputs = nn.Linear(4, 4), [torch.randn(rows, 4) for rows in (2, 3)]
    compiled = torch.compile(model, backend=backend, dynamic=False)
    for x in inputs * 3:
        compiled(x)
    change(model.weight)
    results = [compiled(x) for x in inputs]
    torch.testing.assert_close(results, [model(x) for x in inputs])


def test_precision_is_an_option(builds):
    model, x = network(), torch.ones(2, 4)
    compiled = torch.compile(model, backend=backend, options={"precision": "bfloat16"})
    torch.testing.assert_close(compiled(x), model(x), atol=2e-2, rtol=0)
    assert builds == ["bfloat16"]


@pytest.mark.parametrize(
    "wrong",
    [{"options": {"precision": "int8"}}, {"options": {"freezing": True}}, {"mode": "max-autotune"}],
)
def test_other_options_are_refused(wrong):
    with pytest.raises(RuntimeError, match=r"only option is 'precision'|takes no mode"):
        torch.compile(network(), backend=backend, **wrong)(torch.ones(2, 4))


def test_weights_that_are_mapped_from_a_file_are_watched_too(tmp_path, caplog):
    model, x = network(), torch.ones(2, 4)
    torch.save(model.state_dict(), tmp_path / "weights.pt")
    model.load_state_dict(torch.load(tmp_path / "weights.pt", mmap=True), assign=True)
    compiled = torch.compile(model, backend=backend)
    assert_same(compiled, model, x)
    assert "slower" not in caplog.text
    model[2].bias.data[1] = 5
    assert_same(compiled, model, x)


def test_weights_that_numpy_shares_are_read_on_each_call():
    model, x = network(), torch.ones(2, 4)
    array = model[2].bias.detach().numpy()
    compiled = torch.compile(model, backend=backend)
    for _ in range(2):
        assert_same(compiled, model, x)
        array += 1


def test_unsupported_ops_run_in_pytorch(builds, caplog):
    def function(x):
        ordered = (x * 2).cummax(-1).values.t()
        return (ordered + x.shape[0]).reshape(-1)[1:], ordered.exp(), x.shape[0] * 2

    compiled = torch.compile(function, backend=backend, dynamic=True)
    for shape in ((2, 3), (5, 4)):
        assert_same(compiled, function, torch.randn(shape))
    assert len(builds) == 2
    assert "these ops run in PyTorch: aten.cummax" in caplog.text


def test_global_pooling_of_channels_last_is_compiled(builds, caplog):
    pool, x = nn.AdaptiveAvgPool2d(1), torch.randn(2, 4, 5, 3).permute(0, 3, 1, 2)
    assert_same(torch.compile(pool, backend=backend, dynamic=True), pool, x)
    assert len(builds) == 1
    assert "PyTorch" not in caplog.text


def test_writes_to_inputs_happen():
    def function(x):
        x.add_(1)
        return x.t() * 2

    x = torch.zeros(2, 3)
    with torch.inference_mode():
        result = torch.compile(function, backend=backend)(x)
    assert x.eq(1).all()
    assert result.t().view(-1).tolist() == [2] * 6


def test_a_call_that_needs_gradients_runs_in_pytorch(builds, caplog):
    model = network()
    with torch.enable_grad():
        torch.compile(model, backend=backend)(torch.ones(3, 4)).sum().backward()
    assert model[2].bias.grad.tolist() == [3, 3]
    assert not builds
    assert "needs gradients" in caplog.text
