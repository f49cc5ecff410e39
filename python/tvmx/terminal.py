"""A line of progress on a terminal's standard error."""

import contextlib
import functools
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import Progress, ProgressColumn, TextColumn, TimeElapsedColumn

# Lines that share a console can be shown one under another.
_console = Console(stderr=True)


@contextlib.contextmanager
def showing_status(first: ProgressColumn, enabled: bool = True) -> Iterator[Callable[..., None]]:
    """Yield a function that takes the line's `description`, and a bar's `completed` and `total`."""
    columns = first, TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    progress = Progress(*columns, console=_console, transient=True, refresh_per_second=2)
    with progress if enabled and _console.is_terminal else contextlib.nullcontext():
        yield functools.partial(progress.update, progress.add_task("starting", total=None))
