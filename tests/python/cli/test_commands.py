import json
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

from executing import floats
from onnx_graphs import assert_close, dense, dense_result, model_of
from tvmx.cli.check import first_difference
from tvmx.frontend.onnx import converters
from tvmx_cli import app

CHAIN = "(float[2, 3, 3] x) => (float[] y) {{ a = Relu(x) b = Abs(a) c = {}(b) y = Neg(c) }}"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(dense(), "dense.onnx")
    return tmp_path


def tvmx(command, status=0):
    result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return json.loads(result.stdout) if "--json" in command else result


def python(*args):
    return subprocess.run([sys.executable, *args], capture_output=True, text=True, check=False)


def test_help_does_not_load_tvm():
    done = python("-X", "importtime", "-c", "from tvmx_cli import app; app(['--help'])")
    assert "compile" in done.stdout
    assert not {"tvm", "numpy"} & set(done.stderr.split())


def test_a_compiled_file_runs_on_given_inputs():
    assert tvmx("compile dense.onnx --json")["file"] == "dense.so"
    x = floats(5, 4)
    np.savez("named.npz", x=x)
    np.save("one.npy", x)
    np.savez("unnamed.npz", x)
    for inputs in ("named.npz", "one.npy", "unnamed.npz"):
        (summary,) = tvmx(f"run dense.so -i {inputs} -o out.npz --json")["outputs"]
        assert summary["max"] == pytest.approx(dense_result(x).max())
        assert_close(np.load("out.npz")["y"], dense_result(x))
    assert tvmx("run dense.so --shape x=7x4 --json")["outputs"][0]["shape"] == [7, 3]
    assert "template" in [kernel["origin"] for kernel in tvmx("explain dense.so --json")["kernels"]]
    assert [row["engine"] for row in tvmx("bench dense.so --seconds 0 --json")["engines"]] == [
        "tvmx"
    ]


def test_a_reference_gets_big_endian_inputs_as_numbers():
    np.save("x.npy", floats(5, 4).astype(">f4"))
    assert tvmx("check dense.onnx -i x.npy --json")["agrees"]


def test_bfloat16_outputs_serve_as_inputs():
    onnx.save(model_of("(bfloat16[3] x) => (bfloat16[3] y) { y = Neg(x) }"), "negate.onnx")
    (first,) = tvmx("run negate.onnx -o y.npz --json")["outputs"]
    np.save("y.npy", np.load("y.npz")["y"])
    (second,) = tvmx("run negate.onnx -i y.npy --json")["outputs"]
    assert second["max"] == -first["min"] != 0


def test_made_up_inputs_fit_together_and_json_stays_valid():
    text = """(float[b, past] old, float[b, "past + 1"] new, int64[b] ids)
        => (float[] y, float[] z) { y = Log(old)  z = Gather<axis=1>(new, ids) }"""
    onnx.save(model_of(text), "model.onnx")
    y, z = tvmx("run model.onnx --dynamic 9 --json")["outputs"]
    assert (y["shape"], y["mean"], z["shape"]) == ([1, 9], None, [1, 1])


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run missing.onnx", "does not exist"),
        ("run notes.txt", "is not an ONNX model"),
        ("run dense.onnx --shape x=axb", "NAME=1x3x224x224"),
        ("run dense.onnx --shape z=1x4", "the model's inputs are ['x']"),
        ("run dense.onnx -i notes.txt", "is not an .npy or .npz file"),
        ("run dense.onnx -i wrong.npz", "unknown input 'z'"),
        ("run dense.onnx -i notes.zip", "is not an .npy or .npz file"),
        ("compile dense.onnx -o dense.onnx", "would overwrite"),
        ("compile dense.onnx -o nowhere/model.so", "does not exist"),
        ("compile dense.onnx --target z80", "not a known CPU or target"),
        ("bench dense.onnx --against abacus", "--against takes"),
        ("profile dense.onnx --roofline a.png", "a.svg"),
        ("reduce dense.onnx", "nothing to reduce"),
    ],
)
def test_a_mistake_gets_a_message_and_status_2(folder, command, message):
    (folder / "notes.txt").write_text("These are notes.")
    shutil.make_archive("notes", "zip", base_dir="notes.txt")
    np.savez("wrong.npz", z=floats(1, 4))
    assert message in tvmx(command, status=2).stderr


def test_bench_compares_engines():
    rows = tvmx("bench dense.onnx --against onnxruntime,tvm --seconds 0.01 --json")["engines"]
    assert [(row["engine"], row.get("agrees")) for row in rows] == [
        ("tvmx", None),
        ("onnxruntime", True),
        ("tvm", True),
    ]


def test_profile_writes_a_trace_and_a_roofline(folder):
    result = tvmx("profile dense.onnx --shape x=8x4 --trace t.json --roofline r.svg --json")
    (kernel,) = result["kernels"]
    assert json.loads((folder / "t.json").read_text())["traceEvents"][0]["name"] == kernel["name"]
    titles = ElementTree.parse("r.svg").findall(".//{*}circle/{*}title")
    assert [title.text.split(":")[0] for title in titles] == [kernel["name"]]


def test_check_names_the_first_op_that_differs(monkeypatch):
    onnx.save(model_of(CHAIN.format("Sqrt")), "model.onnx")
    assert tvmx("check model.onnx --json")["agrees"]
    monkeypatch.setitem(converters.CONVERTERS, "Sqrt", lambda node: [node.input(0)])
    result = tvmx("check model.onnx --no-cache --json", status=1)
    assert result["first_difference"] == "the Sqrt node that makes 'c'"


def test_check_finds_a_fault_that_only_fusion_shows():
    class Fused:
        def steps(self):
            return [(f"op {name}", [name]) for name in "abcde"]

        def values(self):
            return dict.fromkeys("abcde", np.float32([0]))

        def compute(self, names):
            return [np.float32([len(names) == 1 and name >= "d"]) for name in names]

    assert first_difference(Fused(), None) == "op d"


def test_check_takes_an_exported_program():
    torch = pytest.importorskip("torch", reason="needs the extra [torch]")
    model = torch.nn.Sequential(torch.nn.ReLU(), torch.nn.Tanh(), torch.nn.ReLU())
    torch.export.save(torch.export.export(model, (torch.ones(999),)), "model.pt2")
    assert tvmx("check model.pt2 --json")["agrees"]
    assert "tanh" in tvmx("check model.pt2 --tolerance 0 --json", status=1)["first_difference"]


@pytest.mark.parametrize(
    ("op", "options", "message"),
    [("Det", "", "unsupported ops: Det"), ("Tanh", "--tolerance 0", "Not equal to tolerance")],
)
def test_reduce_writes_a_script_that_fails_the_same_way(op, options, message):
    onnx.save(model_of(CHAIN.format(op).replace("[2,", "[200,")), "model.onnx")
    assert tvmx(f"reduce model.onnx {options} --json")["ops"] == [op]
    assert message in python("model_repro.py").stderr


def test_check_reports_the_error_of_bfloat16():
    exact, rounded = (
        tvmx(f"check dense.onnx --shape x=1x4 --precision {precision} --json")["outputs"][0]
        for precision in ("float32", "bfloat16")
    )
    assert exact["error"] < 1e-6 < rounded["error"] < rounded["tolerance"]
    strict = tvmx("check dense.onnx --shape x=1x4 --precision bfloat16 --tolerance 1e-6", status=1)
    assert "in bfloat16 DIFFERS" in strict.stdout
