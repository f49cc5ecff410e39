"""Compiles a candidate to a file, by the same steps as a build. This runs in a worker."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tvm
from tvm import IRModule
from tvm.ir.transform import Sequential
from tvm.support import cc, tar
from tvm.target import Target

from tvmx.cpu.generate import Generated
from tvmx.cpu.schedule import schedule_kernel
from tvmx.cpu.vectors import element_type
from tvmx.pipeline import backend_for
from tvmx.records.candidate import Candidate, with_schedule
from tvmx.records.workload import Workload
from tvmx.target import describe_cpu
from tvmx.tuning.inputs import Inputs
from tvmx.tuning.processes import SetupError


@dataclass(frozen=True)
class Artifact:
    library: Path
    packed: dict[int, Path]  # the constants that it takes in a layout of its own, by position

    def delete(self) -> None:
        shutil.rmtree(self.library.parent)


def build_artifact(
    mod: IRModule, target: str, candidate: Candidate, inputs: Inputs, folder: Path, is_remote: bool
) -> Artifact:
    workload = Workload(mod, Target(target))
    generated = _scheduled(workload, candidate)
    module = tvm.tirx.build(generated.func, workload.target)
    folder.mkdir()
    # An RPC server links the code itself, so this machine needs no cross compiler.
    library = folder / f"kernel-{folder.name}.{'tar' if is_remote else 'so'}"
    if not is_remote and cc.get_cc() is None:
        raise SetupError("tuning needs a C compiler to link kernels, and none was found")
    module.export_library(str(library), fcompile=tar.tar if is_remote else None)

    packed = {position: folder / f"{position}.npy" for position in generated.repacked}
    for position, layout in generated.repacked.items():
        array = np.zeros(int(layout.param.ty.shape[0]), element_type(layout.param))
        layout.pack(inputs.array(position), array)
        np.save(packed[position], array)
    return Artifact(library, packed)


def _scheduled(workload: Workload, candidate: Candidate) -> Generated:
    target = workload.target
    func = with_schedule(workload.func, candidate.schedule(workload.mod), target)
    with target:
        if target.kind.name == "llvm":
            return schedule_kernel(func, describe_cpu(target), workload.constants)
        schedule = Sequential(list(backend_for(target).schedule))
        return Generated(schedule(IRModule({"main": func}))["main"], {})
