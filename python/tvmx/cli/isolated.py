"""Runs a function in a process of its own, where it has the cores to itself and may crash."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any, TypeVar

Returned = TypeVar("Returned")


def isolated(function: Callable[..., Returned], *args: Any) -> Returned:
    """Return what the function does, or raise what it raises. A crash is a ChildProcessError."""
    # A server that has imported tvmx and run nothing forks quickly, with no thread pool to lose.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([function.__module__])
    with ProcessPoolExecutor(1, context) as pool:
        try:
            return pool.submit(function, *args).result()
        except BrokenProcessPool as error:
            raise ChildProcessError("the process crashed") from error
