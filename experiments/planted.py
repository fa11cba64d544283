"""How many planted genes does each ranker recover, including pairs that matter only jointly?"""

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import tbio

SAMPLE_COUNT, FEATURE_COUNT, COHORT_COUNT = 100, 1000, 5
RANKERS = {"correlation": tbio.Filter(), "mcfs": tbio.MCFS(), "mcfs, m=300": tbio.MCFS(m=300)}


def plant_additive(x: np.ndarray, y: np.ndarray) -> int:
    """Ten genes, each shifted by one standard deviation."""
    x[:, :10] += y[:, None]
    return 10


def plant_masked_pair(x: np.ndarray, y: np.ndarray) -> int:
    """The second gene has no marginal effect, but measures the noise in the first."""
    x[:, 0] = x[:, 1] + 0.2 * x[:, 0] + 1.2 * y
    return 2


def plant_exclusive_or(x: np.ndarray, y: np.ndarray) -> int:
    """Neither gene has a marginal effect: the class is whether their signs agree."""
    x[:, 0] = np.abs(x[:, 0]) * np.sign(x[:, 1]) * (2 * y - 1)
    return 2


def evaluate_cohort(scenario, name: str, seed: int) -> dict:
    x, y = (
        np.random.default_rng(seed).normal(size=(SAMPLE_COUNT, FEATURE_COUNT)),
        np.arange(SAMPLE_COUNT) % 2,
    )
    planted = [f"x{column}" for column in range(scenario(x, y))]
    result = tbio.find_signature(
        x, y, RANKERS[name], "svm", max_features=100, published_folds=5, random_state=seed
    )
    return {
        "scenario": scenario.__name__.removeprefix("plant_"),
        "ranker": name,
        "planted": len(planted),
        "in signature": result.signature.feature.isin(planted).sum(),
        "in top 50": result.ranking.feature.head(50).isin(planted).sum(),
        "size": len(result.signature),
        "auroc": result.held_out["auroc"],
    }


def main() -> None:
    jobs = (
        delayed(evaluate_cohort)(scenario, name, seed)
        for scenario in (plant_additive, plant_masked_pair, plant_exclusive_or)
        for name in RANKERS
        for seed in range(COHORT_COUNT)
    )
    rows = pd.DataFrame(Parallel(n_jobs=-1)(jobs))
    print(rows.groupby(["scenario", "ranker"], sort=False).mean().round(2).to_string())


if __name__ == "__main__":
    main()
