"""The record, kept on a kernel, of how it was scheduled."""

from dataclasses import dataclass
from typing import Literal

from tvm import tirx

Origin = Literal["template", "rule", "fallback", "user", "tuned", "library"]

_ATTR = "tvmx.report"
SCHEDULED = "tirx.is_scheduled"


@dataclass(frozen=True)
class KernelReport:
    name: str
    origin: Origin
    detail: str  # the template or rule with its choices, or why the kernel fell back
    records: int = 0  # tuning records that match the kernel

    def __str__(self) -> str:
        return f"{self.name}: {self.origin} ({self.detail})"


def with_report(func: tirx.PrimFunc, origin: Origin, detail: str) -> tirx.PrimFunc:
    """Mark a kernel as scheduled, and say how."""
    return func.with_attrs({_ATTR: [origin, detail], SCHEDULED: True})


def read_report(name: str, func: tirx.PrimFunc) -> KernelReport:
    origin, detail = func.attrs.get(_ATTR, ["fallback", "this target has no schedule rules"])
    return KernelReport(name, origin, str(detail))
