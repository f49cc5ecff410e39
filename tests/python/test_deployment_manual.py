"""Runs the examples in the pages on the API, the commands, deployment, migrating and tuning."""

import importlib
import importlib.util
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

import tvmx
from onnx_graphs import dense, dense_result
from tvmx_cli import app

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(dense(), "model.onnx")
    return tmp_path


def blocks(text, language):
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", text, re.S | re.M))


def assert_prints_what_it_shows(text, capsys):
    Path("example.py").write_text(blocks(text, "python"))
    runpy.run_path("example.py")
    assert capsys.readouterr().out == blocks(text, "text")


@pytest.mark.parametrize("page", ["api.md", "deployment.md", "migrating.md", "tuning.md"])
def test_python_examples(page, capsys):
    assert_prints_what_it_shows((DOCS / page).read_text().partition("## PyTorch")[0], capsys)


def test_the_pytorch_example(capsys):
    torch = pytest.importorskip("torch", reason="needs the extra [torch]")
    if "tvmx" not in torch.compiler.list_backends():  # only an installed tvmx has its entry point
        backend = importlib.import_module("tvmx.torch_backend").backend
        torch._dynamo.register_backend(backend, "tvmx")
    assert_prints_what_it_shows((DOCS / "api.md").read_text().partition("## PyTorch")[2], capsys)


def test_the_commands(folder):
    for line in blocks((DOCS / "cli.md").read_text(), "sh").splitlines():
        result = CliRunner().invoke(app, shlex.split(line)[1:], catch_exceptions=False)
        assert result.exit_code == 0, result.output
    assert np.load("outputs.npz")["y"].shape == (1, 3)


def test_the_cpp_example(folder):
    text = (DOCS / "deployment.md").read_text()
    tvmx.compile("model.onnx").save("model.so")
    (folder / "run.cc").write_text(blocks(text, "cpp"))
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    printed = subprocess.check_output(["bash", "-ec", blocks(text, "sh")], env=env)
    assert float(printed) == pytest.approx(dense_result(np.ones(4))[0], rel=1e-4)
