"""`tvmx compile`"""

import logging
from pathlib import Path

from tvmx.cli.execute import Result
from tvmx.cli.explain import interface
from tvmx.cli.job import Job, check_output

_log = logging.getLogger(__name__)


def main(job: Job, output: Path | None, compiler: str | None) -> Result:
    output = output or Path(job.source.with_suffix(".so").name)
    check_output(output, job)
    if job.format == "saved":
        raise ValueError(f"{job.model} is compiled already")
    model = job.compiled()
    _log.info("writing %s", output)
    model.save(output, compiler)
    lines, data = interface(model.manifest)
    size = output.stat().st_size
    lines.append(f"wrote   {output} ({size / 1e6:.1f} MB)")
    return Result("\n".join(lines), {"file": str(output), "bytes": size, **data})
