"""`tvmx explain`"""

import dataclasses
from typing import Any

from tvmx.cli.execute import Result
from tvmx.cli.job import Job
from tvmx.runtime.manifest import Manifest
from tvmx.runtime.saved import SavedModel


def main(job: Job) -> Result:
    # A saved model is only read, so this runs none of its code and takes one for any CPU.
    manifest = (SavedModel(job.source) if job.format == "saved" else job.compiled()).manifest
    kernels = sorted(manifest.kernels, key=lambda kernel: kernel.name)
    lines, data = interface(manifest)
    lines += [f"kernel  {kernel.name}: {kernel.origin} ({kernel.detail})" for kernel in kernels]
    return Result("\n".join(lines), {**data, "kernels": list(map(dataclasses.asdict, kernels))})


def interface(manifest: Manifest) -> tuple[list[str], dict[str, Any]]:
    """What a model takes, returns and needs, as lines and as data."""
    lines = [
        *(f"input   {spec}" for spec in manifest.inputs),
        *(f"output  {spec}" for spec in manifest.outputs),
        f"needs   {' '.join([manifest.architecture, *manifest.cpu_features])}",
    ]
    fields = dataclasses.asdict(manifest)
    return lines, {k: fields[k] for k in ("inputs", "outputs", "architecture", "cpu_features")}
