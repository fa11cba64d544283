"""Per-sample statistics that reflect how a sample was measured, whatever its genes express."""

import numpy as np

from tbio.data.expression import Floats, compute_sorted_quantiles


def compute_technical_statistics(values: Floats) -> Floats:
    """``[samples, 4]``: total, median, interquartile range and missing fraction of ``values``.

    A zero counts as missing, since count and proteomics tables record a missed feature as 0. The
    total is divided by the feature count. The first three pass through arcsinh, which is
    logarithmic for counts and intensities and is defined for negative log ratios. A sample without
    values has the statistics of one whose values are all 0.
    """
    # Sorting puts NaN last, and makes the rounding of the total independent of the column order.
    ordered = np.array(values, order="C")
    ordered.sort(axis=1)
    lower, median, upper = np.nan_to_num(compute_sorted_quantiles(ordered, [0.25, 0.5, 0.75]))
    np.copyto(ordered, 0, where=np.isnan(ordered))
    total, missing_fraction = ordered.mean(1), (ordered == 0).mean(1)
    return np.column_stack([*np.arcsinh([total, median, upper - lower]), missing_fraction])
