"""Held-out accuracy and size of the default signature on hard endpoints, beside an SVM's."""

import argparse

import pandas as pd

import tbio
from experiments.cohorts import iter_benchmark_endpoints
from tbio.data.splits import draw_nested_splits
from tbio.evaluation.nested import select_nested
from tbio.settings.signature import SignatureSettings
from tbio.studies.preparation import build_pipeline
from tbio.studies.selection.context import SelectionContext, prepare_context

METHODS = {"formula": ("distill", "ridge"), "svm": ("correlation", "svm")}


def evaluate_method(context: SelectionContext, method: str, seed: int, runtime) -> dict:
    """The headline metric and final size, as `find_signature` gives them, without its baselines."""
    data = context.data
    pipeline = build_pipeline(context.cohort, *METHODS[method], context.settings)
    splits = draw_nested_splits(data.outcome, data.patients, 5, 1, seed)
    nested = select_nested(pipeline, data, splits, runtime)
    usable_count = min(ranking.n_usable for ranking in nested.rankings)
    final = pipeline.select_candidate(
        nested.fits.concatenate_splits(splits.test_splits), usable_count
    )
    metrics = nested.held_out.predictions.summarize_metrics()
    return {"metric": metrics[data.outcome.headline_metric], "size": pipeline.sizes[final.index]}


def summarize_results(results: pd.DataFrame) -> pd.DataFrame:
    by_endpoint = results.groupby(["kind", "method", "tuning", "cohort", "endpoint"]).agg(
        metric=("metric", "mean"),
        size=("size", "median"),
        low=("size", "min"),
        high=("size", "max"),
    )
    by_endpoint = by_endpoint.reset_index().assign(stable=lambda table: table.high < 2 * table.low)
    halves = by_endpoint.assign(half=by_endpoint.tuning.map({True: "tuning", False: "other"}))
    return (
        pd.concat([halves, halves.assign(half="all")])
        .groupby(["kind", "half", "method"])
        .agg(
            endpoints=("metric", "size"),
            mean_metric=("metric", "mean"),
            median_size=("size", "median"),
            within_twofold=("stable", "sum"),
        )
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    options, runtime, rows = parser.parse_args(), tbio.Runtime.create(), []
    for metadata, x, y, patients in iter_benchmark_endpoints():
        methods = [
            name for name in options.methods if name == "formula" or metadata["kind"] == "classes"
        ]
        y = y.astype(str) if metadata["kind"] == "classes" else y
        context = prepare_context(x, y, SignatureSettings(), runtime, groups=patients)
        for method in methods:
            for seed in options.seeds:
                result = evaluate_method(context, method, seed, runtime)
                rows.append(metadata | {"method": method, "seed": seed} | result)
                print(*rows[-1].values(), sep="\t", flush=True)
    print(summarize_results(pd.DataFrame(rows)).round(3).to_string())


if __name__ == "__main__":
    main()
