"""Held-out C of the default signature on public survival cohorts, beside nested cv.glmnet."""

import argparse
import pickle
from hashlib import sha256
from pathlib import Path

import numpy as np
import pandas as pd

import tbio
from experiments.benchmarks.inputs import get_cached_directory
from experiments.benchmarks.nested_lasso import NestedLassoResult, run_nested_glmnet
from experiments.benchmarks.timing import time_cpu
from experiments.cohorts import get_data_directory, get_expression_directory
from tbio.data.cohort import Cohort
from tbio.data.dataset import Dataset
from tbio.data.splits import NestedSplits, draw_nested_splits
from tbio.evaluation.nested import NestedSelection, select_nested
from tbio.execution.runtime import Runtime
from tbio.settings.signature import SignatureSettings
from tbio.studies.preparation import build_pipeline
from tbio.studies.selection.context import prepare_context

# Training and test cohorts, and the C that the data's README gives for a dense ridge regression
# on the martingale residuals, with all shared genes standardised within each cohort.
EXTERNAL_BASELINES = {
    ("breast_NKI", "breast_GSE1992"): 0.74,
    ("breast_NKI", "breast_GSE4335"): 0.70,
    ("breast_NKI", "breast_neoadjuvant"): 0.67,
    ("breast_NKI", "tcga_brca"): 0.62,
    ("breast_NKI", "breast_VDX150"): 0.60,
    ("breast_NKI", "breast_METABRIC"): 0.59,
    ("dlbcl_lenz_chop", "dlbcl_lenz_rchop"): 0.67,
    ("lung_harvard", "lung_michigan"): 0.59,
}
# These settings leave the predictor unchanged.
_WITHOUT_EXTRAS = {"random_draws": 1, "published_folds": 3, "half_samples": 0, "q_values": False}
_U133A_COHORTS = ("breast_neoadjuvant", "breast_VDX150")


def get_survival_directory() -> Path:
    return get_data_directory() / "survival"


def list_cohorts() -> list[str]:
    return sorted(path.name.split(".")[0] for path in get_survival_directory().glob("*.samples.*"))


def load_survival_cohort(name: str) -> tuple[pd.DataFrame, tbio.Survival]:
    def read_table(suffix: str) -> pd.DataFrame:
        return pd.read_csv(get_survival_directory() / f"{name}{suffix}", sep="\t", index_col=0)

    samples = read_table(".samples.tsv.gz").rename(index=str)
    return read_table(".tsv.gz").rename(index=str).T, tbio.Survival(
        samples["time_years"], samples["event"]
    )


def load_by_symbol(name: str) -> tuple[pd.DataFrame, tbio.Survival]:
    """Return a cohort with each gene's probes averaged, if it is named by probe."""
    X, y = load_survival_cohort(name)
    if name == "breast_NKI":
        path = get_survival_directory() / f"{name}.features.tsv.gz"
    elif name in _U133A_COHORTS:
        path = get_expression_directory() / "GPL96.tsv.gz"
    else:
        return X, y
    return X.T.groupby(pd.read_csv(path, sep="\t", index_col=0)["symbol"]).mean().T, y


def get_glmnet_result(cohort: Cohort, splits: NestedSplits) -> NestedLassoResult:
    """Return nested ``cv.glmnet`` on ``splits``, from the cache if it has run."""
    key = sha256(np.c_[cohort.y, splits.test_masks.T].tobytes()).hexdigest()[:16]

    def write_result(directory: Path) -> None:
        peer = run_nested_glmnet(cohort.values, cohort.outcome, splits)
        (directory / "result").write_bytes(pickle.dumps(peer))

    directory = get_cached_directory(f"glmnet {key}", write_result)
    return pickle.loads((directory / "result").read_bytes())


def evaluate_cohort(name: str, options: argparse.Namespace) -> dict[str, float]:
    """Run the nested folds of `find_signature`, without its baselines and final model."""
    settings = SignatureSettings()
    context = prepare_context(*load_survival_cohort(name), settings, Runtime.create("cpu"))
    pipeline = build_pipeline(context.cohort, options.ranker, options.model, context.settings)

    def run_nested(data: Dataset) -> NestedSelection:
        splits = draw_nested_splits(data.outcome, data.patients, settings.cv.folds, 1, context.seed)
        return select_nested(pipeline, data, splits, Runtime.create("cpu"))

    seconds, nested = time_cpu(run_nested, context.data)
    peer = get_glmnet_result(context.cohort, nested.splits)
    rng = np.random.default_rng(list(name.encode()))
    shuffled = [run_nested(context.data.permute_labels(rng)) for _ in range(options.shuffles)]
    return {
        "tbio": nested.held_out.summarize_metrics()["c_index"],
        "glmnet": peer.compute_concordance(context.cohort.outcome, nested.splits),
        "shuffled": np.mean([run.held_out.summarize_metrics()["c_index"] for run in shuffled]),
        "genes": np.median([len(signature) for signature in nested.signatures]),
        "glmnet genes": np.median(peer.sizes),
        "glmnet empty": np.mean(peer.sizes == 0),
        "seconds": seconds,
        "glmnet seconds": peer.cpu_seconds,
    }


def summarize_cohorts(table: pd.DataFrame) -> pd.DataFrame:
    is_tuning = np.array([list_cohorts().index(name) % 2 == 1 for name in table.index])
    groups = {"all": table, "tuning half": table[is_tuning], "other half": table[~is_tuning]}
    aggregations = {column: "median" if "genes" in column else "mean" for column in table}
    summary = pd.DataFrame({name: rows.agg(aggregations) for name, rows in groups.items()}).T
    differences = [rows["tbio"] - rows["glmnet"] for rows in groups.values()]
    summary["gain"] = [difference.mean() for difference in differences]
    summary["gain SE"] = [difference.sem() for difference in differences]
    return summary


def evaluate_pair(train: str, test: str, options: argparse.Namespace) -> dict[str, float]:
    """Train on the genes that both cohorts measure, as the baseline does."""
    (X_train, y_train), (X_test, y_test) = load_by_symbol(train), load_by_symbol(test)
    shared = X_train.columns.intersection(X_test.columns)
    result = tbio.find_signature(
        X_train[shared], y_train, options.ranker, options.model, **_WITHOUT_EXTRAS
    )
    validation = tbio.evaluate_predictor(result, X_test[shared], y_test)
    lower, upper = validation.held_out_interval["c_index"]
    return {
        "shared": len(shared),
        "genes": len(result.signature),
        "tbio": validation.held_out["c_index"],
        "lower": lower,
        "upper": upper,
        "dense baseline": EXTERNAL_BASELINES[train, test],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=["nested", "external"], help="run this part only")
    parser.add_argument("--cohorts", nargs="+", help="the cohorts of the nested part")
    parser.add_argument("--shuffles", type=int, default=1, help="shuffled outcomes for each cohort")
    parser.add_argument("--ranker")
    parser.add_argument("--model")
    options = parser.parse_args()
    if options.part != "external":
        rows = {name: evaluate_cohort(name, options) for name in options.cohorts or list_cohorts()}
        table = pd.DataFrame(rows).T
        print(table.round(3).to_string(), summarize_cohorts(table).round(3).to_string(), sep="\n\n")
    if options.part != "nested":
        table = pd.DataFrame({pair: evaluate_pair(*pair, options) for pair in EXTERNAL_BASELINES}).T
        print(table.round(3).to_string(), table.mean().round(3).to_string(), sep="\n\n")


if __name__ == "__main__":
    main()
