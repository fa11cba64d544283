"""Principal components of many signatures at once."""

import torch
from torch import Tensor

from tbio.kernels.statistics.moments import (
    center_columns,
    compute_column_means,
    compute_inverse_deviations,
)

# An axis with less than this fraction of the first one's variance is rounding noise.
_MIN_RELATIVE_VARIANCE = 1e-9


def compute_principal_components(x: Tensor, train: Tensor, n_components: int) -> Tensor:
    """Project ``x[signatures, rows, genes]`` on the principal axes of each ``train[splits, rows]``.

    Means, which also impute missing values, and standard deviations come from those rows too. The
    result is ``[splits, signatures, rows, components]``, and 0 along an axis that they do not span.
    """
    is_train = train[:, None, :, None]
    centred = center_columns(x, compute_column_means(x.where(is_train, torch.nan)))
    fitted = centred * is_train
    factors = compute_inverse_deviations(fitted, is_train.sum(2, keepdim=True))
    variances, axes = torch.linalg.eigh((fitted.mT @ fitted).mul_(factors).mul_(factors.mT))
    spanned = variances > _MIN_RELATIVE_VARIANCE * variances[..., -1:]
    loadings: Tensor = axes * spanned[..., None, :] * factors.mT
    return centred @ loadings.flip(-1)[..., :n_components]
