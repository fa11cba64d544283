"""Gene sets, and the ontology of their terms."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from tbio.data.gene_names import GeneIndex, require_matches


@dataclass(frozen=True, eq=False, repr=False)
class Ontology:
    """The terms in use, with ``name`` and ``namespace``, and their is_a and part_of ``parents``."""

    terms: pd.DataFrame
    parents: sparse.csr_array  # [child, parent]
    successors: dict[str, str]  # for alternative ids, and obsolete ones that have a replacement

    def find_indices(self, ids: pd.Index) -> NDArray[np.intp]:
        """The position of each term or its successor, or -1."""
        return self.terms.index.get_indexer(ids.map(lambda term: self.successors.get(term, term)))

    @cached_property
    def ancestors(self) -> sparse.csr_array:
        """The reflexive transitive closure of ``parents``: ``[term, ancestor]``."""
        closure = (self.parents + sparse.eye_array(len(self.terms), dtype=bool)).tocsr()
        while (squared := closure @ closure).nnz > closure.nnz:
            closure = squared
        return closure


@dataclass(frozen=True, eq=False, repr=False)
class GeneSetCollection:
    """One file's sets: ``members[gene, term]``, and ``terms`` with ``name`` and ``source``."""

    title: str
    terms: pd.DataFrame
    genes: pd.Index
    accessions: pd.Index  # other ids of the same genes
    members: sparse.csr_array
    notes: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class Annotation:
    """Gene sets mapped onto a list of genes: ``members[gene, term]``."""

    terms: pd.DataFrame
    members: sparse.csr_array
    unmatched: dict[str, list[str]]  # by collection
    notes: list[str]


@dataclass(frozen=True, eq=False, repr=False)
class GeneSets(Mapping[str, list[str]]):
    """A mapping from each term to its genes, with the terms' names and the ontology."""

    collections: Sequence[GeneSetCollection]
    ontology: Ontology | None = None

    def __getitem__(self, term: str) -> list[str]:
        for collection in self.collections:
            if term in collection.terms.index:
                members = collection.members[:, [collection.terms.index.get_loc(term)]]
                return sorted(set(collection.genes[members.nonzero()[0]]))
        raise KeyError(term)

    def __iter__(self) -> Iterator[str]:
        return (term for collection in self.collections for term in collection.terms.index)

    def __len__(self) -> int:
        return sum(len(collection.terms) for collection in self.collections)

    def __repr__(self) -> str:
        return f"<GeneSets: {len(self):,} terms>"

    def __deepcopy__(self, memo: object) -> "GeneSets":
        return self

    def annotate_genes(self, index: GeneIndex, target_name: str) -> Annotation:
        """Map the sets onto the genes of ``index``, dropping those without members."""
        blocks, unmatched, notes = [], {}, []
        for collection in self.collections:
            positions = index.find_indices(collection.genes, collection.accessions)
            genes, title = collection.genes, collection.title
            require_matches(genes, positions, index, f"genes of {title}", target_name)
            (matched,) = np.nonzero(positions >= 0)
            pairs, shape = (positions[matched], matched), (len(index.genes), len(genes))
            blocks.append(sparse.csr_array((matched >= 0, pairs), shape=shape) @ collection.members)
            unmatched[title] = sorted(set(genes) - set(genes[matched]))
            notes += [
                *collection.notes,
                f"{title}: {genes[matched].nunique():,} of its {genes.nunique():,} genes are in "
                f"{target_name}, in {(blocks[-1].sum(0) > 0).sum():,} sets.",
            ]
        members = sparse.hstack(blocks, format="csr")
        terms = pd.concat(collection.terms for collection in self.collections)
        terms["size"] = members.sum(0)
        # Sorted, so that the result does not depend on the order of files and lines.
        term_indices = np.flatnonzero(terms["size"] > 0)
        term_indices = term_indices[terms.index[term_indices].argsort()]
        return Annotation(
            terms.iloc[term_indices], members[:, term_indices].sorted_indices(), unmatched, notes
        )
