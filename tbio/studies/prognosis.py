"""Log-rank tests of median splits."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from tbio.data.classes import is_reference_class
from tbio.data.dataset import as_tensor
from tbio.errors import DataError
from tbio.kernels.statistics.survival import (
    compute_concordance,
    compute_log_rank,
    compute_median_times,
    fit_kaplan_meier,
)

MEDIAN_GROUPS = ("low", "high")


@dataclass(frozen=True)
class Prognosis:
    """Log-rank ``tests``, a row for each ``feature``, and their groups' Kaplan-Meier ``curves``."""

    tests: pd.DataFrame
    curves: pd.DataFrame
    time_name: str


@dataclass(frozen=True)
class FollowUp:
    """The patients whose survival is known, and the rows of a study that stand for each."""

    time: Tensor
    event: Tensor
    rows: NDArray[np.intp]
    patient_of_row: NDArray[np.intp]

    @classmethod
    def from_survival(
        cls,
        by_patient: pd.DataFrame,
        patients: NDArray[Any],
        y: NDArray[np.intp],
        device: torch.device,
        classes: Sequence[object] | NDArray[Any] = (),
        is_positive_known: bool = True,
    ) -> "FollowUp":
        """From `ParsedSurvival.group_by_patient`, and each row's patient and class.

        Where patients have rows of several classes, as with tumour and normal tissue, only those
        of the positive class count; of more than two ``classes``, those that are not a reference.
        """
        position = by_patient.index.get_indexer(pd.Index(patients))
        paired = (pd.Series(y).groupby(patients).nunique() > 1).any()
        if paired and not is_positive_known:
            raise DataError(
                "Patients have samples of both classes, and survival is computed on the positive "
                "class, which the class names do not decide. Set `positive_label`."
            )
        is_case = y == y.max()
        if len(classes) > 2:
            is_case = ~np.array([is_reference_class(name) for name in classes])[y]
        rows = np.flatnonzero((position >= 0) & (is_case | ~paired))
        used, patient_of_row = np.unique(position[rows], return_inverse=True)
        time, event = (as_tensor(by_patient[name].to_numpy()[used], device) for name in by_patient)
        if not event.any():
            raise DataError("None of the samples that count for survival has an event and a time.")
        return cls(time, event > 0, rows, patient_of_row)

    def average_by_patient(self, values: NDArray[Any]) -> pd.DataFrame:
        """Return the means of ``values[rows, columns]``, so that a patient counts once."""
        return pd.DataFrame(values[self.rows]).groupby(self.patient_of_row).mean()


def compare_median_splits(
    values: NDArray[np.float64], names: Sequence[str], follow_up: FollowUp, time_name: str
) -> Prognosis:
    """Compare the patients above the median of each column with those at or below it."""
    time, event, table = follow_up.time, follow_up.event, follow_up.average_by_patient(values)
    median = table.median()
    # If the median is the maximum, the patients at the median form the high group.
    high = (table > median) | ((table == median) & (median == table.max()))
    groups = np.stack([(table.notna() & ~high).T, high.T], axis=1)
    members, x = as_tensor(groups, time.device), as_tensor(table.to_numpy().T, time.device)
    test, curves = compute_log_rank(members, time, event), fit_kaplan_meier(members, time, event)
    rates, medians = test.observed / test.expected, compute_median_times(curves)
    columns = {
        "patients": members.sum((1, 2)),
        "events": test.observed.sum(1).long(),
        "hazard_ratio": rates[:, 1] / rates[:, 0],
        "median_low": medians[:, 0],
        "median_high": medians[:, 1],
        "c_index": compute_concordance(x.nan_to_num(), time, event, ~x.isnan()),
        "chi_squared": test.chi_squared,
        "p_value": test.p_value,
    }
    tests = pd.DataFrame(
        {"feature": names} | {name: column.cpu().numpy() for name, column in columns.items()}
    )
    return Prognosis(tests, build_curve_table(members, time, event, names), time_name)


def build_curve_table(
    members: Tensor, time: Tensor, event: Tensor, names: Sequence[str]
) -> pd.DataFrame:
    """Return the steps of the Kaplan-Meier curves of ``members[names, MEDIAN_GROUPS, n]``."""
    steps = fit_kaplan_meier(members, time, event)._asdict()
    index = [names, MEDIAN_GROUPS, steps.pop("times").cpu().numpy()]
    table = pd.DataFrame(
        {name: part.flatten().cpu().numpy() for name, part in steps.items()},
        index=pd.MultiIndex.from_product(index, names=["feature", "group", "time"]),
    )
    return table.query("events + censored > 0").reset_index()


def compute_class_p_value(y: NDArray[np.intp], follow_up: FollowUp) -> float:
    """Return the log-rank p-value between the classes, or NaN if there is only one."""
    patient_classes = follow_up.average_by_patient(y[:, None]).to_numpy().T
    members = as_tensor(
        patient_classes == np.unique(patient_classes)[:, None], follow_up.time.device
    )
    return float(compute_log_rank(members, follow_up.time, follow_up.event).p_value)


def score_prognosis(
    probabilities: NDArray[np.float64], classes: NDArray[Any], follow_up: FollowUp, time_name: str
) -> Prognosis:
    """Split by the probability of the positive class, or of each class if there are more."""
    columns = slice(1 if len(classes) == 2 else 0, None)
    names = [f"probability of {name}" for name in classes[columns]]
    return compare_median_splits(probabilities[:, columns], names, follow_up, time_name)
