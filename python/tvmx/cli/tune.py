"""`tvmx tune`"""

import dataclasses
import shlex
from pathlib import Path

from tvmx.cli.execute import Result
from tvmx.cli.job import Job
from tvmx.compiling import target_for
from tvmx.tuning.summary import format_table
from tvmx.tuning.tuner import Settings, search


def main(
    job: Job, output: Path | None, trials: int | None, seconds: float | None, rpc: str | None
) -> Result:
    output = output or Path(job.source.with_suffix(".tuning").name)
    target = target_for(job.tvm_target, job.threads)
    kernels = search(
        job.source, target, job.shapes, job.precision, Settings(output, trials, seconds, rpc)
    )
    lines = [format_table(kernels), f"use with --database {shlex.quote(str(output))}"]
    if any("symbolic" in kernel.outcome for kernel in kernels):
        lines.append(
            "to tune the kernels with symbolic shapes, fix the inputs' shapes with --shape"
        )
    data = {"database": str(output), "kernels": list(map(dataclasses.asdict, kernels))}
    return Result("\n".join(lines), data)
