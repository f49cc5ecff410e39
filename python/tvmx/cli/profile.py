"""`tvmx profile`"""

import dataclasses
import json
import logging
from pathlib import Path

from tvmx.cli.execute import Result
from tvmx.cli.job import Job, check_output
from tvmx.cli.roofline import draw_roofline, measure_roofs
from tvmx.cli.run import running

_log = logging.getLogger(__name__)


def main(job: Job, trace: Path | None, roofline: Path | None) -> Result:
    for path in filter(None, (trace, roofline)):
        check_output(path, job)
    if roofline and roofline.suffix.lower() != ".svg":
        raise ValueError(f"--roofline draws SVG, so name the file {roofline.with_suffix('.svg')}")
    model = job.compiled()
    inputs = job.arrays(model.inputs)
    _log.info("profiling")
    with running():
        profile = model.profile(**inputs)
    if trace:
        trace.write_text(json.dumps(profile.chrome_trace()))
    if roofline:
        if not any(kernel.flops for kernel in profile.kernels):
            raise ValueError("a roofline needs arithmetic on fixed shapes: fix them with --shape")
        _log.info("measuring this machine's limits")
        roofline.write_text(draw_roofline(profile, *measure_roofs(job.threads)), encoding="utf-8")
    rows = [
        {**dataclasses.asdict(k), "gflops": k.gflops, "gbytes_per_second": k.gbytes_per_second}
        for k in profile.kernels
    ]
    return Result(str(profile), {"seconds": profile.seconds, "kernels": rows})
