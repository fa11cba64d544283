"""Held-out AUROC of correlation and an SVM on public cohorts, beside the same in scikit-learn."""

import argparse
import warnings

import numpy as np
import pandas as pd
from sklearn.feature_selection import SelectKBest, f_classif
from sklearn.impute import SimpleImputer
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import tbio
from experiments.cohorts import iter_endpoints
from tbio.evaluation.size import select_size
from tbio.settings.signature import SizeRule
from tbio.studies.signature.result import SignatureResult

PEER_SIZES = [5, 10, 20, 50, 100, 200, 500]
OTHER_RULES = {
    "best": SizeRule("best", "auroc"),
    "near_best": SizeRule("near_best", "auroc"),
}


def compute_scikit_learn_auroc(result: SignatureResult) -> float:
    """The peer, on tbio's outer and inner folds and its log-scale values."""
    x, y = result.cohort.values, result.cohort.y
    steps = SimpleImputer(), SelectKBest(f_classif), StandardScaler(), SVC(class_weight="balanced")
    aurocs = []
    for fold in result.nested.splits.outer:
        train, test = np.setdiff1d(np.arange(len(y)), fold.test.rows), fold.test.rows
        inner = [np.isin(train, block.rows) for block in fold.inner]
        search = GridSearchCV(
            make_pipeline(*steps),
            {"selectkbest__k": PEER_SIZES},
            scoring="roc_auc",
            cv=[(np.flatnonzero(~rows), np.flatnonzero(rows)) for rows in inner],
        )
        with warnings.catch_warnings(action="ignore"):
            scores = search.fit(x[train], y[train]).decision_function(x[test])
        aurocs.append(roc_auc_score(y[test], scores))
    return float(np.mean(aurocs))


def compute_rule_auroc(rule: SizeRule, result: SignatureResult) -> float:
    fits, plan = result.nested.fits, result.nested.splits
    chosen = [
        select_size(rule, fits.concatenate_splits(fold.inner), result.pipeline.sizes, True)
        for fold in plan.outer
    ]
    return fits.concatenate_splits(plan.test_splits, chosen).summarize_metrics()["auroc"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-mcfs", action="store_true")
    options = parser.parse_args()
    rows = []
    for metadata, cohort in iter_endpoints():

        def run_study(ranker="correlation", cohort=cohort) -> SignatureResult:
            return tbio.find_signature(
                cohort.values,
                cohort.labels,
                ranker,
                "svm",
                groups=cohort.patients,
                positive_label=cohort.positive_label,
                published_folds=5,
                random_state=options.seed,
            )

        result = run_study()
        row = metadata | {"tbio": result.held_out["auroc"], "genes": len(result.signature)}
        row |= {
            "scikit-learn": compute_scikit_learn_auroc(result),
            "random": result.baselines["random"]["auroc"],
        }
        row |= {name: compute_rule_auroc(rule, result) for name, rule in OTHER_RULES.items()}
        if not options.no_mcfs:
            row["mcfs"] = run_study(tbio.MCFS(random_state=options.seed)).held_out["auroc"]
        rows.append(row)
        print(metadata["cohort"], metadata["endpoint"], flush=True)
    table = pd.DataFrame(rows)
    groups = {
        "16 cohorts": table.main,
        "tuning half": table.main & table.tuning,
        "other half": table.main & ~table.tuning,
        "hard endpoints": table.hard,
    }
    metrics = table.drop(columns=["main", "hard", "tuning"]).set_index(["cohort", "endpoint"])
    aggregations = dict.fromkeys(metrics, "mean") | {"genes": "median"}
    means = pd.DataFrame(
        {name: metrics[rows.to_numpy()].agg(aggregations) for name, rows in groups.items()}
    )
    print(metrics.round(3).to_string(), means.T.round(3).to_string(), sep="\n\n")


if __name__ == "__main__":
    main()
