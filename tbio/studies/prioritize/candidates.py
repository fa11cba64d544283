"""The gene tables, with the terms and known neighbours that contribute to each score."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tbio.data.gene_features import GeneFeatures
from tbio.data.splits import Indices
from tbio.kernels.sparse import SparseRows
from tbio.predictor.predictions import build_prediction_table
from tbio.studies.prioritize.problem import GeneRanking, PrioritizationProblem

CLASSES = np.array(["other", "known"])
_MAX_LISTED_TERMS = _MAX_LISTED_FEATURES = 3
_MAX_LISTED_NEIGHBOURS = 8


def build_gene_table(
    problem: PrioritizationProblem, ranking: GeneRanking, key_terms: Indices
) -> pd.DataFrame:
    """Return all genes in network order, with scores averaged over the repeats."""
    annotated, genes = problem.annotated_network, problem.annotated_network.network.genes.tolist()
    edges = annotated.graph.incoming_float32
    edges = edges.filter_entries(problem.targets.bool()[edges.columns])
    table = pd.DataFrame({"gene": genes, "score": ranking.scores})
    table["key_terms"] = annotated.count_enriched_terms(key_terms).numpy()
    table["own_terms"], table["neighbor_terms"] = _list_top_terms(problem, ranking, key_terms)
    table["n_known_neighbors"] = edges.lengths.cpu().numpy()
    table["known_neighbors"] = _join_top_names(edges, _MAX_LISTED_NEIGHBOURS, genes, ", ")
    table["degree"], table["annotations"] = annotated.network.degree, annotated.annotation_counts
    if problem.features is not None and ranking.feature_coefficients is not None:
        coefficients, indices = _assign_coefficients(problem, ranking.feature_coefficients)
        table["features"] = _list_top_features(problem.features, coefficients[indices])
    return table


def sort_by_rank(genes: pd.DataFrame) -> pd.DataFrame:
    table = genes.sort_values(["score", "key_terms", "gene"], ascending=[False, False, True])
    table.insert(0, "rank", np.arange(1, len(table) + 1))
    return table.reset_index(drop=True)


def build_held_out_table(problem: PrioritizationProblem, ranking: GeneRanking) -> pd.DataFrame:
    predictions, probabilities = ranking.held_out.predictions, ranking.held_out.probabilities
    table = build_prediction_table(probabilities.numpy(), CLASSES, predictions.predicted.numpy())
    table.insert(0, "id", problem.annotated_network.network.genes[predictions.rows.numpy()])
    folds = problem.splits.get_fold_numbers(predictions.fold.numpy())
    return table.assign(truth=CLASSES[predictions.y.numpy()], **folds)


def _list_top_terms(
    problem: PrioritizationProblem, ranking: GeneRanking, key_terms: Indices
) -> list[list[str]]:
    """List each gene's annotations, and its neighbours' terms, that add most to its score.

    For a method without coefficients, list the key terms with the highest feature values.
    """
    annotated, names = problem.annotated_network, problem.annotated_network.terms["name"].tolist()
    if not names:
        return [[""] * len(problem.y)] * 2
    if ranking.coefficients is None:
        is_key = np.isin(range(len(names)), key_terms)
        coefficients = problem.targets.new_tensor(np.tile(is_key, (1, 2)))
        model_indices = torch.zeros_like(problem.genes)
    else:
        coefficients, model_indices = _assign_coefficients(problem, ranking.coefficients)
    lists = []
    for block, weights in zip(annotated.term_features, coefficients.chunk(2, 1), strict=True):
        features = block.transposed
        offsets = features.repeat_per_entry((model_indices * len(names)).to(features.columns))
        entries = weights.flatten().index_select(0, offsets.add_(features.columns))
        contributions = features.with_values(entries.mul_(features.values))
        contributions = contributions.filter_entries(contributions.values > 0)
        lists.append(_join_top_names(contributions, _MAX_LISTED_TERMS, names, "; "))
    return lists


def _assign_coefficients(problem: PrioritizationProblem, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Append the mean to ``weights[outer folds, columns]``, and return each gene's row.

    That is the fold of the first repeat that tested the gene, or the mean if it is unlabelled.
    """
    indices = torch.full_like(problem.genes, len(weights))
    for index, fold in enumerate(problem.splits.outer):
        if fold.repeat == 0:
            indices[fold.test.rows] = index
    return torch.cat([weights, weights.mean(0, keepdim=True)]), indices


def _list_top_features(features: GeneFeatures, coefficients: Tensor) -> list[str]:
    """List the measurements that add most to each score, given ``coefficients[genes, columns]``."""
    products = (coefficients * features.values).unflatten(1, (2, -1)).sum(1)
    top_columns = SparseRows.from_dense(products).find_top_columns(_MAX_LISTED_FEATURES).tolist()
    names = features.table.columns.tolist()
    return [
        "; ".join(f"{names[column]} = {row[column]:.3g}" for column in columns if column >= 0)
        for row, columns in zip(features.table.to_numpy(), top_columns, strict=True)
    ]


def _join_top_names(matrix: SparseRows, count: int, names: list[str], separator: str) -> list[str]:
    top_columns = matrix.find_top_columns(count).tolist()
    return [separator.join(names[column] for column in row if column >= 0) for row in top_columns]
