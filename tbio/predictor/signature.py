"""The predictor of a signature, for any kind of outcome."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tbio.data.expression import Floats
from tbio.predictor.base import Predictor
from tbio.predictor.formula import Formula, LinearScorer
from tbio.predictor.inputs import SignatureInputs

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True, repr=False, kw_only=True)
class SignaturePredictor(Predictor, SignatureInputs):
    """A model on a few features, which it prepares from raw values."""

    input_kind = "expression"

    # The class, or the level of the outcome, with each feature's highest training mean.
    highest_in: list[str | None]

    def compute_scores(self, values: Floats, device: "torch.device | str" = "cpu") -> Floats:
        """Return the uncalibrated scores for the values of `encode_samples`."""
        return self.apply_model(values[:, : len(self.features)], device)

    @property
    def formula(self) -> Formula | None:
        """The calibrated equations; None unless the model is linear."""
        if not isinstance(self.model, LinearScorer):
            return None
        slope, offsets = self.calibration.slope, np.array(self.calibration.offsets)
        return self._build_formula(
            slope * self.model.coefficients, slope * self.model.intercepts + offsets
        )

    def get_formula_columns(self) -> dict[str, Floats]:
        """Return the coefficients and any reference counts, by their heading in a table."""
        if (formula := self.formula) is None:
            return {}
        columns = dict(zip(self._coefficient_headings, formula.coefficients, strict=True))
        if self.reference_counts.size:
            columns["reference_count"] = self.reference_counts[: len(self.features)]
        return columns

    @property
    def _coefficient_headings(self) -> list[str]:
        return ["coefficient"]

    @abstractmethod
    def _build_formula(self, coefficients: Floats, intercepts: Floats) -> Formula:
        """Return the formula for the calibrated parameters of each model output."""
