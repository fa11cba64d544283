"""Evaluation of signatures on the cohorts of a held-out cancer type."""

import numpy as np
import pandas as pd

from tbio.data.splits import Indices, draw_repeated_folds
from tbio.evaluation.degree_matched import draw_degree_matched_permutations
from tbio.evaluation.difference import PairedDifference
from tbio.evaluation.intervals import Intervals
from tbio.execution.runtime import Runtime
from tbio.settings.consensus import ConsensusSettings
from tbio.studies.consensus import transfer
from tbio.studies.consensus.collection import CohortCollection
from tbio.studies.consensus.ranking import Signatures
from tbio.studies.consensus.votes import select_universal_signature

BASELINES = ("random", "hubs", "correlation")
PUBLISHED = ("published_correlation", "published_ranker", "published_universal")
SCORE_COLUMNS = ["held_out", *BASELINES, *PUBLISHED]
_SECONDS_PER_PCA = 4e-4


def score_cohorts(
    collection: CohortCollection,
    voting: list[Signatures],
    training: list[Signatures],
    settings: ConsensusSettings,
    runtime: Runtime,
) -> pd.DataFrame:
    """Return a row of `SCORE_COLUMNS` for each cohort. Each is 0.5 by chance and 1 at best."""
    size, cv, indices = settings.signature.size, settings.cv, np.arange(len(voting))

    def select_consensus(signatures: list[Signatures], method: str, voters: Indices) -> Indices:
        ballots = [signatures[index].get_genes(method) for index in voters]
        return select_universal_signature(ballots, collection.types[voters], size)

    consensus_by_group = {
        group: [select_consensus(voting, method, voters) for method in ("ranker", "correlation")]
        for group, voters in collection.select_voters().items()
    }
    published_consensus = select_consensus(training, "ranker", indices)
    hub_genes = np.argsort(-collection.degree, kind="stable")[:size]
    own_genes = [(each.get_genes("correlation"), each.get_genes()) for each in training]
    published_tests = [~each.row_mask for each in training]

    def score_cohort(index: int) -> dict[str, object]:
        member = collection.members[index]
        cohort, column_of_gene = member.cohort, np.full(len(collection.genes), -1)
        column_of_gene[member.genes] = np.arange(len(member.genes))
        outcome, rng = cohort.outcome, member.create_rng(settings.random_state, "folds")
        consensus = *consensus_by_group[collection.groups[index]], hub_genes
        signature, correlation, hubs = (column_of_gene[genes] for genes in consensus)
        signature = signature[signature >= 0]
        tests = draw_repeated_folds(outcome, cohort.patients, cv.folds, cv.repeats, rng)
        degrees = collection.degree[member.genes]
        random = draw_degree_matched_permutations(degrees, settings.random_draws, rng)[:, signature]
        x = transfer.gather_signatures(cohort.values, [signature, hubs, correlation, *random])
        held_out = transfer.compute_held_out_performance(x, outcome, tests, cv.components, runtime)
        columns = [column_of_gene[genes] for genes in (*own_genes[index], published_consensus)]
        x = transfer.gather_signatures(cohort.values, columns)
        published = transfer.compute_published_performance(x, outcome, published_tests[index])
        scores = [held_out[0], held_out[3:].numpy().mean(), *held_out[1:3], *published]
        return {
            "samples": len(outcome),
            "genes_measured": len(signature),
            "metric": outcome.headline_metric,
            **dict(zip(SCORE_COLUMNS, map(float, scores), strict=True)),
        }

    pca_count = len(indices) * cv.folds * cv.repeats * settings.random_draws
    rows = runtime.plan_workers(_SECONDS_PER_PCA * pca_count).map(score_cohort, indices.tolist())
    return collection.descriptions.join(pd.DataFrame(rows))


def restore_metric_scale(table: pd.DataFrame) -> pd.DataFrame:
    """Convert the scores of continuous outcomes back to Spearman's r."""
    table, scores = table.copy(), table[SCORE_COLUMNS]
    table[SCORE_COLUMNS] = scores.mask(table["metric"] == "spearman", 2 * scores - 1, axis=0)
    table.insert(list(table).index("hubs"), "gain", table["held_out"] - table["random"])
    return table


def compute_metric_intervals(table: pd.DataFrame, groups: Indices) -> Intervals:
    intervals = {}
    for metric, rows in table.dropna(subset="held_out").groupby("metric"):
        values = rows["held_out"].to_numpy()
        low, high = transfer.compute_clustered_interval(values, groups[rows.index])
        # Cohorts that all score perfectly have zero variance: apply the rule of three.
        low = min(low, float(values.mean() - 3 / rows["samples"].sum()))
        intervals[str(metric)] = max(low, -1.0 if metric == "spearman" else 0.0), min(high, 1.0)
    return intervals


def compute_gain(table: pd.DataFrame, baseline: str, groups: Indices) -> PairedDifference:
    """Compare the signature with ``baseline`` over cohorts, on the scale of an AUROC."""
    scored = table[["held_out", baseline]].dropna()
    differences = scored["held_out"] - scored[baseline]
    low, high = transfer.compute_clustered_interval(differences.to_numpy(), groups[scored.index])
    value, baseline_value = scored.mean().tolist()
    counts = {"cohorts_ahead": int((differences > 1e-9).sum())}
    return PairedDifference(value, baseline_value, max(low, -1.0), min(high, 1.0), counts)
