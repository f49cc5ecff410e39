"""The drop-in: `build`, the pipelines, `explain` and `install`."""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tvm
import tvm_ffi
from tvm import relax, rpc
from tvm.relax import op

import tvmx
from cpu_cases import module_for
from executing import compiled, floats
from tvmx.target import describe_cpu, resolve_target

X, W = floats(100, 90), floats(90, 80)
EXPECTED = np.tanh(X @ W.astype("float64"))


def layer():
    return module_for(lambda x: op.tanh(op.matmul(x, relax.const(W))), [X])


def check(build):
    np.testing.assert_allclose(compiled(layer(), build)(X), EXPECTED, atol=1e-4)


def python(code, *args, **environment):
    """Run code in a process of its own, and return what it prints."""
    env = {k: v for k, v in os.environ.items() if not k.endswith("_NUM_THREADS")} | environment
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, args)]
    return subprocess.run(command, env=env, check=True, text=True, stdout=subprocess.PIPE).stdout


ROUTES = {
    "build": tvmx.build,
    "no target": lambda mod, _: tvmx.build(mod),
    "compiled VM": lambda mod, target: tvmx.build(mod, target, exec_mode="compiled"),
    "stock pipeline": lambda mod, target: tvmx.build(mod, target, relax_pipeline="default_build"),
    "by name": lambda mod, target: relax.build(mod, target, relax_pipeline="tvmx"),
    "tvm.compile": lambda mod, target: tvm.compile(mod, target, relax_pipeline="tvmx"),
    "as a pass": lambda mod, target: relax.build(
        mod, target, relax_pipeline=tvmx.get_pipeline(target)
    ),
    "after tvmx_zero": lambda mod, target: tvmx.build(relax.get_pipeline("tvmx_zero")(mod), target),
    "stock after tvmx_zero": lambda mod, t: relax.build(relax.get_pipeline("tvmx_zero")(mod), t),
    "after stock zero": lambda mod, target: tvmx.build(relax.get_pipeline("zero")(mod), target),
}


@pytest.mark.parametrize("route", ROUTES)
def test_routes(route):
    check(ROUTES[route])


def test_kernels_for_this_cpu_stay_right_under_a_generic_code_generator():
    lowered = tvmx.get_pipeline("llvm")(module_for(op.exp, [X]))
    run = compiled(lowered, lambda mod, target: relax.build(mod, target, relax_pipeline=None))
    np.testing.assert_allclose(run(X), np.exp(X), rtol=1e-6)


def test_inputs_are_not_changed():
    mod, params = layer(), {}
    assert isinstance(tvmx.build(mod, "llvm", params), type(relax.build(layer(), "llvm")))
    assert tvm_ffi.structural_equal(mod, layer())
    assert params == {}


def test_rejects_what_is_no_module():
    with pytest.raises(TypeError, match="IRModule or a PrimFunc, not str"):
        tvmx.build("model.onnx")


def test_explain():
    (report,) = tvmx.explain(layer(), "llvm")
    assert (report.origin, report.records) == ("template", 0)
    assert "matmul" in report.name
    assert "tanh" in report.name


def test_a_fused_module_keeps_its_templates():
    fused = relax.get_pipeline("tvmx_zero")(layer())
    assert [report.origin for report in tvmx.explain(fused)] == ["template"]


def test_install_is_undone():
    def kernels():
        return relax.build(layer(), "llvm").as_text()

    assert "fused" not in kernels()
    with tvmx.install():
        assert "fused" in kernels()
        assert relax.transform.FuseTIR().info.name == tvmx.transform.FuseTIR().info.name
        check(relax.build)
    assert "fused" not in kernels()


def test_a_bare_llvm_target_is_this_cpu():
    assert resolve_target("llvm").attrs["mcpu"] == tvm.target.codegen.llvm_get_system_cpu()


@pytest.mark.parametrize(
    ("config", "isa"),
    [
        ({"mcpu": "haswell"}, "avx2"),
        ({"mcpu": "znver4"}, "avx512"),
        ({"mattr": ["+sse4.2"]}, "baseline"),
        ({"mtriple": "aarch64-linux-gnu"}, "neon"),
    ],
)
def test_a_named_cpu_is_obeyed(config, isa):
    target = resolve_target({"kind": "llvm", **config})
    assert target.attrs.get("mcpu") == config.get("mcpu")
    assert describe_cpu(target).isa.name == isa


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "layer.so"
    tvmx.build(layer()).export_library(path)
    np.save(path.with_suffix(".npy"), X)
    return path


RUN_LIBRARY = """
    import os, sys, numpy as np, tvm
    before = os.sched_getaffinity(0)
    vm = tvm.relax.VirtualMachine(tvm.runtime.load_module(sys.argv[1]), tvm.cpu())
    data = sys.argv[1].replace(".so", ".npy")
    np.save(sys.argv[2], vm["main"](tvm.runtime.tensor(np.load(data))).numpy())
    print(tvm.runtime.num_threads(), "tvmx" in sys.modules, before == os.sched_getaffinity(0))
"""


def test_an_exported_library_needs_no_tvmx(library, tmp_path):
    assert python(RUN_LIBRARY, library, tmp_path / "y.npy").split()[1] == "False"
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), EXPECTED, atol=1e-4)


@pytest.mark.parametrize("setting", [None, 1, 3])
def test_every_core_is_used_unless_tvm_num_threads_says_otherwise(library, tmp_path, setting):
    environment = {"TVM_NUM_THREADS": str(setting)} if setting else {}
    printed = python("\n    import tvmx" + RUN_LIBRARY, library, tmp_path / "y.npy", **environment)
    assert printed.split() == [str(setting or tvmx._core.usable_cores()), "True", "True"]
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), EXPECTED, atol=1e-4)


def test_another_thread_gets_every_core_too(monkeypatch):
    monkeypatch.delenv("TVM_NUM_THREADS", raising=False)
    run = compiled(layer())
    with ThreadPoolExecutor(1) as pool:
        threads = pool.submit(lambda: (run(X), tvm.runtime.num_threads())[1]).result()
    assert threads == tvmx._core.usable_cores()


def test_over_rpc(library):
    server = rpc.Server("127.0.0.1")
    try:
        remote = rpc.connect("127.0.0.1", server.port)
        remote.upload(str(library))
        vm = relax.VirtualMachine(remote.load_module(library.name), remote.cpu())
        vm.set_input("main", tvm.runtime.tensor(X, remote.cpu()))
        vm.invoke_stateful("main")
        np.testing.assert_allclose(vm.get_outputs("main").numpy(), EXPECTED, atol=1e-4)
    finally:
        server.terminate()


def test_import_changes_no_stock_behaviour():
    printed = python("""
        import os, tvm
        from tvm import relax
        def state():
            stock = {name: relax.pipeline.PIPELINE_MAP[name] for name in ("default", "zero")}
            return dict(os.environ), stock, relax.build, os.sched_getaffinity(0)
        before = state()
        import tvmx
        print(state() == before)
    """)
    assert printed.split() == ["True"]
