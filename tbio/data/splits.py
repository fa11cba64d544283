"""Every stratified split of rows: folds, hold-out sets and nested cross-validation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.model_selection import StratifiedGroupKFold
from torch import Tensor
from torch.nn.functional import one_hot

from tbio.data.outcome import Outcome
from tbio.errors import DataError
from tbio.settings.common import LEAVE_ONE_OUT, MIN_FOLDS

Indices = NDArray[np.intp]

_MAX_SHARED_FOLDS = 10
_SEPARATE_INNER_FOLDS = 3


@dataclass(frozen=True)
class EvaluationSplit:
    """Row indices, scored by the model that is fitted on training mask ``fit_index``."""

    fit_index: int
    rows: Indices


@dataclass(frozen=True)
class OuterFold:
    """A test split, and the inner splits that select hyperparameters for it."""

    repeat: int
    test: EvaluationSplit
    inner: list[EvaluationSplit]


@dataclass(frozen=True)
class NestedSplits:
    """Training masks ``[fits, rows]``. Each fit scores all the rows that it leaves out."""

    train: Tensor
    outer: list[OuterFold]
    leaves_batches_out: bool = False

    @property
    def test_splits(self) -> list[EvaluationSplit]:
        return [fold.test for fold in self.outer]

    @property
    def test_masks(self) -> Tensor:
        """The test rows ``[outer folds, rows]``. A fold's fit may leave out further rows."""
        rows = np.arange(self.train.shape[1])
        return torch.from_numpy(np.stack([np.isin(rows, split.rows) for split in self.test_splits]))

    def get_fold_numbers(self, fold: Indices) -> dict[str, Indices]:
        """Return the 1-based repeat of each outer ``fold``, and its number within the repeat."""
        repeat = np.array([outer.repeat for outer in self.outer])
        return {"repeat": repeat[fold] + 1, "fold": fold - repeat.searchsorted(repeat)[fold] + 1}


def check_folds(
    outcome: Outcome, patients: Indices, class_names: Sequence[str], folds: int | str
) -> None:
    """Raise `DataError` unless every training and test fold can be scored.

    ``class_names`` is empty for an outcome that has no classes.
    """
    max_folds, patient_count = outcome.count_max_folds(patients), len(np.unique(patients))
    if max_folds >= (MIN_FOLDS if folds in (LEAVE_ONE_OUT, patient_count) else int(folds)):
        return
    cause = f"this {outcome.kind} outcome allows {max_folds}"
    remedy = f"Use `folds={max_folds}`" if max_folds >= MIN_FOLDS else "Add samples"
    if len(class_names):
        strata = outcome.strata
        counts = [len(np.unique(patients[strata == index])) for index in range(len(class_names))]
        noun = "sample" if patient_count == len(outcome) else "patient"
        cause = f"class '{class_names[counts.index(max_folds)]}' has {max_folds} {noun}"
        cause += "s" * (max_folds != 1)
        if max_folds < MIN_FOLDS:
            remedy = f"Each class needs at least {MIN_FOLDS}: add samples"
        remedy += ", or compare two larger classes with `positive_label` and `negative_label`"
    raise DataError(f"Too few samples for `folds={folds}`: {cause}. {remedy}.")


def assign_round_robin(strata: Indices, fold_count: int, sort_keys: ArrayLike) -> Indices:
    """Sort by stratum and then by ``sort_keys``, and assign folds cyclically in that order."""
    return np.lexsort([np.asarray(sort_keys), strata]).argsort() % fold_count


def assign_folds(
    outcome: Outcome, patients: Indices, folds: int | str, rng: np.random.Generator
) -> Indices:
    """Return each row's fold: stratified by ``outcome``, with a patient's rows in one fold."""
    return _assign_folds(outcome.strata, patients, folds, rng)


def _assign_folds(
    strata: Indices, patients: Indices, folds: int | str, rng: np.random.Generator
) -> Indices:
    distinct, patients = np.unique(patients, return_inverse=True)
    if folds == LEAVE_ONE_OUT or int(folds) >= len(distinct):
        return patients
    shuffled = rng.permutation(len(distinct))[patients]
    if len(distinct) == len(strata):
        return assign_round_robin(strata, int(folds), shuffled)
    fold_of_row = np.empty(len(strata), dtype=np.intp)
    splitter = StratifiedGroupKFold(min(int(folds), max(int(np.bincount(strata).min()), 2)))
    for fold, (_, test) in enumerate(splitter.split(strata, strata, shuffled)):
        fold_of_row[test] = fold
    return fold_of_row


def build_fold_masks(fold_of_row: Indices) -> Tensor:
    """Return the test rows of each fold, as ``[folds, rows]``."""
    return torch.from_numpy(fold_of_row == np.unique(fold_of_row)[:, None])


def expand_masks(masks: Tensor, subset: Tensor) -> Tensor:
    """Convert ``masks`` over the rows of the mask ``subset`` to masks over all rows."""
    return masks.new_zeros(len(masks), len(subset)).masked_scatter_(subset, masks)


