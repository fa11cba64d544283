"""Matching a user's gene list to the features of a cohort."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tbio.data.cohort import Cohort
from tbio.data.gene_names import MatchedGenes, require_matches
from tbio.data.measured_genes import MeasuredGenes
from tbio.errors import DataError
from tbio.io.gene_lists import GeneList, as_gene_list, match_genes
from tbio.io.gene_names import Names, read_gene_names

_MAX_LISTED_FEATURES = 5000


def find_listed_columns(
    cohort: Cohort, gene_list: GeneList, names: Names
) -> tuple[MatchedGenes, NDArray[np.intp]]:
    """Return the columns that ``gene_list`` names, by gene symbol or by feature name."""
    feature_names = cohort.features["measured"]
    # Beside gene symbols, numbers name probes, and a list's Entrez ids must not match them.
    is_name = ~feature_names.str.isdigit()
    spellings = cohort.symbols.fillna("") + (
        "///" + feature_names + "///" + feature_names.index
    ).where(is_name, "")
    measured = MeasuredGenes.from_symbols(spellings, read_gene_names(names))
    rows = as_gene_list(gene_list)
    if not len(rows):
        raise DataError("The gene list is empty.")
    families = rows.index.astype("str").str.split("///")
    rows = rows.iloc[np.repeat(np.arange(len(rows)), [len(family) for family in families])]
    rows.index = pd.Index([gene.strip() for family in families for gene in family], name="gene")
    listed = match_genes(rows, measured.index, "listed genes")
    require_matches(
        listed.rows.index, listed.positions, measured.index, "listed genes", "the matrix"
    )
    columns = measured.get_features(listed.matched_indices)
    if len(columns) > _MAX_LISTED_FEATURES:
        raise DataError(
            f"The list covers {len(columns):,} features; "
            f"at most {_MAX_LISTED_FEATURES:,} can be evaluated."
        )
    return listed, columns
