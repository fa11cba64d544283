"""The genes that a matrix's features measure."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tbio.data.gene_names import GeneIndex, GeneNames, normalize_gene_names, require_matches
from tbio.data.gene_sets import Annotation, GeneSets
from tbio.data.network import Network
from tbio.errors import InputError, format_preview

type Symbols = "Mapping[str, str] | pd.Series[str] | None"


@dataclass(frozen=True)
class MeasuredGenes:
    """Distinct genes, and pairs of a feature's position and its gene's."""

    index: GeneIndex
    features: NDArray[np.intp]
    genes: NDArray[np.intp]

    @classmethod
    def from_symbols(
        cls, symbols: "pd.Series[str]", names: GeneNames, *, first_only: bool = False
    ) -> "MeasuredGenes":
        """From each feature's symbol, which may be missing or list several as ``A /// B``.

        Where genes are counted, ``first_only`` keeps one probe from counting as a whole family.
        """
        symbol_lists = symbols.reset_index(drop=True).dropna().astype("str").str.split("///")
        flat_symbols = (
            (symbol_lists.str[0] if first_only else symbol_lists.explode())
            .astype("str")
            .str.strip()
        )
        flat_symbols = flat_symbols[flat_symbols != ""]
        labels = np.array(names.get_labels(flat_symbols.tolist()), dtype=object)
        _, first_indices, codes = np.unique(
            normalize_gene_names(labels), return_index=True, return_inverse=True
        )
        index = GeneIndex(pd.Index(labels[first_indices], dtype="str"), names)
        return cls(index, flat_symbols.index.to_numpy(dtype=np.intp), codes)

    def build_annotation(self, gene_sets: GeneSets) -> Annotation:
        self._require_symbols(
            pd.Index([gene for collection in gene_sets.collections for gene in collection.genes])
        )
        return gene_sets.annotate_genes(self.index, "the matrix")

    def find_nodes(self, network: Network) -> NDArray[np.intp]:
        """Each gene's position in a network, or -1."""
        self._require_symbols(network.genes)
        genes, index = self.index.genes, GeneIndex(network.genes, self.index.names)
        nodes = index.find_indices(genes)
        require_matches(genes, nodes, index, "measured genes", "the network")
        return nodes

    def _require_symbols(self, reference_genes: pd.Index) -> None:
        if (self.index.find_indices(reference_genes) < 0).all():
            raise InputError(
                f"The matrix has genes such as {format_preview(self.index.genes[:3])}, which share "
                f"no name with {format_preview(reference_genes[:3])} and the rest. Give `platform` "
                "for probes, or `names` for other ids, such as STRING's protein.info."
            )

    def get_features(self, genes: NDArray[np.intp]) -> NDArray[np.intp]:
        return np.unique(self.features[np.isin(self.genes, genes)])

    def get_genes(self, features: NDArray[np.intp]) -> NDArray[np.intp]:
        """The distinct genes of some features, in their order."""
        gene_by_feature = pd.Series(self.genes, index=self.features)
        return np.asarray(
            gene_by_feature.loc[pd.Index(features[np.isin(features, self.features)])].unique()
        )


def get_feature_symbols(features: pd.Index, genes: Symbols) -> "pd.Series[str]":
    """Each feature's symbol in a mapping, missing if it has none. Without one, its own name."""
    if genes is None:
        # Firehose writes SYMBOL|ENTREZ.
        names = pd.Series(features, index=features, dtype="str")
        return names.str.replace(r"^([A-Za-z][^|]*)\|\d+$", r"\1", regex=True)
    if isinstance(genes, list | tuple | np.ndarray):
        if len(genes) != len(features):
            raise InputError(
                f"`genes` lists {len(genes):,} symbols for {len(features):,} features."
            )
        return pd.Series(list(genes), index=features, dtype="str")
    return pd.Series(genes).rename(index=str).reindex(features).astype("str")
