import networkx as nx
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tbio.kernels.graph.adjacency import Graph
from tbio.kernels.graph.betweenness import compute_betweenness
from tbio.kernels.graph.propagation import propagate_capped, propagate_scores


def generate_graph(seed, n, directed, density=0.15):
    """A graph, and its weights as ``[from, to]``."""
    rng = np.random.default_rng(seed)
    w = rng.random((n, n)) * (rng.random((n, n)) < density) * (1 - np.eye(n))
    w = w if directed else np.maximum(w, w.T)
    edges = torch.tensor(np.array(w.nonzero()))
    return Graph.from_edges(edges, torch.tensor(w[w > 0]), n, directed=directed), w


def compute_transition_matrix(w, present):
    w = w * present * present[:, None]
    return (w / np.where(w.sum(1) > 0, w.sum(1), 1)[:, None]).T


@given(st.integers(0, 999), st.integers(1, 30), st.booleans())
def test_propagation_matches_linear_solve(seed, n, directed):
    (graph, w), rng = generate_graph(seed, n, directed), np.random.default_rng(seed)
    scores, present, dampings = rng.random((4, n)), rng.random((4, n)) < 0.8, [0, 0.5, 0.85, 0.99]
    actual = propagate_scores(
        graph, *(torch.tensor(np.array(a)) for a in (scores, dampings, present))
    )
    for s, d, retained, ranks in zip(scores, dampings, present, actual, strict=True):
        expected = np.linalg.solve(
            np.eye(n) - d * compute_transition_matrix(w, retained), (1 - d) * s
        )
        np.testing.assert_allclose(ranks, expected, atol=1e-6, rtol=0)


def test_random_walk_with_restart_matches_personalized_pagerank():
    graph, w = generate_graph(0, 40, directed=False)
    actual = propagate_scores(graph, torch.eye(40)[:1], 0.85)
    expected = nx.pagerank(nx.from_numpy_array(w), 0.85, {0: 1}, tol=1e-12, max_iter=500)
    assert actual.dtype == torch.float32
    np.testing.assert_allclose(actual[0], list(expected.values()), atol=1e-6)


@pytest.mark.parametrize("solve", [propagate_scores, propagate_capped])
def test_propagation_is_batch_invariant(solve):
    graph, _ = generate_graph(1, 50, directed=True)
    scores = torch.tensor(np.random.default_rng(0).random((37, 50)))
    dampings = torch.linspace(0, 0.95, 37).double()
    batched = solve(graph, scores, dampings)
    for index in (5, 36):
        assert torch.equal(
            solve(graph, scores[index : index + 1], dampings[index])[0], batched[index]
        )


def test_capped_iteration_matches_reference_loop():
    graph, w = generate_graph(2, 30, directed=True)
    ranks = initial = 4 * np.random.default_rng(0).random(30)
    change = 1
    while change > 0.01:
        previous, ranks = (
            ranks,
            initial / 2 + np.minimum(compute_transition_matrix(w, np.ones(30)) @ ranks / 2, 1),
        )
        change = np.sqrt(np.mean((ranks - previous) ** 2))
    assert np.isclose(ranks - initial / 2, 1).any()
    np.testing.assert_allclose(propagate_capped(graph, torch.tensor(initial[None]), 0.5)[0], ranks)


def test_non_convergence_raises_arithmetic_error():
    pair = Graph.from_edges(torch.tensor([[0, 1], [1, 0]]), torch.ones(2), 2, directed=False)
    with pytest.raises(ArithmeticError, match="No convergence"):
        propagate_scores(pair, torch.tensor([[1.0, 0.0]]), 1.0)


@given(st.integers(0, 999), st.integers(3, 40), st.booleans())
def test_betweenness_matches_networkx(seed, n, directed):
    graph, w = generate_graph(seed, n, directed, density=0.07)
    peer = nx.from_numpy_array(w, create_using=nx.DiGraph if directed else nx.Graph)
    expected = list(nx.betweenness_centrality(peer).values())
    np.testing.assert_allclose(compute_betweenness(graph, torch.arange(n), 1), expected, atol=1e-6)


@given(st.integers(0, 999), st.sets(st.integers(0, 11)), st.booleans())
def test_subgraph_keeps_edges_and_directions(seed, nodes, directed):
    graph, w = generate_graph(seed, 12, directed, density=0.4)
    nodes = sorted(nodes)
    part, expected = (
        graph.extract_subgraph(torch.tensor(nodes, dtype=torch.long)),
        w[nodes][:, nodes],
    )
    np.testing.assert_array_equal(part.incoming.to_dense(), expected.T)
    np.testing.assert_array_equal(part.to_unweighted().reversed.incoming.to_dense(), expected > 0)
