"""The zero-sum elastic net on the outcomes that the registry's two-class case does not reach."""

from functools import partial

import numpy as np

import tbio
from experiments.cases.signature import simulate_matrix


def fit_elastic_net(kind: str, device: str, full: bool) -> np.ndarray:
    x = np.asarray(simulate_matrix(*((300, 2000) if full else (24, 6)))[0])
    ranks = (x[:, 0] - x[:, 1]).argsort().argsort()
    y = {
        "three classes": ranks * 3 // len(x),
        "continuous": tbio.Continuous(ranks / len(x)),
        "survival": tbio.Survival(ranks // 2, ranks % 3 > 0),
    }[kind]
    return tbio.Lasso(0.2, l1_ratio=0.5, zero_sum=True, device=device).fit(x, y).coef_


CASES = {
    f"lasso, {kind}": (partial(fit_elastic_net, kind), 1e-3)
    for kind in ("three classes", "continuous", "survival")
}
