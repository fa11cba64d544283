"""What a study predicts: classes, a continuous value or censored survival.

An outcome supplies everything that depends on its type, so that shared code does not branch on it.
"""

from tbio.data.outcome.base import Outcome
from tbio.data.outcome.classes import ClassOutcome
from tbio.data.outcome.continuous import ContinuousOutcome
from tbio.data.outcome.survival import SurvivalOutcome

__all__ = ["ClassOutcome", "ContinuousOutcome", "Outcome", "SurvivalOutcome"]
