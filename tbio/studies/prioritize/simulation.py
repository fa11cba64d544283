"""A small seeded genome with planted disease genes and terms."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from tbio.data.gene_sets import GeneSets, Ontology
from tbio.data.network import Network
from tbio.io.gene_sets import as_gene_sets
from tbio.io.network import as_network

_GENES_PER_MODULE = 25
_PLANTED_MODULES = 3
_NAMESPACES = ("biological_process", "cellular_component", "molecular_function")
_BRANCHES_PER_ROOT = 4


@dataclass(frozen=True)
class SimulatedGenome:
    network: Network
    gene_sets: GeneSets
    positives: list[str]


def simulate_genome(
    n_genes: int = 1000, terms_per_module: int = 3, degree: int = 12, seed: int = 0
) -> SimulatedGenome:
    """Simulate modules of genes that share edges and terms; a few hold the disease genes.

    Those genes and their modules' terms are called ``PLANTED``. The known genes are two thirds of
    them, plus about as many unrelated genes as the remaining third.
    """
    rng, n_modules = np.random.default_rng(seed), n_genes // _GENES_PER_MODULE
    module = np.arange(n_genes) % n_modules
    n_planted = max(_PLANTED_MODULES, n_modules // 25)
    planted = module < n_planted
    genes = np.array([f"{'PLANTED' if p else 'GENE'}{i}" for i, p in enumerate(planted)])
    popularity = rng.lognormal(0, 0.8, n_genes)
    source, random_target = rng.choice(
        n_genes, (2, n_genes * degree // 2), p=popularity / popularity.sum()
    )
    source = np.r_[np.arange(n_genes), source[n_genes:]]
    module_target = module[source] + n_modules * rng.integers(_GENES_PER_MODULE, size=len(source))
    target = np.where(rng.random(len(source)) < 0.5, module_target, random_target)
    edges = {"source": genes[source], "target": genes[target]}
    network = as_network(pd.DataFrame(edges | {"score": rng.integers(400, 1000, len(source))}))

    sets = {}
    for number in range(n_modules * terms_per_module):
        term_module = number % n_modules
        background_rate = min(rng.lognormal(2, 1), n_genes / 4) * popularity / popularity.sum()
        members = rng.random(n_genes) < np.where(
            module == term_module, rng.uniform(0.2, 0.7), background_rate
        )
        sets[f"{'PLANTED' if term_module < n_planted else 'TERM'}:{number}"] = genes[members]
    known = rng.random(n_genes) < np.where(planted, 2 / 3, planted.mean() / 3)
    gene_sets = as_gene_sets(sets)
    (collection,), ontology = gene_sets.collections, _build_ontology(list(sets))
    collection.terms["source"] = ontology.terms["namespace"]
    return SimulatedGenome(network, replace(gene_sets, ontology=ontology), genes[known].tolist())


def _build_ontology(leaves: list[str]) -> Ontology:
    """Build three roots with a few branches each, and assign ``leaves`` to them round-robin."""
    n_roots, n_branches = len(_NAMESPACES), len(_NAMESPACES) * _BRANCHES_PER_ROOT
    ids = [*_NAMESPACES, *(f"BRANCH:{number}" for number in range(n_branches)), *leaves]
    branch = np.arange(len(leaves)) % n_branches
    parent = np.r_[np.arange(n_branches) % n_roots, n_roots + branch]
    root = np.r_[np.arange(n_roots + n_branches), branch] % n_roots
    links = (parent >= 0, (np.arange(n_roots, len(ids)), parent))
    terms = pd.DataFrame({"name": ids, "namespace": np.array(_NAMESPACES)[root]}, index=ids)
    return Ontology(terms, sparse.csr_array(links, shape=(len(ids),) * 2), {})
