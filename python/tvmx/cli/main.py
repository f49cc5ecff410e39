"""The commands and their arguments."""

from pathlib import Path
from typing import Annotated

import typer

from tvmx.cli.bench import compare_with_stock
from tvmx.cli.example import example_network
from tvmx.errors import CompileError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def main() -> None:
    """Compile and run models with tvmx."""


@app.command()
def bench(
    model: Annotated[
        Path | None,
        typer.Argument(
            help="An ONNX file. The default is a small example.", exists=True, dir_okay=False
        ),
    ] = None,
    dynamic: Annotated[
        int, typer.Option(help="The size of each dynamic dimension but the batch's.", min=1)
    ] = 64,
) -> None:
    """Compile a model, check it against stock TVM and print both times.

    Exits with 1 if the results differ, and with 2 if the model cannot be compiled.
    """
    try:
        agree = compare_with_stock(model or example_network(), dynamic, typer.echo)
    except (CompileError, ValueError, OSError, ModuleNotFoundError, NotImplementedError) as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(2) from error
    raise typer.Exit(0 if agree else 1)
