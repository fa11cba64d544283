"""Each ranker, fitted once on all samples."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.tree import DecisionTreeClassifier

import tbio
from experiments.benchmarks import inputs
from experiments.benchmarks.inputs import (
    COHORTS,
    PAPER,
    SEED,
    SMALL,
    CohortInput,
    GenomeInput,
    PartitionInput,
)
from experiments.benchmarks.originals import run_r, run_weka
from experiments.benchmarks.row import Case, Row, Timing
from experiments.benchmarks.timing import (
    compute_max_difference,
    count_cores,
    time_cpu,
    time_repeatedly,
    time_sampled_parts,
)

LOOP_PEER = "scikit-learn loop"
EVALUATORS = {
    "chi2": "ChiSquared",
    "info_gain": "InfoGain",
    "gain_ratio": "GainRatio",
    "symmetrical_uncertainty": "SymmetricalUncert",
    "one_r": "OneR",
    "relieff": "ReliefF",
}
PAPER_CELLS = PAPER.samples * PAPER.features
_COMPARED_PICKS = 20


def prepare_fit(ranker, x: np.ndarray, y: np.ndarray, peers: dict) -> Case:
    return Case(partial(ranker.fit, x, y), peers, lambda fitted: fitted.scores_)


def subsample_columns(x: np.ndarray, cells: float) -> tuple[np.ndarray, int]:
    """About that many cells, as evenly spaced columns; and their spacing."""
    step = int(np.ceil(x.size / cells))
    return np.ascontiguousarray(x[:, ::step]), step


def prepare_correlation(cohort: CohortInput) -> Case:
    x, y = cohort.load_arrays()

    def rank_features() -> tuple[np.ndarray, np.ndarray]:
        classes, centred = np.eye(cohort.classes)[y], x - x.mean(0)
        class_fractions = classes.mean(0)
        products = abs((classes - class_fractions).T @ centred) / classes.std(0)[:, None]
        scores = (
            class_fractions @ products / np.sqrt(len(y) * np.einsum("ij,ij->j", centred, centred))
        )
        return scores, np.argsort(-scores)

    def time_numpy(actual: np.ndarray) -> Timing:
        seconds, (scores, _) = time_repeatedly(rank_features)
        return Timing(seconds, compute_max_difference(actual, scores))

    return prepare_fit(tbio.Filter(device="cpu"), x, y, {"NumPy": time_numpy})


def prepare_weka_filter(method: str, cohort: CohortInput) -> Case:
    (x, y), ranker = cohort.load_arrays(), tbio.Filter(method, device="cpu")

    def time_on_subsample(peer, cells: float, actual: np.ndarray) -> Timing:
        part, step = subsample_columns(x, cells)
        seconds, scores = peer(part)
        # ReliefF's neighbours depend on all the columns.
        actual = ranker.fit(part, y).scores_ if method == "relieff" and step > 1 else actual[::step]
        # OneR's scores depend on random folds, which differ from Weka's.
        difference = None if method == "one_r" else compute_max_difference(actual, scores)
        return Timing(seconds * x.size / part.size, difference, step > 1)

    def score_with_weka(part: np.ndarray) -> tuple[float, np.ndarray]:
        return run_weka(EVALUATORS[method], np.c_[y, part])

    def score_with_fast_select(part: np.ndarray) -> tuple[float, np.ndarray]:
        from fast_select import ReliefF

        peer = ReliefF(n_neighbors=10, backend="cpu", n_jobs=count_cores()).fit(
            part[:, :20].copy(), y
        )
        return time_repeatedly(lambda: peer.fit(part, y).feature_importances_)

    # ReliefF's work grows with the square of the samples.
    cells = {"one_r": 15_000 * (len(y) / 50) ** 0.5, "relieff": PAPER_CELLS * 50 / len(y)}
    peers = {"Weka": partial(time_on_subsample, score_with_weka, cells.get(method, PAPER_CELLS))}
    if method == "relieff":
        peers["fast-select"] = partial(
            time_on_subsample, score_with_fast_select, 40 * cells[method]
        )
    return prepare_fit(ranker, x, y, peers)


def prepare_aggregate(cohort: CohortInput) -> Case:
    return prepare_fit(tbio.RankAggregate(device="cpu"), *cohort.load_arrays(), {})


def prepare_mcfs(coverage: int, cohort: CohortInput) -> Case:
    """Each feature is in ``coverage`` subsets."""
    (x, y), size = cohort.load_arrays(), round(cohort.features**0.5)
    subsets = round(coverage * cohort.features / size)

    def compute_dissimilarity(actual: np.ndarray, expected: np.ndarray) -> float | None:
        # With a few trees a feature, both are mostly noise.
        return 1 - np.corrcoef(actual, expected)[0, 1] if coverage == 100 else None

    def time_rmcfs(actual: np.ndarray) -> Timing:
        part, step = subsample_columns(x, PAPER_CELLS if coverage == 100 else 300_000)
        # A tree's cost grows with about the square of its rows.
        count = count_cores() * max(
            round(400 * (50 / max(len(y), 50)) ** 2 * 226 / max(size, 226)), 2
        )
        seconds, scores = run_r("rmcfs", "mcfs", np.c_[y, part], size, count, count_cores())
        return Timing(
            seconds * subsets / count, compute_dissimilarity(actual[::step], scores), True
        )

    def grow_trees(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        importance = np.zeros(size)
        for _ in range(5):
            train, test = np.split(rng.permutation(len(y)), [int(0.66 * len(y))])
            tree = DecisionTreeClassifier(criterion="entropy", min_samples_leaf=2)
            is_correct = tree.fit(values[train], y[train]).predict(values[test]) == y[test]
            importance += is_correct.mean() * tree.feature_importances_
        return importance

    def time_subset(number: int, _: int) -> tuple[float, pd.Series]:
        rng = np.random.default_rng(number)
        columns = rng.choice(cohort.features, size, replace=False)
        seconds, importance = time_cpu(grow_trees, x[:, columns], rng)
        return seconds, pd.Series(importance, columns)

    def time_loop(actual: np.ndarray) -> Timing:
        seconds, results = time_sampled_parts(time_subset, range(subsets))
        scores = (
            pd.concat([importances for (importances,) in results.values()]).groupby(level=0).mean()
        )
        return Timing(
            seconds, compute_dissimilarity(actual[scores.index], scores), len(results) < subsets
        )

    ranker = tbio.MCFS(s=None if coverage == 100 else subsets, device="cpu")
    return prepare_fit(ranker, x, y, {"rmcfs": time_rmcfs, LOOP_PEER: time_loop})


def prepare_mrmr(data: CohortInput | PartitionInput) -> Case:
    """The peers start from values that are already binned."""
    (x, y), picks = data.load_arrays(), min(500, data.features)

    def discretize_values(values: np.ndarray) -> np.ndarray:
        z = (values - values.mean(0)) / values.std(0, ddof=1).clip(min=1e-300)
        return (z > 1).astype(np.int8) + (z >= -1)

    def fit_first_picks(part: np.ndarray):
        return tbio.MRMR(_COMPARED_PICKS, picks=_COMPARED_PICKS, device="cpu").fit(part, y)

    def get_top_scores(fitted) -> np.ndarray:
        return fitted.scores_[fitted.order_[:_COMPARED_PICKS]]

    def time_praznik(actual: np.ndarray) -> Timing:
        part, step = subsample_columns(x, 20e6 if data.size != "large" else 10_000 * len(y) ** 0.75)
        seconds, nats = run_r(
            "praznik", "mrmr", np.c_[y, discretize_values(part)], picks, count_cores()
        )
        actual = actual if step == 1 else get_top_scores(fit_first_picks(part))
        difference = compute_max_difference(actual, nats[:_COMPARED_PICKS] / np.log(2))
        return Timing(seconds * x.size / part.size, difference, step > 1)

    def time_fast_select(_: np.ndarray) -> Timing:
        """It scores all pairs of features first, so its time grows with their square."""
        from fast_select import mRMR

        part, step = subsample_columns(x, 30_000 * len(y) ** 0.5)
        states, peer = discretize_values(part), mRMR(_COMPARED_PICKS, backend="cpu")
        peer.fit(states[:, :_COMPARED_PICKS].copy(), y)
        seconds, picked = time_repeatedly(lambda: peer.fit(states, y).top_features_)
        overlap = np.isin(fit_first_picks(part).order_[:_COMPARED_PICKS], picked).mean()
        return Timing(seconds * (x.size / part.size) ** 2, 1 - overlap, step > 1)

    peers = {"praznik": time_praznik} | (
        {} if data.size == "large" else {"fast-select": time_fast_select}
    )
    return Case(partial(tbio.MRMR(picks, device="cpu").fit, x, y), peers, get_top_scores)


def prepare_netrank(vectors: int, genome: GenomeInput) -> Case:
    network = genome.load_network()
    values = abs(np.random.default_rng(SEED).normal(0, 0.2, (vectors, len(network.genes))))
    source, target = network.edges.astype(np.int32)
    transition_weights = 0.5 * network.weights / np.bincount(source, network.weights)[source]
    transition = sparse.csr_array((transition_weights, (target, source)))

    def iterate_ranks(ranks: np.ndarray) -> np.ndarray:
        """Power iteration, stopped at the same change as tbio's."""
        actual, tolerance, change = 0.5 * ranks, 0.5e-7 * ranks.max(), np.inf
        while change > tolerance:
            previous, ranks = ranks, actual + transition @ ranks
            change = np.abs(ranks - previous).max()
        return ranks

    def time_scipy(batch_size: int, actual: np.ndarray) -> Timing:
        def time_block(start: int, _: int) -> tuple[float, np.ndarray]:
            seconds, ranks = time_cpu(
                iterate_ranks, values[start : start + batch_size].T.squeeze().copy()
            )
            return seconds, ranks.T[..., :100]

        starts = range(0, vectors, batch_size)
        seconds, results = time_sampled_parts(time_block, starts)
        errors = [
            compute_max_difference(actual[start_index : start_index + batch_size], expected)
            for start_index, (expected,) in results.items()
        ]
        return Timing(seconds, max(errors), len(results) < len(starts))

    scores = pd.DataFrame(values, columns=network.genes)
    return Case(
        partial(tbio.NetRank(network, device="cpu").propagate, scores),
        {"SciPy": partial(time_scipy, 1), "SciPy in blocks": partial(time_scipy, 20)},
        lambda ranks: ranks[network.genes[:100]].to_numpy(),
    )


