"""The kernels of the consensus study."""

from functools import cache, partial

import numpy as np
import pandas as pd
import torch

import tbio
from tbio.execution.runtime import Runtime
from tbio.io.network import as_network
from tbio.kernels.graph.betweenness import compute_betweenness as betweenness
from tbio.rankers.node_map import build_network_graph
from tbio.studies.cohort_simulation import simulate_cohorts


@cache
def get_simulation(full: bool):
    return simulate_cohorts(*((8, 4, 150, 17_000) if full else (3, 3, 30, 100)))


@cache
def get_scored_network(full: bool):
    network = as_network(get_simulation(full).edges)
    return network, np.random.default_rng(0).random((1000 if full else 3, len(network.genes)))


def propagate_scores(settings: dict, device: str, full: bool) -> np.ndarray:
    network, scores = get_scored_network(full)
    ranker = tbio.NetRank(network, device=device, **settings)
    return ranker.propagate(pd.DataFrame(scores, columns=network.genes)).to_numpy()


def run_coexpression(device: str, full: bool) -> np.ndarray:
    cohort = get_simulation(full).cohorts[-2]
    ranker = tbio.NetRank("coexpression", damping="auto", correlation="spearman", device=device)
    return ranker.fit(cohort.values, cohort.phenotype).scores_


def compute_betweenness(device: str, full: bool) -> np.ndarray:
    runtime = Runtime.create(device)
    graph = build_network_graph(get_scored_network(full)[0], True, runtime.device)
    sources = torch.arange(2000 if full else 20, device=runtime.device)
    return betweenness(graph, sources, runtime.chunk_bytes).cpu().numpy()


def run_study(device: str, full: bool) -> np.ndarray:
    simulated = get_simulation(full)
    options = {} if full else {"size": 10, "repeats": 1, "random_draws": 2, "permutations": 4}
    result = tbio.find_consensus(
        simulated.cohorts, simulated.edges, gene_sets=simulated.gene_sets, device=device, **options
    )
    metrics = result.performance[["held_out", "random", "published_universal"]].to_numpy()
    return np.r_[metrics.ravel(), result.signature.p_value]


CASES = {
    "NetRank": (partial(propagate_scores, {}), 1e-6, 1000),
    "NetRank, relative": (partial(propagate_scores, {"relative": True}), 1e-6),
    "NetRank, as published": (partial(propagate_scores, {"as_published": True}), 1e-9),
    "NetRank, co-expression": (run_coexpression, 2e-2),
    "betweenness": (compute_betweenness, 1e-6, 2000),
    "consensus study": (run_study, 5e-2),
}
