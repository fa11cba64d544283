"""The false discovery proportion and power of ``q_value`` <= 0.1 in simulated designs.

python -m experiments.false_discovery
"""

import numpy as np
import pandas as pd
import torch

from tbio.data.dataset import Dataset
from tbio.data.outcome import ClassOutcome, ContinuousOutcome, Outcome, SurvivalOutcome
from tbio.evaluation.differential import run_differential_test

DESIGNS = (
    "plain", "three classes", "continuous", "paired", "replicates", "covariate", "batch",
    "missing", "survival", "survival, covariate",
)  # fmt: skip
_GENE_COUNT, _TRUE_COUNT, _RUNS = 500, 100, 50


def simulate_test(design: str, seed: int) -> tuple[float, float]:
    """Return the false discovery proportion and the power in one simulated cohort."""
    rng = np.random.default_rng(seed)
    row_count = 120 if "survival" in design else 60
    patients = np.arange(row_count) // {"paired": 2, "replicates": 3}.get(design, 1)
    trait = (np.arange(row_count) if design == "paired" else patients) % (2 + ("three" in design))
    confounder = rng.normal(size=row_count) + trait
    batches = (confounder > 0.5).astype(np.intp) if design == "batch" else None
    covariates = confounder[:, None] if "covariate" in design else None
    outcome: Outcome = ClassOutcome(torch.from_numpy(trait), int(trait.max()) + 1)
    if design == "continuous":
        outcome = ContinuousOutcome(torch.from_numpy(trait + rng.normal(0, 0.3, row_count)))
    elif "survival" in design:
        hazards = np.exp(2 * trait + (confounder if "covariate" in design else 0))
        time, censoring = rng.exponential(1 / hazards), rng.exponential(1, row_count)
        outcome = SurvivalOutcome(
            *map(torch.from_numpy, (np.fmin(time, censoring), time < censoring))
        )

    x = rng.normal(size=(row_count, _GENE_COUNT))
    x = (x + rng.normal(size=x.shape)[patients]) / 2**0.5
    x[:, :_TRUE_COUNT] += trait[:, None] * rng.choice([-1, 1], _TRUE_COUNT)
    if batches is not None or covariates is not None:
        x += np.outer(confounder if batches is None else batches, rng.normal(size=_GENE_COUNT))
    x *= np.sqrt(4 / rng.chisquare(4, _GENE_COUNT))
    if design == "missing":
        x[rng.random(x.shape) < 0.2] = np.nan
    data = Dataset(torch.from_numpy(x), outcome, groups=patients)
    is_called = run_differential_test(data, covariates, batches).q_values <= 0.1
    return is_called[_TRUE_COUNT:].sum() / max(is_called.sum(), 1), is_called[:_TRUE_COUNT].mean()


def main() -> None:
    rows = [(design, *simulate_test(design, seed)) for design in DESIGNS for seed in range(_RUNS)]
    table = pd.DataFrame(rows, columns=["design", "false_discovery_proportion", "power"])
    print(table.groupby("design", sort=False).agg(["mean", "sem"]).round(3).to_string())


if __name__ == "__main__":
    main()