def draw_repeated_folds(
    outcome: Outcome, patients: Indices, folds: int, repeats: int, rng: np.random.Generator
) -> Tensor:
    """Return test masks ``[splits, rows]``, with fewer than ``folds`` if the cohort is small."""
    folds, strata = min(folds, outcome.count_max_folds(patients)), outcome.strata
    if np.bincount(strata).min() < folds:
        strata = np.zeros_like(strata)
    assignments = (_assign_folds(strata, patients, folds, rng) for _ in range(repeats))
    return torch.cat([build_fold_masks(fold_of_row) for fold_of_row in assignments])


def draw_holdout_mask(
    outcome: Outcome, patients: Indices, fraction: float, rng: np.random.Generator
) -> Tensor:
    """Return the mask ``[rows]`` of a stratified ``fraction`` of the patients."""
    stratum_of_patient = np.bincount(patients, 2**outcome.strata) / np.bincount(patients)
    tested = []
    for stratum in np.unique(stratum_of_patient):
        members = rng.permutation(np.flatnonzero(stratum_of_patient == stratum))
        tested += members[: round(fraction * len(members))].tolist()
    return torch.from_numpy(np.isin(patients, tested))


def draw_stratified_order(strata: Tensor, is_included: Tensor, seed: int) -> Tensor:
    """Return a permutation of each of ``strata[folds, rows]`` whose every prefix is stratified.

    Rows outside ``is_included[folds, rows]`` come last.
    """
    shuffle = np.random.default_rng(seed).permutation(strata.shape[1])
    rows = torch.as_tensor(shuffle, device=strata.device)
    member = (one_hot(strata) * is_included[:, :, None])[:, rows].double()
    quantile = (member.cumsum(1) - 0.5) / member.sum(1, keepdim=True).clamp(min=1)
    return rows[((quantile - 1) * member).sum(2).argsort(dim=1, stable=True)]


def nest_folds(
    outcome: Outcome, patients: Indices, assignments: list[Indices], seed: int
) -> NestedSplits:
    """Nest one fold assignment per repeat.

    With few folds, the inner folds are the other outer folds, so the fit without folds i and j
    serves both. With many, each outer fold gets three separate inner folds. Leave-one-out
    folds are rebalanced at both levels: see `_rebalance_training_rows`.
    """
    fits: dict[bytes, int] = {}

    def add_split(rows: NDArray[np.bool_], train: NDArray[np.bool_]) -> EvaluationSplit:
        return EvaluationSplit(fits.setdefault(train.tobytes(), len(fits)), np.flatnonzero(rows))

    row_strata = outcome.strata
    outer, strata = [], get_patient_strata(row_strata, patients)
    for repeat, fold_of_row in enumerate(assignments):
        tests = build_fold_masks(fold_of_row).numpy()
        leave_one_out = len(tests) == len(np.unique(patients))
        for fold, test in enumerate(tests):
            rng = np.random.default_rng([seed, repeat, fold])
            train, inner_fold = ~test, fold_of_row.copy()
            if leave_one_out:
                train = _rebalance_training_rows(train, test, patients, strata, MIN_FOLDS, rng)
            if len(tests) > _MAX_SHARED_FOLDS:
                inner_fold[train] = _assign_folds(
                    row_strata[train], patients[train], _SEPARATE_INNER_FOLDS, rng
                )
            inner = []
            for number in np.unique(inner_fold[train]):
                rows = (inner_fold == number) & train
                inner_train = train & ~rows
                if leave_one_out and len(tests) <= _MAX_SHARED_FOLDS:
                    inner_train = _rebalance_training_rows(
                        inner_train, rows, patients, strata, 2, rng
                    )
                inner.append(add_split(rows, inner_train))
            outer.append(OuterFold(repeat, add_split(test, train), inner))
    masks = np.stack([np.frombuffer(mask, dtype=bool) for mask in fits])
    return NestedSplits(torch.from_numpy(masks), outer)


def get_patient_strata(strata: Indices, patients: Indices) -> Indices:
    """Return for each row an index of the set of strata that its patient has samples of."""
    distinct, patient_index = np.unique(patients, return_inverse=True)
    has_stratum = np.zeros((len(distinct), strata.max() + 1), dtype=bool)
    has_stratum[patient_index, strata] = True
    return np.unique(has_stratum, axis=0, return_inverse=True)[1].ravel()[patient_index]


def _rebalance_training_rows(
    train: NDArray[np.bool_],
    test: NDArray[np.bool_],
    patients: Indices,
    strata: Indices,
    min_patients: int,
    rng: np.random.Generator,
) -> NDArray[np.bool_]:
    """Remove from ``train`` one random patient of each stratum that ``test`` is not in.

    Otherwise the training set is short of exactly the tested class, which biases pooled scores
    against it (Austin et al., Sci Adv 2025). Strata below ``min_patients`` are kept whole.
    """
    for stratum in np.setdiff1d(strata[train], strata[test]):
        candidates = np.unique(patients[train & (strata == stratum)])
        if len(candidates) >= min_patients:
            train = train & (patients != rng.choice(candidates))
    return train


def draw_nested_splits(
    outcome: Outcome, patients: Indices, folds: int | str, repeats: int, seed: int
) -> NestedSplits:
    """Draw the folds of each repeat, and nest them."""
    rng = np.random.default_rng(seed)
    assignments = [assign_folds(outcome, patients, folds, rng) for _ in range(repeats)]
    return nest_folds(outcome, patients, assignments, seed)
