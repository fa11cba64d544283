"""Is the held-out headline metric unbiased on noise, and does its 95% interval cover the truth?"""

import argparse
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

import tbio

TEST_SAMPLE_COUNT = 2000
# Name: (informative genes, effect). For classes, the effect is the shift of each gene in standard
# deviations. Otherwise half of it is each gene's slope or log hazard ratio.
SCENARIOS = {"noise": (0, 0.0), "10 weak": (10, 0.8), "10 clear": (10, 1.1), "2 strong": (2, 1.5)}
# The mean censoring time, in units of the baseline mean event time. About 40% are censored.
MEAN_CENSORING_TIME = 1.7


def draw_samples(
    rng: np.random.Generator, shape: tuple[int, int], scenario: str, outcome: str
) -> tuple[np.ndarray, Any]:
    (planted_count, effect), sample_count = SCENARIOS[scenario], shape[0]
    x = rng.normal(size=shape)
    if outcome == "classes":
        y = np.arange(sample_count) % 2
        x[:, :planted_count] += effect * y[:, None]
        return x, y
    signal = effect / 2 * x[:, :planted_count].sum(1)
    if outcome == "continuous":
        return x, tbio.Continuous(signal + rng.normal(size=sample_count))
    event_time = rng.exponential(np.exp(-signal))
    censoring = rng.exponential(MEAN_CENSORING_TIME, sample_count)
    return x, tbio.Survival(event_time.clip(max=censoring), event_time < censoring)


def compute_true_metric(result: Any, x: np.ndarray, y: Any) -> float:
    """Score the saved predictor on fresh samples, without those that the drift check rejects."""
    scores = result.predict_proba(x)[:, 1] if len(result.classes) else result.predict(x)
    is_scored = ~np.isnan(scores)
    scores = scores[is_scored]
    if isinstance(y, tbio.Continuous):
        return spearmanr(y.values[is_scored], scores).statistic
    if isinstance(y, tbio.Survival):
        time = y.time[is_scored]
        is_comparable = y.event[is_scored, None] & (time[:, None] < time)
        return (scores[:, None] > scores)[is_comparable].mean()
    return roc_auc_score(y[is_scored], scores)


def evaluate_cohort(scenario: str, seed: int, args: argparse.Namespace) -> dict:
    planted_count, effect = SCENARIOS[scenario]
    rng = np.random.default_rng([seed, planted_count, round(10 * effect)])
    result = tbio.find_signature(
        *draw_samples(rng, (args.samples, args.features), scenario, args.outcome),
        args.ranker,
        args.model,
        half_samples=0,
        q_values=False,
        folds="loo" if args.loo else 5,
        max_features=args.max_features,
        random_draws=1,
        published_folds=5,
        random_state=seed,
    )
    metric, truth = result.headline_metric, result.cohort.outcome.chance_level
    if planted_count:
        shape = TEST_SAMPLE_COUNT, args.features
        truth = compute_true_metric(result, *draw_samples(rng, shape, scenario, args.outcome))
    low, high = result.held_out_interval[metric]
    return {
        "scenario": scenario,
        "truth": truth,
        "held_out": result.held_out[metric],
        "random": result.baselines["random"][metric],
        "published": result.published_protocol[metric],
        "covered": low <= truth <= high,
        "too_high": truth < low,
        "width": high - low,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--outcome", choices=["classes", "survival", "continuous"], default="classes"
    )
    parser.add_argument("--sets", type=int, default=200)
    parser.add_argument("--samples", type=int, default=50)
    parser.add_argument("--features", type=int, default=1000)
    parser.add_argument("--max-features", type=int, default=tbio.SizeRule.max_features)
    parser.add_argument("--ranker")
    parser.add_argument("--model")
    parser.add_argument("--loo", action="store_true", help="leave-one-out instead of 5 folds")
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument("--jobs", type=int, default=-1)
    args = parser.parse_args()
    jobs = (
        delayed(evaluate_cohort)(name, seed, args)
        for name in args.scenarios
        for seed in range(args.sets)
    )
    rows = pd.DataFrame(Parallel(n_jobs=args.jobs)(jobs))
    print(rows.groupby("scenario", sort=False).mean().round(3).to_string())


if __name__ == "__main__":
    main()
