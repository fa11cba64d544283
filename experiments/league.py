"""Every ranker with every model of the comparison study, over the 16 public cohorts."""

import argparse

import pandas as pd

import tbio
from experiments.cohorts import iter_endpoints
from tbio.rankers.filters import METHODS

DEFAULT, CHALLENGER = ("correlation", "svm"), ("aggregate", "svm")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--duel", action="store_true", help="only the default and the aggregate")
    parser.add_argument("--out", help="a file for every cohort's league")
    options = parser.parse_args()
    aggregate, mcfs = tbio.RankAggregate(list(METHODS)), tbio.MCFS(random_state=options.seed)
    rankers, models = (
        [*map(tbio.Filter, METHODS), aggregate, mcfs],
        [tbio.SVM(), tbio.DecisionTree(min_split=20, min_bucket=7), tbio.KNN(), tbio.NaiveBayes()],
    )
    if options.duel:
        rankers, models = [tbio.Filter(), aggregate], [tbio.SVM()]
    leagues = []
    for metadata, cohort in iter_endpoints():
        if not metadata["main"]:
            break
        result = tbio.compare_methods(
            cohort.values,
            cohort.labels,
            rankers,
            models,
            groups=cohort.patients,
            positive_label=cohort.positive_label,
            grid="sparse",
            random_draws=1,
            published_folds=3,
            random_state=options.seed,
        )
        leagues.append(result.league.assign(**metadata, auroc_of_picking=result.held_out["auroc"]))
        print(metadata["cohort"], result, flush=True)
    table = pd.concat(leagues)
    if options.out:
        table.to_csv(options.out, sep="\t", index=False)
    print_report(table)


def print_report(table: pd.DataFrame) -> None:
    means = table.pivot_table("auroc", "ranker", "model").sort_values("svm", ascending=False)
    with_svm = table[table.model == "svm"].groupby("ranker")
    means = means.assign(genes=with_svm["size"].median(), stability=with_svm["stability"].mean())
    print(means.round(3).to_string())
    leaders = table[table["rank"] == 1]
    print(
        f"Each cohort's leader: {leaders.auroc.mean():.3f}; "
        f"picking within the folds: {leaders.auroc_of_picking.mean():.3f}"
    )
    auroc = table.pivot_table("auroc", ["tuning", "cohort"], ["ranker", "model"])
    for tuning, difference in (auroc[CHALLENGER] - auroc[DEFAULT]).round(9).groupby("tuning"):
        print(
            f"Aggregate against the default, {'tuning' if tuning else 'other'} half: "
            f"{difference.mean():+.4f}; better in {(difference > 0).sum()}, "
            f"worse in {(difference < 0).sum()}"
        )


if __name__ == "__main__":
    main()
