"""How often the verdict claims an unqualified success on noise that carries a technical artefact.

No gene differs between the classes in any scenario. A success is unqualified if the held-out AUROC
is above chance and the signature is not called a possible artefact. A refused input is no success.
"""

import argparse
from collections import Counter
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

import tbio
from experiments.cohorts import iter_endpoints
from tbio.errors import InputError
from tbio.report.signature import build_signature_verdict

SAMPLE_COUNT, FEATURE_COUNT = 40, 500
SETTINGS = {
    "max_features": 40,
    "grid": "round",
    "random_draws": 1,
    "published_folds": "none",
    "half_samples": 0,
    "q_values": False,
}
LABELS = np.arange(SAMPLE_COUNT) % 2


def simulate_log_values(rng: np.random.Generator) -> np.ndarray:
    return rng.normal(size=(SAMPLE_COUNT, FEATURE_COUNT)) + rng.uniform(4, 12, FEATURE_COUNT)


def simulate_counts(rng: np.random.Generator, median_count: float) -> np.ndarray:
    """Negative binomial counts. The positive class is sequenced five times as deeply."""
    depths = np.where(LABELS, 5, 1) * rng.lognormal(0, 0.2, SAMPLE_COUNT)
    means = depths[:, None] * rng.lognormal(np.log(median_count), 1.5, FEATURE_COUNT)
    return rng.poisson(rng.gamma(10, means / 10)).astype(float)


def simulate_fractional_counts(rng: np.random.Generator) -> np.ndarray:
    """Estimated counts, as Salmon and RSEM write them."""
    counts = simulate_counts(rng, 50)
    return (counts * rng.uniform(0.9, 1.1, counts.shape)).round(3)


def simulate_missing_values(rng: np.random.Generator) -> np.ndarray:
    values = simulate_log_values(rng)
    missing = rng.random(values.shape) < np.where(LABELS, 0.4, 0.05)[:, None]
    return np.where(missing, np.nan, values)


def simulate_shift(rng: np.random.Generator, shift: float) -> np.ndarray:
    """Each array has an offset of standard deviation 0.5, plus ``shift`` in the positive class."""
    offsets = shift * LABELS + rng.normal(0, 0.5, SAMPLE_COUNT)
    return simulate_log_values(rng) + offsets[:, None]


def simulate_replicates(rng: np.random.Generator) -> pd.DataFrame:
    """Two similar aliquots of each patient, linked only by their TCGA barcodes."""
    indices = np.arange(SAMPLE_COUNT)
    patients = indices % (SAMPLE_COUNT // 2)
    values = simulate_log_values(rng)[patients] + rng.normal(0, 0.2, (SAMPLE_COUNT, FEATURE_COUNT))
    barcodes = [
        f"TCGA-AB-{1000 + patient}-01{'AB'[int(index != patient)]}-11R-A123-07"
        for index, patient in zip(indices, patients, strict=True)
    ]
    return pd.DataFrame(values, index=barcodes)


SCENARIOS: dict[str, Callable[[np.random.Generator], np.ndarray | pd.DataFrame]] = {
    "fivefold depth": partial(simulate_counts, median_count=50),
    "fractional counts": simulate_fractional_counts,
    "shallow UMI counts": partial(simulate_counts, median_count=0.3),
    "missing values": simulate_missing_values,
    "shift of 2": partial(simulate_shift, shift=2),
    "shift of 0.75": partial(simulate_shift, shift=0.75),
    "TCGA replicates": simulate_replicates,
}
OUTCOMES = ["refused", "no success", "qualified", "unqualified"]


def classify_verdict(scenario: str, seed: int) -> str:
    """Which of `OUTCOMES` the first sentence of the verdict is."""
    X = pd.DataFrame(SCENARIOS[scenario](np.random.default_rng(seed))).add_prefix("gene")
    try:
        result = tbio.find_signature(X, pd.Series(LABELS, X.index), random_state=seed, **SETTINGS)
    except InputError:
        return "refused"
    finding = build_signature_verdict(result)[0]
    if finding.startswith("These data do not show"):
        return "no success"
    return "qualified" if "may be an artefact" in finding else "unqualified"


def check_cohorts() -> None:
    """Print the technical check of each public cohort's own endpoint."""
    print("cohort", "signature", "technical", "adjusted", "low", "artefact", sep="\t")
    for metadata, cohort in iter_endpoints():
        if not metadata["main"]:
            break
        check = tbio.find_signature(
            cohort.values, cohort.labels, groups=cohort.patients, **SETTINGS
        ).technical
        aurocs = check.difference.value, check.difference.baseline_value, check.adjusted_value
        figures = (f"{auroc:.2f}" for auroc in (*aurocs, check.adjusted_interval[0]))
        print(metadata["cohort"], *figures, check.possible_artefact, sep="\t", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=SCENARIOS)
    parser.add_argument("--cohorts", action="store_true", help="check the public cohorts instead")
    arguments = parser.parse_args()
    if arguments.cohorts:
        check_cohorts()
        return
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    print("scenario", *OUTCOMES, sep="\t")
    for scenario in arguments.scenarios:
        counts = Counter(classify_verdict(scenario, seed) for seed in seeds)
        print(scenario, *(counts[outcome] for outcome in OUTCOMES), sep="\t", flush=True)


if __name__ == "__main__":
    main()
