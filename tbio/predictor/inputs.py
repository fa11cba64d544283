"""The input side of a signature's predictor, which does not depend on the kind of outcome."""

from dataclasses import dataclass
from itertools import compress

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from tbio.data.containers import convert_containers
from tbio.data.expression import MAX_LOG_VALUE, Floats, TissueLayout, log_panel_counts, to_log_scale
from tbio.data.names import match_names
from tbio.errors import InputError, format_preview
from tbio.predictor.drift import (
    DEFAULT_THRESHOLDS,
    OK,
    OUT_OF_DISTRIBUTION,
    RESCALED_THRESHOLDS,
    DriftReference,
    DriftResult,
    DriftThresholds,
)
from tbio.predictor.drift_causes import describe_drift_cause
from tbio.predictor.training_record import TrainingRecord

_MIN_LIBRARY_FRACTION = 0.98
_SAMPLES_PER_CHUNK = 100


@dataclass(frozen=True, repr=False, kw_only=True)
class SignatureInputs:
    """Converts raw values to a signature's features, and tests them for drift."""

    measured: list[str]  # every feature of the training matrix
    features: list[str]  # the signature's, in the model's order
    genes: list[str]  # of each signature feature
    tissues: list[str] | None  # of each signature feature, if patients' tissues were combined
    background_features: list[str]  # only the drift check and the fingerprints use these
    background_tissues: list[str]
    columns: dict[str, str]  # the names of the training sheet's patient and tissue columns
    scale: str
    apparent_scale: str  # the scale detected in the training values, whatever was declared
    library_fractions: Floats  # for counts, each measured feature's fraction of the reads
    target_depth: float | None  # for counts, the library size that samples are reduced to
    # For a zero-sum model of counts, the signature's and background's mean counts; else empty.
    reference_counts: Floats
    drift: DriftReference
    training: TrainingRecord
    requires_rescaling: bool = False  # if training corrected the features for batches

    @property
    def needs_library(self) -> bool:
        """Whether the input must hold the counts of all genes."""
        return self.scale == "counts" and not self.reference_counts.size

    def transform_panel_counts(self, counts: Floats) -> Floats:
        """Return the log values for the ``counts`` of the signature and background features."""
        assert self.target_depth is not None
        blocks = slice(len(self.features)), slice(len(self.features), None)
        return np.hstack(
            [
                log_panel_counts(counts[:, block], self.reference_counts[block], self.target_depth)
                for block in blocks
            ]
        )

    def check_drift(
        self, values: Floats, thresholds: DriftThresholds = DEFAULT_THRESHOLDS
    ) -> DriftResult:
        """Test the values of `encode_samples` against the training distribution."""
        return self.drift.check_samples(values, thresholds)

    def prepare_samples(
        self,
        X: ArrayLike,
        groups: ArrayLike | None,
        tissues: ArrayLike | None,
        rescale: bool,
        group_fractions: Floats | None,
    ) -> tuple[pd.Index, Floats, NDArray[np.object_]]:
        """Return each row's id, log values (missing unless its status is ``ok``) and status.

        A batch outside the training distribution raises `InputError`, unless ``rescale`` is set.
        """
        if self.requires_rescaling and not rescale:
            raise InputError(
                "This model was trained on batch-corrected values, so a new batch must be "
                "corrected too: give six or more samples with `rescale=true`, or train with "
                "`correct_batches=False`."
            )
        ids, values, is_wrong_scale = self.encode_samples(X, groups, tissues)
        if is_wrong_scale.sum() > len(ids) / 2:
            raise InputError(
                "The values are logged or standardised, but the model takes raw counts. Give "
                "values on the same scale as in training, or use tbio evaluate if you have labels."
            )
        if rescale:
            values = self.drift.rescale_values(values, group_fractions)
            drift = self.drift.check_samples(values, RESCALED_THRESHOLDS)
        elif (drift := self.check_drift(values)).is_batch_outside:
            cause = describe_drift_cause(values, self.drift, self.scale)
            raise InputError(
                f"This batch is outside the model's training distribution. Likely cause: {cause}. "
                "Give values on the same scale and normalised as in training. To "
                "rank the samples, use tbio predict with `rescale=true` (and `prevalence` for "
                "class labels); for samples with a known outcome, tbio evaluate."
            )
        statuses = np.where(is_wrong_scale, OUT_OF_DISTRIBUTION, drift.statuses)
        return ids, np.where((statuses == OK)[:, None], values, np.nan), statuses

    def encode_samples(
        self, X: ArrayLike, groups: ArrayLike | None = None, tissues: ArrayLike | None = None
    ) -> tuple[pd.Index, Floats, NDArray[np.bool_]]:
        """Return the row ids, the log values of the signature and background features, and a mask
        of the rows that cannot hold the counts that the model takes.
        """
        arguments = {"X": X, "groups": groups, "tissues": tissues}
        X, groups, tissues = convert_containers(arguments).values()
        frame = self.name_columns(X)
        if len(duplicates := frame.columns[frame.columns.duplicated()]):
            raise InputError(f"`X` repeats the columns {format_preview(duplicates)}.")
        indices = np.array(match_names(self.measured, frame.columns))
        columns = pd.Index(self.measured).get_indexer(
            pd.Index(self.features + self.background_features)
        )
        self._require_features(indices >= 0, columns[: len(self.features)])
        if self.scale == "counts":
            values, is_wrong_scale = self._encode_counts(frame, indices, columns)
        else:
            values = to_log_scale(_select_columns(frame, indices[columns]), self.scale)
            is_wrong_scale = np.zeros(len(frame), dtype=bool)
        if self.tissues is None:
            return frame.index, values, is_wrong_scale
        layout, values = self.combine_tissues(values, groups, tissues)
        return layout.patients, values, np.bincount(layout.patient_of_sample, is_wrong_scale) > 0

    def combine_tissues(
        self, values: Floats, groups: ArrayLike | None, tissues: ArrayLike | None
    ) -> tuple[TissueLayout, Floats]:
        """Select each patient's value of each signature and background feature in its tissue."""
        if groups is None or tissues is None:
            raise InputError(
                "This model takes one row per patient, made of their tissues. Give each sample's "
                "`groups` and `tissues`, which the command line reads from samples=FILE."
            )
        layout = TissueLayout.from_samples(np.asarray(groups), np.asarray(tissues))
        required = [*(self.tissues or []), *self.background_tissues]
        indices = np.array(match_names(required, layout.tissues))
        if (indices < 0).any():
            raise InputError(
                f"The model needs samples of {format_preview(sorted(set(required)))}, but the "
                f"input's tissues are {format_preview(layout.tissues)}. Add the samples, or name "
                "the tissues as in training."
            )
        columns = indices * len(required) + np.arange(len(required))
        return layout, layout.combine_samples(values)[:, columns]

    def name_columns(self, X: ArrayLike) -> pd.DataFrame:
        """Return ``X`` as a DataFrame. An array must have the columns of the training matrix."""
        if isinstance(X, pd.DataFrame):
            return X
        if isinstance(X, pd.Series):
            return X.to_frame().T
        values = np.atleast_2d(np.asarray(X))
        if values.shape[1] != len(self.measured):
            raise InputError(
                f"`X` has {values.shape[1]:,} columns, but the model was trained on "
                f"{len(self.measured):,}. Give them all, or a DataFrame with named columns."
            )
        return pd.DataFrame(values, columns=self.measured, copy=False)

    def _require_features(self, is_present: NDArray[np.bool_], columns: NDArray[np.intp]) -> None:
        if absent := sorted(set(compress(self.features, ~is_present[columns]))):
            raise InputError(
                f"The input lacks {len(absent)} of the signature's {len(set(self.features))} "
                f"features: {format_preview(absent)}. Give a matrix with the feature names that "
                "the model was trained on."
            )
        fraction = self.library_fractions[is_present].sum() if self.needs_library else 1
        if fraction < _MIN_LIBRARY_FRACTION:
            raise InputError(
                "The model scales counts by library size, but the input's genes held only "
                f"{fraction:.0%} of the training reads. Give the counts of all genes."
            )

    def _encode_counts(
        self, frame: pd.DataFrame, indices: NDArray[np.intp], columns: NDArray[np.intp]
    ) -> tuple[Floats, NDArray[np.bool_]]:
        """Library-size scaling can bring logged counts into range, so they are detected first."""
        blocks, masks = [], []
        indices = indices if self.needs_library else indices[columns]
        for start in range(0, max(len(frame), 1), _SAMPLES_PER_CHUNK):
            counts = _select_columns(frame.iloc[start : start + _SAMPLES_PER_CHUNK], indices)
            is_logged = ~(counts > MAX_LOG_VALUE).any(1) & (self.apparent_scale != "log")
            is_logged[is_logged] = (counts[is_logged] % 1 > 0).any(1)
            masks.append(is_logged | (counts < 0).any(1))
            counts[masks[-1]] = np.nan
            blocks.append(
                to_log_scale(counts, self.scale, self.target_depth)[:, columns]
                if self.needs_library
                else self.transform_panel_counts(counts)
            )
        return np.vstack(blocks), np.concatenate(masks)


def _select_columns(frame: pd.DataFrame, indices: NDArray[np.intp]) -> Floats:
    """Return the columns at ``indices``; missing where the index is -1 or the value infinite."""
    is_present = indices >= 0
    values = np.full((len(frame), len(indices)), np.nan)
    values[:, is_present] = frame.iloc[:, indices[is_present]].to_numpy(float, na_value=np.nan)
    values[np.isinf(values)] = np.nan
    return values
