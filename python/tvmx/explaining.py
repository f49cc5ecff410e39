"""Says how each kernel of a build was scheduled."""

from tvm import IRModule, tirx

from tvmx.building import as_module
from tvmx.driver import run_phases
from tvmx.kernel.precision import Precision
from tvmx.kernel.report import KernelReport, read_report
from tvmx.pipeline import phases
from tvmx.records.database import DatabaseLike, using
from tvmx.target import TargetLike, resolve_target


def explain(
    mod: IRModule | tirx.PrimFunc,
    target: TargetLike = None,
    database: DatabaseLike = None,
    precision: Precision = "float32",
) -> list[KernelReport]:
    """Return a report for each kernel that `build` makes, sorted by name."""
    target = resolve_target(target)
    with using(database):
        scheduled = run_phases(as_module(mod), target, phases(target, precision), last="schedule")
    reports = [
        read_report(var.name_hint, func)
        for var, func in scheduled.functions_items()
        if isinstance(func, tirx.PrimFunc)
    ]
    return sorted(reports, key=lambda report: report.name)
