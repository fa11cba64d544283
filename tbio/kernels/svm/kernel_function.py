"""The SVM's kernel functions, computed from sums that each further feature extends."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, groupby, pairwise
from math import log

import torch
from torch import Tensor

KERNELS = ("rbf", "linear", "poly")
_FEATURES_PER_BLOCK = 512


@dataclass(frozen=True)
class Kernel:
    """A kernel function as LIBSVM defines it. ``gamma=None`` means 1 / the number of features.

    Each is a function of a sum over features: the squared distance, or else the inner product.
    """

    name: str
    gamma: float | None
    degree: int
    coef0: float

    def add_features_(
        self, sums: Tensor, rows: Tensor, columns: Tensor, keep: bool = True
    ) -> Tensor:
        """Add some features to ``sums[batch, rows, columns]``, or to 0 unless ``keep``.

        ``rows`` and ``columns`` are ``[batch, features, rows or columns]``.
        """
        for offset in range(0, rows.shape[1], _FEATURES_PER_BLOCK):
            block = (part[:, offset : offset + _FEATURES_PER_BLOCK] for part in (rows, columns))
            sums.baddbmm_(*self._build_factors(*block), beta=int(keep or offset > 0))
        return sums

    def iterate_sums_(self, sums: Tensor, x: Tensor, sizes: Sequence[int]) -> Iterator[Tensor]:
        """Yield ``sums[batch, rows, n]`` over each of ``sizes`` of ``x[batch, features, rows]``."""
        start, n = 0, sums.shape[2]
        for step, run in groupby(stop - start for start, stop in pairwise([0, *sizes])):
            # The factors of equal steps are built together, which saves most of the calls.
            for steps in batched(run, max(_FEATURES_PER_BLOCK // max(step, 1), 1)):
                block = x[:, start : start + sum(steps)]
                if len(steps) == 1:
                    yield self.add_features_(sums, block, block[:, :, :n], keep=start > 0)
                else:
                    block = block.unflatten(1, (len(steps), step)).transpose(0, 1)
                    factors = zip(*self._build_factors(block, block[..., :n]), strict=True)
                    for index, (left, right) in enumerate(factors):
                        yield sums.baddbmm_(left, right, beta=int(start + index > 0))
                start += sum(steps)

    def _build_factors(self, rows: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
        """Return two matrices whose product is the sum over the features, which are axis -2."""
        if self.name == "rbf":
            above, beside = (part.square().sum(-2, keepdim=True) for part in (columns, rows))
            rows = torch.cat([rows, beside, torch.ones_like(beside)], -2)
            columns = torch.cat([-2 * columns, torch.ones_like(above), above], -2)
        return rows.mT, columns

    def compute_values(self, sums: Tensor, sizes: Tensor, out: Tensor) -> Tensor:
        """Return the kernel values from ``sums`` over ``sizes`` features, which broadcast."""
        gamma = 1 / sizes if self.gamma is None else torch.full_like(sizes, self.gamma)
        if self.name == "rbf":
            return torch.mul(sums, -gamma / log(2), out=out).exp2_()
        if self.name == "poly":
            return torch.mul(sums, gamma, out=out).add_(self.coef0).pow_(self.degree)
        return out.copy_(sums)

    def compute_diagonal(self, x: Tensor) -> Tensor:
        """The kernel of each of ``x[rows, features]`` with itself."""
        sums = torch.linalg.vector_norm(x, dim=1).square_().mul_(self.name != "rbf")
        return self.compute_values(sums, x.new_full((), x.shape[1]), sums)

    def compute_expansion(self, x: Tensor, support: Tensor, weights: Tensor) -> Tensor:
        """``K(x, support) @ weights.T`` for ``x[rows, features]``."""
        if self.name == "linear":
            return x @ (weights @ support).T
        sums = x.new_empty(1, len(x), len(support))
        self.add_features_(sums, x.T[None], support.T[None], keep=False)
        return self.compute_values(sums, x.new_full((), x.shape[1]), sums)[0] @ weights.T
