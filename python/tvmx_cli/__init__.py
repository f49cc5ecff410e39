"""The arguments of the `tvmx` command.

This is outside the package `tvmx`, whose import loads TVM, so that help and usage errors come at
once. Each command's work is the `main` of the module with its name in `tvmx.cli`.
"""

import importlib
import os
from pathlib import Path
from typing import Annotated, Any, Literal, NoReturn

import typer

app = typer.Typer(
    help="Compile, run and examine models. Exit status: 0 done, 1 results differ, 2 refused.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _file(text: str) -> Any:
    return typer.Argument(help=text, exists=True, dir_okay=False, show_default=False)


def _written(text: str, *flags: str) -> Any:
    return typer.Option(*flags, help=text, dir_okay=False, metavar="FILE", show_default=False)


Source = Annotated[Path, _file("An ONNX or .pt2 file.")]
AnyModel = Annotated[Path, _file("An ONNX or .pt2 file, or a compiled model.")]
Shape = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=1x3x224x224", help="Fix an input's shape. May be repeated."),
]
Inputs = Annotated[
    Path | None,
    typer.Option(
        "--inputs",
        "-i",
        exists=True,
        dir_okay=False,
        metavar="FILE",
        help="An .npz file of arrays by name, or an .npy file. Otherwise inputs are made up.",
    ),
]
Dynamic = Annotated[
    int, typer.Option(min=1, help="The size of each dynamic dimension but the batch, if made up.")
]
Threads = Annotated[int | None, typer.Option(min=1, help="The default is one for each core.")]
Target = Annotated[
    str, typer.Option(help="A CPU's name, such as x86-64-v3, or a TVM target's name or JSON.")
]
Precision = Annotated[
    Literal["float32", "bfloat16"], typer.Option(help="What matrix products may round operands to.")
]
Database = Annotated[
    Path | None,
    typer.Option(exists=True, metavar="FOLDER", help="Apply the records of `tvmx tune`."),
]
Cache = Annotated[bool, typer.Option(help="Reuse and keep compiled models.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Tolerance = Annotated[
    float | None,
    typer.Option(min=0, help="As a share of an output's largest value. [default: by its dtype]"),
]

DYNAMIC = 64


def _run(command: str, options: dict[str, Any]) -> NoReturn:
    # Otherwise importing TVM may compile an extension for torch, which the commands do not need.
    os.environ.setdefault("TVM_FFI_DISABLE_TORCH_C_DLPACK", "1")
    raise typer.Exit(importlib.import_module("tvmx.cli.execute").execute(command, options))


@app.command("compile")
def compile_(
    model: Source,
    output: Annotated[Path | None, _written("[default: ./MODEL.so]", "--output", "-o")] = None,
    target: Target = "llvm",
    compiler: Annotated[str | None, typer.Option(help="The C compiler that links it.")] = None,
    shape: Shape = None,
    threads: Threads = None,
    precision: Precision = "float32",
    database: Database = None,
    cache: Cache = True,
    json: Json = False,
) -> None:
    """Compile a model into one file."""
    _run("compile", locals())


@app.command()
def tune(
    model: Source,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            file_okay=False,
            metavar="FOLDER",
            help="Where to keep the records, and resume from. [default: ./MODEL.tuning]",
        ),
    ] = None,
    trials: Annotated[
        int | None, typer.Option(min=0, help="In all. [default: 256, or any with --seconds]")
    ] = None,
    seconds: Annotated[float | None, typer.Option(help="Stop after this long.")] = None,
    rpc: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT/KEY", help="Measure on the servers of an RPC tracker."),
    ] = None,
    target: Target = "llvm",
    shape: Shape = None,
    threads: Threads = None,
    precision: Precision = "float32",
    json: Json = False,
) -> None:
    """Search for faster kernels, to use with --database."""
    _run("tune", locals())


@app.command()
def run(
    model: AnyModel,
    inputs: Inputs = None,
    output: Annotated[Path | None, _written("Write the outputs as .npz.", "--output", "-o")] = None,
    shape: Shape = None,
    dynamic: Dynamic = DYNAMIC,
    threads: Threads = None,
    precision: Precision = "float32",
    database: Database = None,
    cache: Cache = True,
    json: Json = False,
) -> None:
    """Run a model once, and describe its outputs."""
    _run("run", locals())


@app.command()
def bench(
    model: Annotated[Path | None, _file("A model. The default is a small example.")] = None,
    against: Annotated[
        str | None,
        typer.Option(help="Some of onnxruntime,openvino,tvm, or none. [default: tvm]"),
    ] = None,
    seconds: Annotated[float, typer.Option(min=0, help="Of timed calls, for each engine.")] = 1.0,
    inputs: Inputs = None,
    shape: Shape = None,
    dynamic: Dynamic = DYNAMIC,
    threads: Threads = None,
    tolerance: Tolerance = None,
    precision: Precision = "float32",
    database: Database = None,
    cache: Cache = True,
    json: Json = False,
) -> None:
    """Time a model beside other engines, and compare results."""
    _run("bench", locals())


@app.command()
def profile(
    model: AnyModel,
    trace: Annotated[Path | None, _written("Write a Chrome trace.")] = None,
    roofline: Annotated[Path | None, _written("Draw a roofline, as SVG.")] = None,
    inputs: Inputs = None,
    shape: Shape = None,
    dynamic: Dynamic = DYNAMIC,
    threads: Threads = None,
    precision: Precision = "float32",
    database: Database = None,
    cache: Cache = True,
    json: Json = False,
) -> None:
    """Show the time and speed of each kernel."""
    _run("profile", locals())


@app.command()
def explain(
    model: AnyModel,
    target: Target = "llvm",
    shape: Shape = None,
    threads: Threads = None,
    precision: Precision = "float32",
    database: Database = None,
    cache: Cache = True,
    json: Json = False,
) -> None:
    """Show inputs, outputs and how each kernel is scheduled."""
    _run("explain", locals())


@app.command()
def check(
    model: Source,
    tolerance: Tolerance = None,
    inputs: Inputs = None,
    shape: Shape = None,
    dynamic: Dynamic = DYNAMIC,
    threads: Threads = None,
    precision: Precision = "float32",
    database: Database = None,
    cache: Cache = True,
    json: Json = False,
) -> None:
    """Compare with a reference, and find the op that differs."""
    _run("check", locals())


@app.command()
def reduce(
    model: Annotated[Path, _file("An ONNX file that tvmx fails on.")],
    output: Annotated[
        Path | None, _written("[default: ./MODEL_repro.py]", "--output", "-o")
    ] = None,
    tolerance: Tolerance = None,
    inputs: Inputs = None,
    shape: Shape = None,
    dynamic: Dynamic = DYNAMIC,
    threads: Threads = None,
    json: Json = False,
) -> None:
    """Shrink a failing model to a script for a bug report."""
    _run("reduce", locals())