ROWS = [
    *(
        Row("MCFS", partial(prepare_mcfs, 100), one, {"rmcfs": 50, LOOP_PEER: 40})
        for one in (SMALL, PAPER)
    ),
    *(Row("MCFS, 1% of the subsets", partial(prepare_mcfs, 1), one) for one in COHORTS[2:]),
    *(
        Row("mRMR", prepare_mrmr, one, {"praznik": 20})
        for one in (*inputs.PARTITIONS, *COHORTS[2:])
    ),
    Row("NetRank, 1,000 vectors", partial(prepare_netrank, 1000), inputs.GENOMES[0]),
    Row(
        "NetRank, 1,000 vectors",
        partial(prepare_netrank, 1000),
        inputs.SIMULATED_GENOME,
        {"SciPy": 5},
    ),
    Row("NetRank, 200 vectors", partial(prepare_netrank, 200), inputs.GENOMES[2]),
    *(Row("correlation", prepare_correlation, cohort) for cohort in COHORTS),
    *(
        Row(method, partial(prepare_weka_filter, method), cohort, {"Weka": 10})
        for method in EVALUATORS
        # The four scores of one discretisation differ in nothing that grows.
        for cohort in (COHORTS if method in ("info_gain", "one_r", "relieff") else COHORTS[:2])
    ),
    *(
        Row("aggregate", prepare_aggregate, cohort)
        for cohort in (SMALL, PAPER, inputs.FIVE_CLASSES)
    ),
]
