"""The output side of a predictor of classes: prevalence, labels and probabilities."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tbio.data.calibration import Calibration
from tbio.data.expression import Floats
from tbio.data.names import match_names
from tbio.errors import InputError, format_preview
from tbio.predictor.base import Predictor
from tbio.predictor.drift import OK

type Prevalence = float | Mapping[Any, float] | None

_SUM_TOLERANCE = 0.02


@dataclass(frozen=True, repr=False, kw_only=True)
class ClassPredictor(Predictor):
    """A calibrated classifier. A subclass converts its kind of input to class scores."""

    outcome_kind = "classes"

    classes: NDArray[Any]  # of two, the second is the positive one

    @property
    def target(self) -> str:
        return " or ".join(map(str, self.classes[::-1]))

    def predict(self, *inputs: Any, **options: Any) -> NDArray[Any]:
        """Return the labels of `predict_table`, for the same arguments; None where it has none."""
        labels = self._compute_predictions(*inputs, **options)[0]["label"]
        return labels.to_numpy(dtype=object if labels.hasnans else self.classes.dtype)

    def predict_proba(self, *inputs: Any, **options: Any) -> Floats:
        """Return the probabilities of `predict_table`, with a column for each of ``classes``."""
        return self._compute_predictions(*inputs, **options)[1]

    def _adjust_calibration(self, fractions: Floats | None) -> Calibration:
        if fractions is None:
            return self.calibration
        if self.calibration.prevalence is None:
            raise InputError(
                "`prevalence` needs the class frequencies of the model's calibration, which models "
                "of format 1 do not store. Train the model again."
            )
        return self.calibration.adjust_prevalence(tuple(fractions.tolist()))

    def _tabulate_scores(
        self, ids: pd.Index, scores: Floats, statuses: NDArray[np.object_], calibration: Calibration
    ) -> tuple[pd.DataFrame, Floats]:
        """Return the table and the probabilities, both missing where the status is not ``ok``."""
        is_ok, probabilities = statuses == OK, calibration(scores)
        class_indices = calibration.predict(probabilities)
        probabilities[~is_ok] = np.nan
        table = build_prediction_table(probabilities, self.classes, class_indices)
        if not is_ok.all():
            table["label"] = table["label"].astype(object).where(is_ok, None)
        return self._add_statuses(table, ids, statuses), probabilities


def resolve_prevalence(prevalence: Prevalence, classes: NDArray[Any]) -> Floats | None:
    """Return each class's fraction, from the positive class's or from a mapping of all classes."""
    if prevalence is None:
        return None
    if isinstance(prevalence, Mapping):
        indices = match_names(classes, list(prevalence))
        if len(prevalence) == len(classes) and min(indices) >= 0:
            fractions = np.array(list(prevalence.values()), dtype=float)[indices]
            if (fractions > 0).all() and abs(fractions.sum() - 1) <= _SUM_TOLERANCE:
                return np.asarray(fractions / fractions.sum())
    elif len(classes) == 2:
        if not 0 < prevalence < 1:
            raise InputError(f"`prevalence={prevalence}` must lie between 0 and 1, exclusive.")
        return np.array([1 - prevalence, prevalence])
    raise InputError(
        f"`prevalence={prevalence}` must give each of the classes {format_preview(classes, 20)} a "
        "positive fraction, with a sum of 1: CLASS:FRACTION,... or, in Python, a dict."
    )


def build_prediction_table(
    probabilities: Floats, classes: NDArray[Any], class_indices: NDArray[np.intp] | None = None
) -> pd.DataFrame:
    """Tabulate the ``label`` and the ``probability`` of the positive class or of each class.

    ``class_indices`` gives the predicted class of each row; the default is the most probable one.
    """
    if class_indices is None:
        class_indices = probabilities.argmax(1)
    table = pd.DataFrame({"label": classes[class_indices]})
    if len(classes) == 2:
        return table.assign(probability=probabilities[:, 1])
    return table.assign(
        **{f"probability_{name}": probabilities[:, index] for index, name in enumerate(classes)}
    )


def convert_to_scores(table: pd.DataFrame) -> pd.DataFrame:
    """Remove the labels, and move the probabilities, which only rank rows, to ``score`` columns."""
    probabilities = table.filter(regex="^probability")
    scores = probabilities.rename(columns=lambda name: name.replace("probability", "score", 1))
    table = table.assign(label=None, **dict.fromkeys(probabilities.columns, np.nan))
    split = 1 + probabilities.shape[1]
    return pd.concat([table.iloc[:, :split], scores, table.iloc[:, split:]], axis=1)
