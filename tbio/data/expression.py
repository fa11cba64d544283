"""Expression values on a log scale, one row per sample or per patient.

Each sample is encoded from its own values and, for counts, one target depth that is chosen without
labels. A new sample is encoded just as the training samples were.
"""

import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tbio.errors import DataError

Floats = NDArray[np.float64]

MIN_COUNT = 10
MAX_LOG_VALUE = 50
_VALUES_INSPECTED, _MIN_FEATURES_INSPECTED = 1_000_000, 100
_TARGET_DEPTH_QUANTILE = 0.1

SCALE_NOTES = {
    "log": "log-scale values and used as they are",
    "linear": "linear values and replaced by log2(x + 1), with negative values as 0",
    "counts": (
        "raw counts and replaced by log2 counts per million after downsampling to a common "
        f"depth; a gene is used if it has at least {MIN_COUNT} reads (in shallow libraries, the "
        "median non-zero count) in as many training samples as half of the smallest class"
    ),
}


def select_inspected_columns(n_samples: int, n_features: int) -> slice:
    """Return the evenly spaced columns that `detect_scale` inspects."""
    column_count = max(_VALUES_INSPECTED // n_samples, _MIN_FEATURES_INSPECTED)
    return slice(None, None, max(1, n_features // column_count))


def compute_integer_fraction(values: Floats) -> float:
    """Return the fraction of the non-zero, non-missing values that are integers."""
    is_nonzero = (values > 0) | (values < 0)
    nonzero_count = np.count_nonzero(is_nonzero)
    integer_count = np.count_nonzero(is_nonzero & (values == np.rint(values)))
    return float(integer_count / nonzero_count) if nonzero_count else 1.0


def detect_scale(values: Floats) -> str:
    """Classify ``values`` by range and integrality alone, which works on a single sample.

    Predictors compare this between training and new data. To choose the transform of a training
    matrix, use `infer_scale`.
    """
    inspected = values[:, select_inspected_columns(*values.shape)]
    large_count = np.count_nonzero(inspected > MAX_LOG_VALUE)
    if not large_count or large_count <= 0.01 * np.count_nonzero(np.abs(inspected) > 0):
        return "log"
    is_counts = compute_integer_fraction(inspected) > 0.5 and not (inspected < 0).any()
    return "counts" if is_counts else "linear"


def choose_target_depth(values: Floats, scale: str) -> float | None:
    """Return the smallest library size, outliers aside; None if ``scale`` is not counts."""
    if scale != "counts":
        return None
    totals = sum_reads(values, axis=1)
    totals = totals[totals > 0]
    if not totals.size:
        return None
    return float(totals[totals >= np.quantile(totals, _TARGET_DEPTH_QUANTILE) / 2].min())


def find_detected(counts: Floats) -> NDArray[np.bool_]:
    """Mark the counts that reach ``MIN_COUNT`` or, if that is lower, the median non-zero count."""
    inspected = counts[:, select_inspected_columns(*counts.shape)]
    positive = inspected[inspected > 0]
    return counts >= min(MIN_COUNT, float(np.median(positive)) if positive.size else MIN_COUNT)


def to_log_scale(values: Floats, scale: str, target_depth: float | None = None) -> Floats:
    """Transform ``values[samples, features]``. For counts, the features are the whole library.

    Without a ``target_depth``, counts become log2(counts per million + 1), whose mean depends on
    the library size wherever counts are low.
    """
    if scale == "log":
        return values
    logged = values.clip(min=0)
    if scale == "counts":
        if (values < 0).any():
            raise DataError(
                "The matrix has negative values, so it cannot hold counts. Check `scale`."
            )
        totals = sum_reads(values, axis=1).clip(min=1)
        if target_depth is not None:
            for row, total in zip(logged, totals, strict=True):
                row[:] = np.log2(_downsample_counts(row, target_depth / total) + 1)
            logged += np.log2(1e6 / target_depth)
            return logged
        logged *= 1e6 / totals[:, None]
    logged += 1
    np.log2(logged, out=logged)
    return logged


def _downsample_counts(counts: Floats, fraction: float) -> Floats:
    """Keep each read of one sample with probability ``fraction``; above 1, scale the counts up.

    Downsampled counts have the same distribution at any original depth, zeros included. The seed
    is a hash of ``counts``, so a sample gets the same values in any batch.
    """
    downsampled = counts * fraction
    if fraction <= 1:
        is_positive = counts > 0
        positive = counts[is_positive].astype(np.float64)
        rng = np.random.default_rng(zlib.crc32(positive.tobytes()))
        remainders, integers = np.modf(positive)
        kept = rng.binomial(integers.astype(np.int64), fraction)
        downsampled[is_positive] = kept + (rng.random(len(kept)) < remainders * fraction)
    return downsampled


def log_panel_counts(counts: Floats, reference_counts: Floats, target_depth: float) -> Floats:
    """Transform ``counts[samples, panel]`` to the scale of `to_log_scale`, without the library.

    A sample's size factor is the mean ratio of its counts to ``reference_counts``, the training
    means at ``target_depth``. A sample without reads becomes missing.
    """
    with np.errstate(invalid="ignore", divide="ignore"):
        size_factors = compute_row_means(counts / reference_counts)
        return np.asarray(np.log2((counts / size_factors[:, None] + 1) * (1e6 / target_depth)))


def compute_reference_counts(values: Floats, target_depth: float) -> Floats:
    """Return each feature's mean count at ``target_depth``, from ``values`` of `to_log_scale`."""
    means = compute_row_means(np.exp2(values.T) * (target_depth / 1e6) - 1)
    return np.fmax(means, 1 / len(values))


def subtract_levels(values: Floats, means: Floats) -> Floats:
    """Subtract from each row its level: the mean difference of its present values to ``means``."""
    return values - compute_row_means(values - means)[:, None]


def compute_row_means(values: Floats) -> Floats:
    """``np.nanmean`` over the last axis, without its warning where no value is present."""
    with np.errstate(invalid="ignore"):
        return np.asarray(np.nansum(values, axis=-1) / (~np.isnan(values)).sum(-1))


def compute_sorted_quantiles(ordered: Floats, quantiles: list[float]) -> Floats:
    """Return ``np.nanquantile`` of each row as ``[quantiles, rows]``, if the rows are sorted."""
    last_indices = (np.count_nonzero(ordered == ordered, axis=1) - 1).clip(min=0)
    positions, rows = np.outer(quantiles, last_indices), np.arange(len(ordered))
    below = ordered[rows, np.floor(positions).astype(np.intp)]
    above = ordered[rows, np.ceil(positions).astype(np.intp)]
    return np.asarray(below + (above - below) * (positions % 1))


def average_probes(values: Floats, genes: NDArray[np.intp], gene_count: int) -> Floats:
    """Return ``[rows, gene_count]``, the mean of the columns that ``genes`` assigns to each gene.

    Probes differ in level, so only deviations from each probe's mean are averaged within a row,
    and a missing probe does not move the result. A gene without any value is missing.
    """
    if len(genes) == gene_count == len(np.unique(genes)):
        return values.take(np.argsort(genes), 1)
    levels = compute_row_means(values.T)
    deviations = pd.DataFrame((values - levels).T, copy=False).groupby(genes).mean()
    means = deviations.add(pd.Series(levels).groupby(genes).mean(), axis=0)
    return means.reindex(range(gene_count)).to_numpy().T


def sum_reads(counts: Floats, axis: int) -> Floats:
    """Return ``np.nansum(counts, axis)`` without copying ``counts``."""
    return np.asarray(counts.sum(axis, where=counts == counts))


@dataclass(frozen=True)
class TissueLayout:
    """The row (patient) and column block (tissue) of each sample in the paired matrix."""

    patients: pd.Index
    tissues: pd.Index
    patient_of_sample: NDArray[np.intp]
    tissue_of_sample: NDArray[np.intp]

    @classmethod
    def from_samples(cls, patients: NDArray[Any], tissues: NDArray[Any]) -> "TissueLayout":
        patient_codes, patient_names = pd.factorize(pd.Index(patients), sort=True)
        tissue_codes, tissue_names = pd.factorize(pd.Index(tissues).astype(str), sort=True)
        return cls(patient_names, tissue_names, patient_codes, tissue_codes)

    @property
    def samples_per_cell(self) -> NDArray[np.intp]:
        counts = np.zeros((len(self.patients), len(self.tissues)), dtype=np.intp)
        np.add.at(counts, (self.patient_of_sample, self.tissue_of_sample), 1)
        return counts

    def combine_samples(self, values: NDArray[Any]) -> Floats:
        """``[patients, tissues * features]``: replicates averaged, absent tissues missing."""
        cell = self.patient_of_sample * len(self.tissues) + self.tissue_of_sample
        means = pd.DataFrame(values, dtype=float).groupby(cell).mean()
        cells = means.reindex(range(len(self.patients) * len(self.tissues)))
        return cells.to_numpy().reshape(len(self.patients), -1)

    def expand_features(self, measured: pd.DataFrame) -> pd.DataFrame:
        """Repeat a table of features for each tissue, named ``feature|tissue``."""
        return pd.concat(
            measured.assign(tissue=tissue).set_axis(measured.index + f"|{tissue}")
            for tissue in self.tissues
        )
