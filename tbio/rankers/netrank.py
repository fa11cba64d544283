"""NetRank (Winter et al. 2012): univariate associations, propagated over a gene network."""

import warnings
from collections.abc import Mapping, Sequence
from itertools import chain
from math import ceil
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from tbio.data.dataset import Dataset, as_tensor
from tbio.data.ranking import Ranking
from tbio.errors import InputError
from tbio.estimator import RandomState, draw_seed
from tbio.execution.runtime import Runtime, partition_range
from tbio.io.delimited import FilePath
from tbio.io.gene_tables import as_gene_scores
from tbio.io.network import NetworkLike, as_network
from tbio.kernels.graph.propagation import MAX_DAMPING
from tbio.rankers.association import DetailedRanking
from tbio.rankers.base import Ranker
from tbio.rankers.netrank_folds import FoldRanker
from tbio.rankers.node_map import (
    FeatureNodeMap,
    assign_tissue_layers,
    build_network_graph,
    locate_probes,
)

COEXPRESSION = "coexpression"
_AUTO_DAMPINGS = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9)


class NetRank(Ranker):
    """Select genes by their association with the outcome, propagated over a network.

    The score solves ``r = (1 - damping) s + damping W r``, where ``s`` is the absolute correlation
    with ``y`` and ``W`` is the degree-normalised adjacency matrix (Winter et al. 2012). ``y`` holds
    classes (including up to 20 repeated integers), grades as an ordered Categorical, measurements,
    or two columns of time and event, for which ``s`` is a Cox score.

    Parameters
    ----------
    network : Network, DataFrame, path or "coexpression", default=None
        The result of `read_network`, or a table or file of edges, matched to the columns by name.
        "coexpression" links each gene to its nearest ``neighbours`` in the training rows.
    k : int or "all", default=50
        Number of features that ``transform`` keeps.
    damping : float, list of float or "auto", default=0.5
        Weight of the network term. Inner folds select from a list, or from a grid for "auto".
    correlation : {"pearson", "spearman"}, default="pearson"
        Correlation coefficient.
    max_p : float, default=None
        Genes whose univariate p-value is below this precede all others.
    weighted : bool, default=True
        Whether to use the edge weights.
    relative : bool, default=False
        Whether to divide ``r`` by its value for a constant ``s``, which removes the bias to hubs.
    as_published : bool, default=False
        Whether to follow the authors' R code: cap the network term at 1, drop isolated genes and
        stop at an RMS change of 0.01.
    neighbours : int, default=20
        Number of neighbours in a co-expression network.
    random_state : int, RandomState or None, default=0
        Seed of the inner folds.
    device : str, default="auto"
        PyTorch device, such as "cpu" or "cuda". "auto" uses a GPU if one is available.

    Attributes
    ----------
    scores_, correlations_, p_values_ : ndarray of shape (n_features,)
        ``r``, ``s`` and the p-value of ``s``.
    order_ : ndarray of shape (n_features,)
        Column indices, best first.
    damping_ : float
        The damping that was used.

    Examples
    --------
    >>> import pandas as pd
    >>> import tbio
    >>> X = pd.DataFrame({"A": [0, 1, 5, 6], "B": [1, 0, 0, 1], "C": [0, 1, 1, 0]})
    >>> edges = pd.DataFrame({"from": ["A"], "to": ["C"]})
    >>> tbio.NetRank(edges, k=2).fit(X, [0, 0, 1, 1]).get_feature_names_out().tolist()
    ['A', 'C']
    """

    outcome_kinds = ("classes", "continuous", "survival")
    uses_network = True

    def __init__(
        self,
        network: NetworkLike | None = None,
        k: int | str = 50,
        damping: float | Sequence[float] | str = 0.5,
        *,
        correlation: str = "pearson",
        max_p: float | None = None,
        weighted: bool = True,
        relative: bool = False,
        as_published: bool = False,
        neighbours: int = 20,
        random_state: RandomState = 0,
        device: str = "auto",
    ) -> None:
        self.network = network
        self.k = k
        self.damping = damping
        self.correlation = correlation
        self.max_p = max_p
        self.weighted = weighted
        self.relative = relative
        self.as_published = as_published
        self.neighbours = neighbours
        self.random_state = random_state
        self.device = device

    def check_settings(self) -> None:
        super().check_settings()
        if self.network is None:
            raise InputError(
                "NetRank needs a network. Give `network` a file of edges, or set the ranker's "
                f"network to '{COEXPRESSION}'."
            )
        is_valid = len(self.dampings) > 0 and all(
            isinstance(value, Real) and 0 <= float(value) <= MAX_DAMPING for value in self.dampings
        )
        self._require("damping", is_valid, f"from 0 to {MAX_DAMPING}, a list or auto")
        is_valid = self.correlation in ("pearson", "spearman")
        self._require("correlation", is_valid, "pearson or spearman")
        self._require_positive("max_p", or_else=None)
        self._require_count("neighbours", 1)
        self._require("relative", not (self.relative and self.as_published), "false as published")

    @property
    def dampings(self) -> list[float]:
        """The candidate values of ``damping``."""
        candidates = _AUTO_DAMPINGS if str(self.damping) == "auto" else self.damping
        return list(np.atleast_1d(np.array(candidates, dtype=object)))

    def fill_defaults(self, **defaults: Any) -> Self:
        super().fill_defaults(**defaults)
        # A study that supplies a network ranks many cohorts, so a file is read once, here.
        if "network" in defaults and self.network is not None and not self.uses_coexpression:
            self.network = as_network(self.network)
        return self

    def rank_batch(self, data: Dataset, masks: Tensor, runtime: Runtime) -> list[Ranking]:
        return [result.ranking for result in self.rank_in_detail(data, masks, runtime)]

    def _rank_all_rows(self, data: Dataset, runtime: Runtime) -> Ranking:
        (result,) = self.rank_in_detail(data, data.all_rows_mask, runtime)
        self.correlations_ = result.association.scores.cpu().numpy()
        self.p_values_ = result.association.p_values.cpu().numpy()
        self.damping_ = result.selected_parameters.get("damping", float(self.dampings[0]))
        return result.ranking

    def get_feature_details(self) -> dict[str, NDArray[Any]]:
        return {"correlation": self.correlations_, "p_correlation": self.p_values_}

    def describe(self) -> str:
        damping = ", ".join(f"{value:g}" for value in self.dampings)
        details = {
            f"{self.correlation.title()}'s correlation": True,
            f"damping {damping}": True,
            "chosen in inner folds": len(self.dampings) > 1,
            "a co-expression network of the training samples": self.uses_coexpression,
            "unweighted": not self.weighted,
            "relative to the rank that a gene's edges alone give it": self.relative,
            "capped and stopped early as in the authors' code": self.as_published,
            f"genes with p < {self.max_p} first": self.max_p is not None,
        }
        listed = "; ".join(detail for detail, applies in details.items() if applies)
        return f"NetRank (Winter et al. 2012; {listed})"

    def rank_in_detail(
        self, data: Dataset, masks: Tensor, runtime: Runtime
    ) -> list[DetailedRanking]:
        node_map, masks_per_task = None, 1
        if not self.uses_coexpression:
            genes = data.names if data.genes is None else data.genes
            layers = assign_tissue_layers(data.names, data.x.shape[1])
            node_map = self._build_node_map(genes, layers, data.x.device)
            rows_per_chunk = node_map.get_rows_per_chunk(runtime.chunk_bytes)
            masks_per_task = max(rows_per_chunk // len(self.dampings), 1)
        task_count = max(ceil(len(masks) / masks_per_task), runtime.workers)
        tasks = [masks[part] for part in partition_range(len(masks), task_count)]
        ranker = FoldRanker(self, data, node_map, draw_seed(self.random_state), runtime.chunk_bytes)
        return list(chain.from_iterable(runtime.map(ranker.rank_masks, tasks)))

    def propagate(self, scores: pd.DataFrame) -> pd.DataFrame:
        """Propagate the absolute values of precomputed scores over the network.

        Parameters
        ----------
        scores : DataFrame of shape (n_vectors, n_genes)
            Score vectors, with gene names as columns. NaN excludes a gene.

        Returns
        -------
        DataFrame of shape (n_vectors, n_genes)
            NetRank of each vector.
        """
        self.check_settings()
        if self.uses_coexpression or len(self.dampings) > 1:
            raise InputError(
                "Precomputed scores have no samples, so give a network and one damping."
            )
        runtime = Runtime.create(self.device)
        genes = scores.columns.to_numpy(dtype=object)
        node_map = self._build_node_map(genes, np.zeros(len(genes), dtype=np.intp), runtime.device)
        values, step = scores.to_numpy(float), node_map.get_rows_per_chunk(runtime.chunk_bytes)
        if np.isinf(values).any():
            raise InputError("Some scores are infinite. Give every gene a finite number, or NaN.")

        def propagate_rows(start: int) -> NDArray[np.float64]:
            block = as_tensor(np.abs(values[start : start + step].T, order="C"), runtime.device).T
            return node_map.propagate_scores(block, self.dampings).cpu().numpy()

        ranks = np.concatenate(runtime.map(propagate_rows, range(0, len(values), step)) or [values])
        return pd.DataFrame(ranks, scores.index, scores.columns, copy=False)

    def rank_scores(
        self,
        scores: "pd.Series[float] | Mapping[str, float] | pd.DataFrame | FilePath",
        column: str | None = None,
    ) -> pd.DataFrame:
        """Rank genes by propagating one precomputed score per gene.

        Parameters
        ----------
        scores : Series, mapping, DataFrame or path
            Scores by gene name. ``max_p`` needs a table with a ``p_value`` column.
        column : str, default=None
            The table's column of scores.

        Returns
        -------
        DataFrame
            ``score``, any ``p_value`` of the table, ``netrank`` and ``rank``, best first.
        """
        table = as_gene_scores(scores, column)
        if self.max_p is not None and "p_value" not in table:
            raise InputError("max_p needs a column of p-values, headed p_value, beside the scores.")
        table["netrank"] = self.propagate(table[["score"]].T).to_numpy()[0]
        table = table.dropna(subset="netrank").sort_index(kind="stable")
        is_filtered = ~(table["p_value"] < self.max_p) if self.max_p else np.zeros(len(table))
        table = table.iloc[np.lexsort([-table["netrank"], is_filtered])]
        return table.assign(rank=np.arange(1, len(table) + 1))

    @property
    def uses_coexpression(self) -> bool:
        return isinstance(self.network, str) and self.network.lower() == COEXPRESSION

    def _build_node_map(
        self, genes: NDArray[np.object_] | None, layers: NDArray[np.intp], device: torch.device
    ) -> FeatureNodeMap:
        assert self.network is not None
        network = as_network(self.network)
        if genes is None:
            warnings.warn(
                "X has no column names, so NetRank takes its columns for the network's genes in "
                "their sorted order. In a Pipeline, keep names with "
                "set_output(transform='pandas').",
                stacklevel=2,
            )
            nodes = np.arange(len(layers))
            nodes[len(network.genes) :] = -1
        else:
            nodes = locate_probes(network, genes.tolist())
        graph = build_network_graph(network, self.weighted, device)
        return FeatureNodeMap.from_nodes(graph, nodes, layers, self)
