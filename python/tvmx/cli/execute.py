"""Runs a command: shows its progress, and prints its result or its error."""

import contextlib
import importlib
import json
import logging
import sys
from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any

from rich.progress import SpinnerColumn

from tvmx.cli.job import Job
from tvmx.errors import CompileError, describe_error
from tvmx.terminal import showing_status

DIFFERS, REFUSED = 1, 2

# What a model, an input or the machine can cause. Anything else is a bug, and gets its traceback.
_EXPECTED = (CompileError, ValueError, OSError, ModuleNotFoundError)


@dataclass(frozen=True)
class Result:
    text: str
    data: dict[str, Any]
    status: int = 0


def execute(command: str, options: dict[str, Any]) -> int:
    """Return the exit status. `options` holds the command's arguments by name."""
    as_json = options.pop("json")
    try:
        with _showing_progress():
            shared = options.keys() & {field.name for field in fields(Job)}
            job = Job(**{key: options.pop(key) for key in shared})
            result = importlib.import_module(f"tvmx.cli.{command}").main(job, **options)
    except _EXPECTED as error:
        print(f"error: {describe_error(error)}", file=sys.stderr)
        if as_json:
            print(json.dumps({"error": describe_error(error)}))
        return REFUSED
    if as_json:
        # JSON has no NaN or infinity.
        finite = json.loads(json.dumps(result.data), parse_constant=lambda _: None)
        print(json.dumps(finite, indent=2))
    else:
        print(result.text)
    return result.status


@contextlib.contextmanager
def _showing_progress() -> Iterator[None]:
    """On a terminal, keep tvmx's latest log line on show. Warnings are printed anywhere."""

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.levelno > logging.INFO:
                print(f"warning: {record.getMessage()}", file=sys.stderr)
            else:
                show(description=record.getMessage())

    logger, handler = logging.getLogger("tvmx"), Handler()
    with contextlib.ExitStack() as stack:
        show = stack.enter_context(showing_status(SpinnerColumn()))
        stack.callback(logger.setLevel, logger.level)
        stack.callback(logger.removeHandler, handler)
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
        yield
