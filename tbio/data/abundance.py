"""Whether a matrix holds log abundances, to which a sample's overall level adds a constant."""

import numpy as np

from tbio.data.expression import Floats, compute_integer_fraction, select_inspected_columns

_MIN_FEATURES, _MIN_VARYING_FEATURES = 50, 10
_MAX_INTEGER_FRACTION = 0.5
_MIN_LEVEL_DEVIATION_RATIO = 0.5
_MIN_UPPER_QUARTILE_LEVEL = 1.0


def is_log_abundance(values: Floats) -> bool:
    """Test ``values[samples, features]``, after any log transform, for evidence of abundances.

    That is many continuous features at different, mostly positive levels. It rules out tables of
    unrelated measurements, mutation calls, fractions, and log ratios or z-scores, from which the
    levels have been removed.
    """
    inspected = values[:, select_inspected_columns(*values.shape)]
    inspected = inspected[:, np.fmin.reduce(inspected) < np.fmax.reduce(inspected)]
    if values.shape[1] < _MIN_FEATURES or inspected.shape[1] < _MIN_VARYING_FEATURES:
        return False
    levels, deviations = np.nanmean(inspected, 0), np.nanstd(inspected, 0)
    return bool(
        compute_integer_fraction(inspected) < _MAX_INTEGER_FRACTION
        and np.quantile(levels, 0.75) > _MIN_UPPER_QUARTILE_LEVEL
        and levels.std() > _MIN_LEVEL_DEVIATION_RATIO * np.median(deviations)
    )
