"""What all predictors share: a calibrated model, and a table with a status for each row."""

import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tbio.data.calibration import Calibration
from tbio.data.expression import Floats
from tbio.errors import format_preview
from tbio.predictor.drift import OK
from tbio.predictor.formula import LinearScorer

if TYPE_CHECKING:
    import torch

    from tbio.models.base import Model

SIMULATION_WARNING = (
    "This model was trained on simulated data, so its predictions say nothing about real samples."
)


@dataclass(frozen=True, repr=False, kw_only=True)
class Predictor(ABC):
    """A fitted, calibrated model. A subclass prepares its inputs and tabulates its outputs."""

    input_kind: ClassVar[str]
    outcome_kind: ClassVar[str]

    model: "Model | LinearScorer"
    calibration: Calibration
    simulated: bool = False

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {type(self.model).__name__} for {self.target}>"

    @property
    @abstractmethod
    def target(self) -> str:
        """A noun phrase for what is predicted."""

    def predict_table(self, *inputs: Any, **options: Any) -> pd.DataFrame:
        """Predict each sample or sequence, and report whether the model applies to it.

        Parameters
        ----------
        X : DataFrame or array of shape (samples, features), or sequences
            Columns are matched by name. A batch outside the training distribution raises
            `InputError`.
        groups, tissues : array-like, default=None
            Each sample's patient and tissue, for a model that combined tissues.
        rescale : bool, default=False
            Give each feature of an expression matrix its training mean and standard deviation.
            Samples then get a ranking ``score`` only, unless ``prevalence`` is given.
        prevalence : float or dict, default=None
            For classes: the positive class's fraction in the population of ``X``, or each class's.
        times : sequence of float, default=()
            For survival: the times, in the units of training, at which to estimate it.

        Returns
        -------
        pandas.DataFrame
            For classes, ``label`` and ``probability`` (for each class if more than two). For
            survival, ``risk_score``, ``risk_group`` and ``survival_<time>``. For a continuous
            outcome, ``prediction``. All are missing unless the last column, ``status``, is ``ok``.

        Examples
        --------
        >>> import tbio
        >>> X, y = tbio.load_golub()
        >>> predictor = tbio.find_signature(X, y, max_features=5, random_draws=1).predictor
        >>> predictor.predict_table(X.head(2), prevalence=0.1).status.tolist()
        ['ok', 'ok']
        """
        return self._compute_predictions(*inputs, **options)[0]

    def predict(self, *inputs: Any, **options: Any) -> NDArray[Any]:
        """Return the first column of `predict_table`, for the same arguments."""
        return self._compute_predictions(*inputs, **options)[0].iloc[:, 0].to_numpy()

    @abstractmethod
    def _compute_predictions(self, *inputs: Any, **options: Any) -> tuple[pd.DataFrame, Floats]:
        """Return the result of `predict_table`, and the calibrated outputs."""

    def apply_model(self, x: Floats, device: "torch.device | str" = "cpu") -> Floats:
        """Return the uncalibrated scores ``[rows, outputs]`` for ``x[rows, model features]``."""
        if isinstance(self.model, LinearScorer):
            return LinearScorer.compute_scores(self.model, x)
        import torch

        return self.model.compute_scores(torch.tensor(x, device=device)).cpu().numpy()

    def _add_statuses(
        self, table: pd.DataFrame, ids: pd.Index, statuses: NDArray[np.object_]
    ) -> pd.DataFrame:
        """Return ``table`` with its ids and statuses, and warn of rows without a prediction."""
        if self.simulated:
            warnings.warn(SIMULATION_WARNING, stacklevel=4)
        for status in sorted(set(statuses) - {OK}):
            message = f"No prediction for {format_preview(ids[statuses == status])}"
            warnings.warn(f"{message}: status {status}.", stacklevel=4)
        return table.assign(status=statuses.astype(str)).set_axis(ids.rename("id"))
