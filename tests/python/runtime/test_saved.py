import hashlib
import platform
import shutil
import struct

import pytest
import tvm_ffi

import tvmx
from executing import floats, module_of, symbolic
from onnx_graphs import assert_close, dense, dense_result, model_of
from tvmx.runtime import machine

X = floats(2, 4)
ARM = {"kind": "llvm", "mtriple": "aarch64-linux-gnu", "mcpu": "neoverse-n1"}
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 machine")

# The manifest of a file in format 1. Never change this: every release must open such a file.
FORMAT_1 = """{
"inputs": [{"name": "x", "shape": ["n"], "dtype": "float32"}],
"outputs": [{"name": "y", "shape": ["n"], "dtype": "float32"}],
"limits": [{"dimension": "n", "least": 1, "most": 8}],
"kernels": [{"name": "add", "origin": "rule", "detail": "", "flops": null}],
"shared_outputs": [], "writes_inputs": false, "target": "{\\"kind\\": \\"llvm\\"}",
"device_type": 1, "architecture": "ARCH", "cpu_features": [], "tvm_version": "0.27.0"}"""


@pytest.fixture(scope="module")
def model():
    return tvmx.compile(dense(), cache=False)


@pytest.fixture(scope="module")
def saved(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / 'a "model" $(here).bin'
    model.save(path)
    return path


def sealed(library, manifest, version):
    content = library + manifest + struct.pack("<QI", len(manifest), version)
    return content + hashlib.sha256(hashlib.sha256(content).digest()).digest() + b"tvmxmodl"


def test_a_loaded_model_is_the_same(model, saved):
    loaded = tvmx.load(saved, threads=1)
    assert loaded.manifest == model.manifest
    assert_close(loaded(x=X)[0], dense_result(X))
    assert list(saved.parent.iterdir()) == [saved]


def test_a_file_may_be_replaced_while_its_model_is_in_use(model, tmp_path):
    path = tmp_path / "model.so"
    model.save(path)
    old = tvmx.load(path)
    tvmx.compile(dense(2), cache=False).save(path)
    assert_close(tvmx.load(path)(X)[0], dense_result(X, 2))
    assert_close(old(X)[0], dense_result(X))
    old.save(path)
    assert_close(tvmx.load(path)(X)[0], dense_result(X))


def test_saving_a_model_that_has_run_prints_nothing(model, tmp_path, capfd):
    model(X)
    model.save(tmp_path / "model.so")
    assert capfd.readouterr() == ("", "")


def test_a_model_with_no_kernel_is_saved(tmp_path):
    source = model_of("(float[2, 4] x) => (float[2, 4] y) { y = Identity(x) }")
    tvmx.compile(source, {"kind": "llvm", "mcpu": "generic"}).save(tmp_path / "model.so")
    assert_close(tvmx.load(tmp_path / "model.so")(X)[0], X)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda b: b"", "not a model saved by tvmx"),
        (lambda b: b[:-1], "truncated"),
        (lambda b: b[:999] + bytes([b[999] ^ 1]) + b[1000:], "damaged"),
        (lambda b: b.replace(b'"name": "x"', b'"name": "z"'), "damaged"),
        (lambda b: sealed(b[:999], b"{}", 2), "format 2, .* upgrade"),
    ],
)
def test_a_bad_file_is_refused_before_it_is_loaded(saved, tmp_path, monkeypatch, damage, message):
    (tmp_path / "bad.so").write_bytes(damage(saved.read_bytes()))
    monkeypatch.delattr(tvm_ffi, "load_module")
    with pytest.raises(ValueError, match=message):
        tvmx.load(tmp_path / "bad.so")


def test_format_1_opens(tmp_path):
    path = tmp_path / "model.so"
    tvmx.build(module_of(lambda x: x + x, symbolic("n"))).export_library(str(path))
    manifest = FORMAT_1.replace("ARCH", platform.machine()).encode()
    path.write_bytes(sealed(path.read_bytes(), manifest, 1))
    model = tvmx.load(path)
    assert model(x=[1, 2])[0].tolist() == [2, 4]
    with pytest.raises(ValueError, match="makes n 9, which must be at most 8"):
        model(floats(9))


@pytest.mark.parametrize(("compiler", "message"), [("false", "link"), ("no-cc", "not found")])
def test_a_failed_save_keeps_the_old_file(model, tmp_path, compiler, message):
    path = tmp_path / "model.so"
    path.write_text("old")
    with pytest.raises(OSError, match=message):
        model.save(path, compiler)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@on_x86
def test_a_cpu_that_lacks_a_feature_is_refused(tmp_path, monkeypatch):
    model = tvmx.compile(dense(), {"kind": "llvm", "mcpu": "x86-64-v3"})
    assert "avx2" in model.manifest.cpu_features
    assert "avx512f" not in model.manifest.cpu_features
    model.save(tmp_path / "model.so")
    flags = set(machine.FEATURES["x86_64"].values()) - {"avx2"}
    monkeypatch.setattr(machine, "_cpu_flags", lambda: flags)
    with pytest.raises(ValueError, match="a CPU with avx2, which this one lacks"):
        tvmx.load(tmp_path / "model.so")


@on_x86
def test_a_model_for_another_architecture_compiles_but_does_not_run():
    model = tvmx.compile(dense(), ARM, cache=False)
    assert "dotprod" in model.manifest.cpu_features
    with pytest.raises(RuntimeError, match="built for aarch64"):
        model(X)


@on_x86
@pytest.mark.skipif(not shutil.which("aarch64-linux-gnu-gcc"), reason="needs a cross compiler")
def test_a_model_for_another_architecture_is_saved(tmp_path):
    path = tmp_path / "model.so"
    tvmx.compile(dense(), ARM, cache=False).save(path)
    assert struct.unpack_from("<H", path.read_bytes(), 18) == (183,)  # ELF's code for AArch64
    with pytest.raises(ValueError, match="built for aarch64"):
        tvmx.load(path)


def test_a_model_that_has_run_saves_and_loads_quietly(tmp_path, capfd):
    model = tvmx.compile(dense(), cache=False)
    model(X)
    model.save(tmp_path / "model.so")
    tvmx.load(tmp_path / "model.so")
    assert not capfd.readouterr().err
