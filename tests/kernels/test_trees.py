"""The batched trees against a C4.5 written for one tree, straight from its description."""

from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import entr, ndtri

import tbio
from tbio.kernels.blocks import BlockExecutor
from tbio.kernels.trees import c45
from tbio.kernels.trees.c45 import C45Grower, prune_trees
from tbio.kernels.trees.growth import rank_features
from tbio.kernels.trees.importance import FIXED_POINT, add_importances_, sum_interdependencies
from tbio.rankers.mcfs_sampling import TreeSampler, draw_plan


def compute_entropy(y):
    return entr(np.bincount(y) / len(y)).sum() / np.log(2)


def find_best_split(x, y, n_classes, priority):
    n, candidates = len(y), []
    min_leaf_size = min(25, max(2, 0.1 * n / n_classes))
    for column in range(x.shape[1]):
        order = np.argsort(x[:, column])
        v, c = x[order, column], y[order]
        cuts = [
            index
            for index in range(1, n)
            if min_leaf_size <= index <= n - min_leaf_size and v[index - 1] < v[index]
        ]
        gains = [
            compute_entropy(y)
            - (index * compute_entropy(c[:index]) + (n - index) * compute_entropy(c[index:])) / n
            for index in cuts
        ]
        if cuts and (gain := max(gains) - np.log2(len(cuts)) / n) > 1e-6:
            index = cuts[np.argmax(np.array(gains) > max(gains) - 1e-9)]
            candidates.append(
                (
                    gain,
                    gain / compute_entropy(np.arange(n) < index),
                    column,
                    (v[index - 1] + v[index]) / 2,
                )
            )
    candidates = [
        split for split in candidates if split[0] >= np.mean([s[0] for s in candidates]) - 1e-3
    ]
    candidates = [split for split in candidates if split[1] >= max(s[1] for s in candidates) - 1e-6]
    return max(candidates, key=lambda split: priority[split[2]], default=None)


def estimate_pessimistic_errors(n, errors):
    if not errors:
        return n * (1 - 0.25 ** (1 / n))
    z, f = ndtri(0.75), (errors + 0.5) / n
    return (
        n
        * (f + z * z / (2 * n) + z * np.sqrt(f * (1 - f) / n + z * z / (4 * n * n)))
        / (1 + z * z / n)
    )


def grow_tree(x, y, rows, train, n_classes, priority):
    counts = np.bincount(y[rows])
    errors = len(rows) - counts.max()
    leaf = {
        "label": counts.argmax(),
        "errors": errors,
        "estimate": estimate_pessimistic_errors(len(rows), errors),
    }
    split = (
        find_best_split(x[rows], y[rows], n_classes, priority)
        if errors and len(rows) >= 4
        else None
    )
    if split is None:
        return leaf
    _, ratio, column, midpoint = split
    threshold = max(value for value in x[train, column] if value <= midpoint)
    left = x[rows, column] <= threshold
    children = [grow_tree(x, y, rows[side], train, n_classes, priority) for side in (left, ~left)]
    subtree = {name: sum(child[name] for child in children) for name in ("errors", "estimate")}
    if subtree["errors"] >= errors or leaf["estimate"] <= subtree["estimate"] + 0.1:
        return leaf | {"errors": subtree["errors"]}
    return subtree | {
        "column": column,
        "threshold": threshold,
        "ratio": ratio,
        "rows": len(rows),
        "children": children,
    }


def predict_row(node, row):
    while "children" in node:
        node = node["children"][int(row[node["column"]] > node["threshold"])]
    return node["label"]


def iter_split_nodes(node, ancestors=()):
    if "children" in node:
        yield node, ancestors[:5]
        for child in node["children"]:
            yield from iter_split_nodes(child, (node, *ancestors))


def check_against_oracle(n, n_classes, decimals, tile_cells, seed, subsets=2):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(n) % n_classes)
    x = (rng.normal(size=(n, 8)) + 0.8 * y[:, None] * rng.random(8)).round(decimals)
    sampler = TreeSampler(
        tbio.MCFS(m=4, s=subsets, t=2, balance=False), y, n_classes, range(8), seed
    )
    (plan, priority), values = (
        draw_plan([(sampler, 0)], torch.device("cpu")),
        torch.tensor(x)[:, None],
    )
    columns, classes = torch.arange(8)[None], torch.tensor(y)[:, None]
    ranked = rank_features(
        lambda part: values[..., part], columns, classes, n_classes, BlockExecutor()
    )
    levels = C45Grower(ranked, plan, priority, tile_cells).grow_levels()
    is_retained, accuracies = prune_trees(levels)

    importance, edges = np.zeros(8), Counter()
    for subset, draw in zip(plan.subset_of_tree, plan.draw_of_tree, strict=True):
        features = plan.subsets[subset].numpy()
        train, test = np.split(plan.draws[draw].numpy(), [plan.n_train])
        tree = grow_tree(x[:, features], y, train, train, n_classes, priority[draw].numpy())
        is_correct = (
            np.array([predict_row(tree, row) for row in x[np.ix_(test, features)]]) == y[test]
        )
        accuracy = np.mean([is_correct[y[test] == label].mean() for label in range(n_classes)])
        for node, ancestors in iter_split_nodes(tree):
            child = features[node["column"]]
            importance[child] += accuracy**2 * node["ratio"] * (node["rows"] / len(train)) ** 0.5
            for ancestor in ancestors:
                if (parent := features[ancestor["column"]]) != child:
                    edges[parent * 8 + child] += node["ratio"] * node["rows"] / ancestor["rows"]

    sums = torch.zeros(8, dtype=torch.int64)
    add_importances_(sums, levels, is_retained, accuracies**2, v=0.5)
    np.testing.assert_allclose(sums / FIXED_POINT, importance, atol=1e-3)
    pairs, weights = sum_interdependencies(levels, is_retained, 8)
    actual_edges = dict(zip(pairs.tolist(), (weights / FIXED_POINT).tolist(), strict=True))
    assert actual_edges == pytest.approx(dict(edges), abs=1e-3)


@given(
    st.integers(16, 50),
    st.integers(2, 5),
    st.sampled_from([0, 1, 6]),
    st.sampled_from([100, 10**6]),
    st.integers(0, 999),
)
def test_small_trees_match_reference_c45(n, n_classes, decimals, tile_cells, seed):
    check_against_oracle(n, n_classes, decimals, tile_cells, seed)


@pytest.mark.parametrize(("n", "n_classes"), [(127, 2), (128, 2), (63, 4), (220, 3)])
def test_trees_match_at_the_limits_of_8_bit_keys(n, n_classes):
    check_against_oracle(n, n_classes, 2, 10**6, seed=1, subsets=1)


@pytest.mark.parametrize("decimals", [0, 6])
@pytest.mark.parametrize("run_length", [1, 2, 3, 4])
def test_tables_of_cut_runs_match_single_cuts(monkeypatch, run_length, decimals):
    rng = np.random.default_rng(run_length)
    x, y = rng.normal(size=(27, 800)).round(decimals), np.arange(27) % 3 == 0
    ranker, scores = tbio.MCFS(m=400, s=12), []
    monkeypatch.setattr(c45, "_MAX_RUN_LENGTH", run_length)
    for single_cut_cost in (0, np.inf):
        monkeypatch.setattr(c45, "_SINGLE_CUT_COST", single_cut_cost)
        scores.append(ranker.fit(x, y).scores_)
    assert np.count_nonzero(scores[0]) > 20
    np.testing.assert_array_equal(*scores)
