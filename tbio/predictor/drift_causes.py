"""The likely cause of a batch that fails the drift check, for the error message."""

import numpy as np
import pandas as pd

from tbio.data.expression import MAX_LOG_VALUE, Floats
from tbio.predictor.drift import DriftReference
from tbio.predictor.transforms import TRANSFORM_NAMES, invert_transforms


def describe_drift_cause(values: Floats, reference: DriftReference, scale: str) -> str:
    """``values[samples, features]`` are transformed as a model of ``scale`` values does it."""
    table, (training_means, deviations) = pd.DataFrame(values), reference.compute_moments()
    means = table.mean()
    if scale == "counts":
        return "the values are TPM or FPKM instead of raw counts, or come from another protocol"
    if scale == "linear" and means.max() < np.log2(MAX_LOG_VALUE) < training_means.max():
        return "the values are logged or standardised, but the model takes linear values"
    if scale == "log" and means.median() > MAX_LOG_VALUE > training_means.max():
        return "the values are not logged, but the model takes log2 values"
    if means.abs().median() < 0.25 and abs(table.std().median() - 1) < 0.25:
        return "the values are z-scores"
    offset = (means - training_means).median()
    causes = [*TRANSFORM_NAMES, f"offset by {offset:+.1f} log2 units, as by another normalisation"]
    corrections = *invert_transforms(values, training_means, deviations), values - offset
    for cause, corrected in zip(causes, corrections, strict=True):
        if not reference.check_samples(corrected).is_batch_outside:
            return f"the values are {cause}"
    return "the samples come from another platform, normalisation or tissue"
