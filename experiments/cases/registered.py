"""A plain fit of each ranker and model in the registry, so that a new one needs no case."""

from functools import partial

import numpy as np

from experiments.cases.signature import simulate_matrix
from tbio.registry import METHODS, create_method

# That of the solvers that stop at a tolerance. The cases of single kernels are stricter.
TOLERANCE = 2e-2


def fit_method(kind: str, name: str, device: str, full: bool) -> np.ndarray:
    x, y = simulate_matrix(*((100, 2000) if full else (24, 12)))
    method = create_method(kind, name, {"random_state": 0}).set_params(device=device)
    if "network" in method.get_params():
        method.set_params(network="coexpression")
    method.fit(x, y)
    return method.scores_ if kind == "ranker" else method.predict_proba(x)


CASES = {
    f"{kind} {name}": (partial(fit_method, kind, name), TOLERANCE)
    for kind in ("ranker", "model")
    for name in METHODS[kind]
}
