import errno
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from tvm import relax
from tvm.ir.transform import PassContext

import tvmx
from executing import floats, module_of, symbolic
from onnx_graphs import assert_close, dense, dense_result
from tvmx import cache, compiling
from tvmx.runtime import saved
from tvmx.runtime.files import PARTIAL_PREFIX

X = floats(2, 4)


@pytest.fixture
def builds(monkeypatch):
    """Grows by one for each model that is really compiled."""
    made, build = [], compiling._build
    monkeypatch.setattr(compiling, "_build", lambda *args: made.append(1) or build(*args))
    return made


def assert_compiles(source, scale=1, **options):
    assert_close(tvmx.compile(source, **options)(X)[0], dense_result(X, scale))


def test_a_file_goes_by_its_content(tmp_path, builds):
    for name, scale, count in [("a", 1, 1), ("b", 1, 1), ("a", 2, 2)]:
        onnx.save(dense(scale), tmp_path / name)
        os.utime(tmp_path / name, (0, 0))
        assert_compiles(tmp_path / name, scale)
        assert len(builds) == count


def test_external_data_is_part_of_the_content(tmp_path, builds):
    path = tmp_path / "model.onnx"
    onnx.save(dense(), path, save_as_external_data=True, location="data", size_threshold=0)
    assert_compiles(path)
    assert_compiles(path)
    assert len(builds) == 1
    (floats(4, 3) * 2).tofile(tmp_path / "data")
    assert_compiles(path, 2)


def test_a_module_goes_by_its_constants(builds):
    for number in (1, 1, 2):
        constant = relax.const(np.float32([0, 0, 0, number]))
        model = tvmx.compile(module_of(lambda x, c=constant: x + c, symbolic(4)))
        assert model([0, 0, 0, 0])[0][3] == number
    assert len(builds) == 2


def test_every_option_and_version_is_in_the_key(builds, monkeypatch):
    for options in ({}, {"shapes": {"x": [2, 4]}}, {"threads": 3}):
        assert_compiles(dense(), **options)
    assert_compiles(dense(), target={"kind": "llvm", "mcpu": "generic"})
    with PassContext(config={"tirx.disable_vectorize": True}):
        assert_compiles(dense())
    monkeypatch.setattr(cache, "_compiler_identity", lambda: ["another release"])
    assert_compiles(dense())
    assert len(builds) == 6


def test_a_cached_model_is_compiled_again_for_a_dump(tmp_path):
    assert_compiles(dense())
    with tvmx.dump_phases(tmp_path):
        assert_compiles(dense())
    assert (tmp_path / "7-lower.py").exists()


def test_it_can_be_turned_off(cache_folder):
    assert_compiles(dense(), cache=False)
    assert not list(cache_folder.iterdir())


def test_a_corrupt_entry_is_replaced(cache_folder, builds, caplog):
    assert_compiles(dense())
    (entry,) = cache_folder.iterdir()
    entry.unlink()
    entry.write_bytes(b"\x7fELF and no more")
    assert_compiles(dense())
    assert_compiles(dense())
    assert len(builds) == 2
    assert "not using the cached model" in caplog.text


def test_the_least_recently_used_entries_go_first(cache_folder, monkeypatch):
    monkeypatch.setenv("TVMX_CACHE_MB", "1")
    assert_compiles(dense())
    (used,) = cache_folder.iterdir()
    os.utime(used, (0, 0))
    assert_compiles(dense())
    older, old, notes = (cache_folder / n for n in (f"a{used.suffix}", f"b{used.suffix}", "notes"))
    killed, writing = (cache_folder / f"{PARTIAL_PREFIX}{n}" for n in "ab")
    killed.mkdir()
    writing.mkdir()
    for age, path in enumerate((notes, older, old), start=1):
        path.write_bytes(bytes(600_000))
        os.utime(path, (age, age))
    os.utime(killed, (0, 0))
    assert_compiles(dense(2), 2)
    assert all(path.exists() for path in (used, old, notes, writing))
    assert not any(path.exists() for path in (older, killed))


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_full_or_read_only_disk_only_warns(cache_folder, monkeypatch, caplog, code):
    def fail(_module, output, _compiler):
        output.write_bytes(b"half")
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(saved, "link", fail)
    assert_compiles(dense())
    assert os.strerror(code) in caplog.text
    assert not list(cache_folder.iterdir())


def test_a_folder_that_anyone_can_write_is_not_trusted(cache_folder, builds, caplog):
    assert_compiles(dense())
    cache_folder.chmod(0o777)
    assert_compiles(dense())
    assert len(builds) == 2
    assert "other users can write" in caplog.text


def test_writers_of_one_entry_do_not_disturb_each_other(caplog):
    model = tvmx.compile(dense(), cache=False)

    def write_and_read(_):
        cache.Cache().put("key", model._code, model.manifest)
        return cache.Cache().get("key").manifest

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(write_and_read, range(6))) == [model.manifest] * 6
    assert not caplog.text
