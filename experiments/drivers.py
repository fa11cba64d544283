"""The driver-gene benchmark of EMOGI and MTGCN on its published folds, found through ``TBIO_DATA``.

The directory ``driver_cpdb`` holds the tables that docs/prioritize.md describes.
"""

import argparse
import resource
import time

import numpy as np
import pandas as pd
from sklearn.metrics import auc, average_precision_score, precision_recall_curve, roc_auc_score

import tbio
from experiments.cohorts import get_data_directory
from experiments.genome import get_public_files, load_public_genome
from tbio.studies.prioritize.study import PrioritizationResult

ROWS = ("go", "no-gene-sets", "permuted", "tsgene", "tsgene-features")
TUNING_REPEATS = 2


def load_inputs(row: str, repeat_count: int) -> dict:
    """Return the arguments of `tbio.prioritize_genes` for one of `ROWS`."""
    directory = get_data_directory() / "driver_cpdb"
    features = directory / "features_12types.tsv.gz"
    if row.startswith("tsgene"):
        inputs = dict(zip(("network", "gene_sets", "positives"), load_public_genome(), strict=True))
        return inputs | {"features": features if row == "tsgene-features" else None}
    labels = pd.read_csv(directory / "genes.tsv.gz", sep="\t", index_col="gene")["label"].dropna()
    if row == "permuted":
        labels[:] = np.random.default_rng(0).permutation(labels)
    folds = pd.read_csv(directory / "folds_10x5.tsv.gz", sep="\t", index_col="gene")
    # KEGG is left out: the negatives may have been defined by its cancer pathways.
    files = get_public_files()
    annotations, ontology = files["gene_sets"][0], files["ontology"]
    return {
        "network": directory / "edges.tsv.gz",
        "gene_sets": None if row == "no-gene-sets" else tbio.read_gene_sets(annotations, ontology),
        "positives": labels.index[labels == 1],
        "negatives": labels.index[labels == 0],
        "features": features,
        "test_folds": folds.iloc[:, :repeat_count],
    }


def score_fold(fold: pd.DataFrame) -> pd.Series:
    """Recompute a fold's metrics with scikit-learn, with the trapezoid area that MTGCN reports."""
    is_known, scores = fold["truth"] == "known", fold["probability"]
    precision, recall, _ = precision_recall_curve(is_known, scores)
    return pd.Series(
        {
            "auprc": average_precision_score(is_known, scores),
            "trapezoid_auprc": auc(recall, precision),
            "auroc": roc_auc_score(is_known, scores),
        }
    )


def print_result(result: PrioritizationResult) -> None:
    table = pd.DataFrame(result.methods | result.baselines).loc[["auprc", "auroc"]].T
    table["matched_auroc"] = pd.Series(result.matched_auroc)
    table = table.join(pd.DataFrame(result.poorly_studied.metrics).T.add_prefix("poorly_studied_"))
    by_repeat = (
        result.predictions.groupby(["repeat", "fold"]).apply(score_fold).groupby("repeat").mean()
    )
    summary = {"all": by_repeat.mean(), "not tuned on": by_repeat[TUNING_REPEATS:].mean()}
    for part in (table, by_repeat, pd.DataFrame(summary).dropna(axis=1).T, result.evidence):
        print(part.round(4).to_string())
    low, high = result.held_out_interval["auprc"]
    print(f"95% interval of AUPRC: {low:.3f} to {high:.3f}", *result.caveats, sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--also", nargs="*", default=[])
    options = parser.parse_args()
    for row in options.rows:
        wall_start, cpu_start = time.perf_counter(), time.process_time()
        inputs = load_inputs(row, options.repeats)
        result = tbio.prioritize_genes(**inputs, also=options.also, cache=False)
        wall, cpu = time.perf_counter() - wall_start, time.process_time() - cpu_start
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(f"\n{row}: {wall:.0f} s, {cpu:.0f} CPU s, peak memory so far {peak:.1f} GB")
        print({stage: round(seconds, 1) for stage, seconds in result.seconds.items()})
        print_result(result)


if __name__ == "__main__":
    main()
