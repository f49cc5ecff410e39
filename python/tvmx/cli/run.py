"""`tvmx run`"""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tvmx.cli.arrays import write_arrays
from tvmx.cli.execute import Result
from tvmx.cli.job import Job, check_output
from tvmx.errors import describe_error
from tvmx.runtime.files import replacing
from tvmx.runtime.signature import TensorSpec


def main(job: Job, output: Path | None) -> Result:
    if output:
        check_output(output, job)
    model = job.compiled()
    inputs = job.arrays(model.inputs)
    with running():
        results = {spec.name: x for spec, x in zip(model.outputs, model(**inputs), strict=True)}
    lines, rows = [] if job.inputs else ["The inputs are made up."], []
    for name, array in results.items():
        values = array.astype("float64") if array.size else np.array(np.nan)
        with np.errstate(invalid="ignore"):
            summary = {"min": values.min(), "mean": values.mean(), "max": values.max()}
        figures = "  ".join(f"{key} {value:.6g}" for key, value in summary.items())
        lines.append(f"{TensorSpec(name, array.shape, array.dtype.name)}  {figures}")
        rows.append({"name": name, "shape": array.shape, "dtype": array.dtype.name, **summary})
    if output:
        with replacing(output) as partial:
            write_arrays(partial, results)
    return Result("\n".join(lines), {"outputs": rows})


@contextlib.contextmanager
def running() -> Iterator[None]:
    """Take a failed check inside the model, such as that of an index, for the inputs' fault."""
    try:
        yield
    except (RuntimeError, IndexError, ArithmeticError) as error:
        raise ValueError(f"the model failed on these inputs: {describe_error(error)}") from error
