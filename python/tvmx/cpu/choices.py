"""The choices that templates make, which a tuning record may overrule."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TypeVar

Option = TypeVar("Option")


class Choices:
    """Every option of every choice gives right values, so any set of decisions is safe."""

    def __init__(self, decisions: Mapping[str, str] | None = None) -> None:
        self.met: dict[str, list[str]] = {}  # the options' labels by choice, the one taken first
        self._decisions = decisions or {}
        self._counts: Counter[str] = Counter()

    def pick(self, name: str, options: Iterable[Option]) -> Option:
        """Take the option that was decided on, or else the first. Its label is its `str`."""
        self._counts[name] += 1
        if self._counts[name] > 1:
            name = f"{name} {self._counts[name]}"
        labelled = {str(option): option for option in options}
        decided = self._decisions.get(name)
        taken = decided if decided in labelled else next(iter(labelled))
        self.met[name] = [taken, *(label for label in labelled if label != taken)]
        return labelled[taken]

    def pick_count(self, name: str, default: int, most: int) -> int:
        """Take a count from 1 to `most`, among those near the default."""
        near = (default * 2, default // 2, default * 4, default // 4, 1)
        return self.pick(name, [default, *(min(max(count, 1), max(most, 1)) for count in near)])
