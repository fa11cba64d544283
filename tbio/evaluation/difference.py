"""A method's paired difference from a baseline, and the rule that decides whether it beats it."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class PairedDifference:
    """One metric of a method and of a baseline on the same samples and folds.

    ``low`` and ``high`` bound the 95% interval of ``value - baseline_value``. ``counts`` describes
    the units that were compared, such as ``positives`` or ``cohorts_ahead``.
    """

    value: float
    baseline_value: float
    low: float
    high: float
    counts: Mapping[str, int] = field(default_factory=dict)

    @property
    def difference(self) -> float:
        return self.value - self.baseline_value

    @property
    def beats_baseline(self) -> bool:
        """Whether the whole interval is above 0. Every verdict uses this rule."""
        return self.low > 0
