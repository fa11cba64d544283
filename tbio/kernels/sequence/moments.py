"""The features of PCDG-Pred: moments of a sequence's square, and of its position matrices."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import lru_cache
from math import comb, isqrt

import torch
from torch import Tensor

# The powers of the row and of the column, in the paper's order.
ORDERS = ((0, 0), (0, 1), (1, 0), (1, 1), (2, 0), (0, 2), (2, 1), (1, 2), (0, 3), (3, 0))
_DEGREES = 4
_BINOMIALS = [[comb(n, k) for k in range(_DEGREES)] for n in range(_DEGREES)]
_INITIAL_WINDOW = 128


def compute_square_side(length: int) -> int:
    """Return the side of the smallest square matrix that holds ``length`` symbols."""
    return isqrt(max(length, 1) - 1) + 1


def build_hahn_basis(side: int, degrees: int, alpha: float, beta: float) -> Tensor:
    """Hahn's ``Q_n(x; alpha, beta, side - 1)`` times the root of their weight, orthonormal.

    Returns ``[degrees, side]``, with zeros from degree ``side`` on. Each is x times the one
    before, made orthogonal to all earlier ones: the three-term form loses that at high degrees.
    """
    x = torch.arange(side, dtype=torch.float64, device="cpu")
    remaining = side - 1 - x
    log_weight = (x + alpha + 1).lgamma() - (x + 1).lgamma()
    log_weight += (remaining + beta + 1).lgamma() - (remaining + 1).lgamma()
    basis = x.new_zeros(degrees, side)
    basis[0] = log_weight.softmax(0).sqrt()
    for degree in range(1, min(degrees, side)):
        earlier, polynomial = basis[:degree], (remaining - x) * basis[degree - 1]
        for _ in range(2):
            polynomial -= (earlier @ polynomial) @ earlier
        basis[degree] = polynomial / polynomial.norm()
    return basis


@lru_cache(maxsize=2048)
def _build_bases(side: int, alpha: float, beta: float, device: torch.device) -> Tensor:
    """Powers of the positions, powers of their distance from the middle, and Hahn's basis."""
    positions = torch.arange(1, side + 1, dtype=torch.float64, device="cpu")
    powers = (_compute_powers(positions - origin).T for origin in (0, (side + 1) / 2))
    return torch.cat([*powers, build_hahn_basis(side, _DEGREES, alpha, beta)]).to(device)


def _project_matrices(matrices: Tensor, alpha: float, beta: float) -> Tensor:
    """Project ``matrices[batch, side, side]`` on each pair of `_build_bases`."""
    bases = _build_bases(matrices.shape[1], alpha, beta, matrices.device)
    bases = bases.expand(len(matrices), -1, -1)
    return bases.bmm(matrices).bmm(bases.mT)


def _compute_moments(projections: Tensor) -> Tensor:
    """The raw, central and Hahn moments, as ``[batch, 3, 4, 4]``."""
    raw, middle, hahn = (projections[:, k : k + _DEGREES, k : k + _DEGREES] for k in (0, 4, 8))
    total, first = raw[:, 0, :1], torch.stack([middle[:, 1, 0], middle[:, 0, 1]], 1)
    is_zero_mass = total == 0
    # The binomial theorem moves the moments from the middle to the centroid.
    shifts = _compute_powers((-first / total).masked_fill_(is_zero_mass, 0))
    degrees = torch.arange(_DEGREES, device=raw.device)
    exponents = (degrees[:, None] - degrees).clamp_(min=0)
    translations = shifts[:, :, exponents] * raw.new_tensor(_BINOMIALS)
    central = translations[:, 0].bmm(middle).bmm(translations[:, 1].mT)
    # About a centroid these vanish. Their rounding noise, standardised, would pass for a feature.
    central[:, 1, 0], central[:, 0, 1] = (first * is_zero_mass).unbind(1)
    return torch.stack([raw, central, hahn], 1)


def _compute_powers(x: Tensor) -> Tensor:
    """Return the powers 0 to 3 of ``x[...]``, as ``[..., 4]``."""
    squared = x * x
    return torch.stack([torch.ones_like(x), x, squared, squared * x], -1)


def compute_moment_features(
    symbols: Tensor, lengths: Sequence[int], n_symbols: int, alpha: float, beta: float
) -> Tensor:
    """The features ``[rows, 90 + 3 * n_symbols]`` of ``symbols[rows, width]``, padded with 0.

    They are the moments of the square, of PRIM and of RPRIM, then the frequency vector, AAPIV
    and RAAPIV. ``width`` covers the largest square. ``lengths`` is ascending.
    """
    n, projections, start = len(lengths), [], 0
    while start < n:
        side = compute_square_side(lengths[start])
        stop = bisect_right(lengths, side * side)
        square = symbols[start:stop, : side * side].double().view(-1, side, side)
        projections.append(_project_matrices(square, alpha, beta))
        start = stop

    ends = torch.tensor(lengths, device=symbols.device)[:, None]
    counts, sums = _count_symbols_and_positions(symbols, n_symbols)
    sums = torch.stack([sums, counts * (ends + 1) - sums])
    first_indices = _find_first_positions(symbols, ends, counts > 0)
    relative = sums[:, :, None] - first_indices[..., None] * counts[:, None]
    relative *= counts.sign()[:, :, None]
    projections.append(_project_matrices(relative.flatten(0, 1), alpha, beta))
    moments = _compute_moments(torch.cat(projections)).split(n)
    row_orders, column_orders = torch.tensor(ORDERS, device=symbols.device).T
    selected = torch.cat(moments, 1)[:, :, row_orders, column_orders].flatten(1)
    return torch.cat([selected, counts, *sums], 1)


def _count_symbols_and_positions(symbols: Tensor, n_symbols: int) -> tuple[Tensor, Tensor]:
    """Each symbol's count and the sum of its positions, in one pass as a complex number's parts."""
    positions = torch.arange(1, symbols.shape[1] + 1, dtype=torch.float64, device=symbols.device)
    both = torch.complex(torch.ones_like(positions), positions).expand_as(symbols)
    totals = both.new_zeros(len(symbols), n_symbols + 1).scatter_add_(1, symbols, both)[:, 1:]
    return totals.real, totals.imag


def _find_first_positions(symbols: Tensor, ends: Tensor, present: Tensor) -> Tensor:
    """Where each symbol first occurs, read forwards and backwards: ``[2, rows, symbols]``.

    That is nearly always near an end, so the search widens only while one is still missing.
    """
    first_positions = symbols.new_zeros(2, len(symbols), present.shape[1] + 1)
    window = _INITIAL_WINDOW
    while True:
        steps = torch.arange(min(window, symbols.shape[1]), device=symbols.device)
        backwards = symbols.gather(1, (ends - 1 - steps).clamp_(min=0))
        windows = torch.stack([symbols[:, :window], backwards])
        first_positions.fill_(window).scatter_reduce_(2, windows, steps.expand_as(windows), "amin")
        if not (present & (first_positions[:, :, 1:] == window)).any():
            return first_positions[:, :, 1:] + 1
        window *= 8
