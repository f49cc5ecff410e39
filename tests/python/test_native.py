from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path

import pytest
import tomllib
import tvm
from tvm import relax

from tvmx import _native


@pytest.mark.parametrize(
    ("package", "version"), [("apache-tvm", "0.28.0"), ("apache-tvm-ffi", "0.1.16")]
)
def test_an_unsupported_version_says_what_to_install(monkeypatch, package, version):
    installed = metadata.version
    monkeypatch.setattr(metadata, "version", lambda n: version if n == package else installed(n))
    with pytest.raises(ImportError, match=f'{package} {version} is not.*pip install "apache-tvm>='):
        _native.check_versions()


def test_pip_installs_the_versions_that_the_import_accepts():
    config = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
    assert set(_native.REQUIREMENTS) <= set(config["project"]["dependencies"])
    assert _native.REQUIREMENTS[1] in config["build-system"]["requires"]


def test_ir_survives_a_json_round_trip():
    """Later tvm-ffi releases crash here, and nowhere in an ordinary build."""
    x = relax.Var("x", relax.TensorType((2, 3), "float32"))
    mod = tvm.IRModule({"main": relax.Function([x], x)})
    tvm.ir.assert_structural_equal(tvm.ir.load_json(tvm.ir.save_json(mod)), mod)


def test_set_threads_sizes_the_calling_threads_pool(monkeypatch):
    monkeypatch.delenv("TVM_NUM_THREADS", raising=False)

    def count_after(n):
        _native.core.set_threads(n)
        return tvm.runtime.num_threads()

    with ThreadPoolExecutor(1) as pool:
        assert list(pool.map(count_after, [1, None])) == [1, _native.core.usable_cores()]
    with pytest.raises(ValueError, match="at least 1"):
        _native.core.set_threads(0)
