"""The record, kept on a kernel, of how it was scheduled."""

from dataclasses import dataclass
from typing import Literal

from tvm import tirx

Origin = Literal["template", "rule", "fallback", "user", "tuned", "library"]

_ATTR = "tvmx.report"
_RECORDS = "tvmx.records"
_REMARKS = "tvmx.remarks"
SCHEDULED = "tirx.is_scheduled"
DECISIONS = "tvmx.decisions"  # the options that a tuning record asks of the kernel's template


@dataclass(frozen=True)
class KernelReport:
    name: str
    origin: Origin
    detail: str  # the template or rule with its choices, or why the kernel fell back
    records: int = 0  # tuning records that match the kernel

    def __str__(self) -> str:
        return f"{self.name}: {self.origin} ({self.full_detail})"

    @property
    def full_detail(self) -> str:
        return f"{self.detail}; records: {self.records}" if self.records else self.detail


def with_report(func: tirx.PrimFunc, origin: Origin, detail: str) -> tirx.PrimFunc:
    """Mark a kernel as scheduled, and say how."""
    return func.with_attrs({_ATTR: [origin, detail], SCHEDULED: True})


def has_report(func: tirx.PrimFunc) -> bool:
    return _ATTR in func.attrs


def with_records(func: tirx.PrimFunc, count: int) -> tirx.PrimFunc:
    return func.with_attr(_RECORDS, count)


def with_remark(func: tirx.PrimFunc, remark: str) -> tirx.PrimFunc:
    """Add to the detail of a kernel's report, before or after it is scheduled."""
    return func.with_attr(_REMARKS, [*func.attrs.get(_REMARKS, ()), remark])


def read_report(name: str, func: tirx.PrimFunc) -> KernelReport:
    origin, detail = func.attrs.get(_ATTR, ["fallback", "this target has no schedule rules"])
    detail = "; ".join([detail, *func.attrs.get(_REMARKS, ())])
    return KernelReport(name, origin, detail, int(func.attrs.get(_RECORDS, 0)))
