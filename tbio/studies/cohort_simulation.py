"""Seeded cohorts and a network with planted signal."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tbio.data.targets import Survival
from tbio.io.cohort import CohortInputs

PLANTED = 40
_EDGES_PER_GENE = 10
_TYPE_SPECIFIC_GENES = 15
_MEASURED_FRACTION = 0.9
_SHARED_EFFECT, _SPECIFIC_EFFECT, _PHENOTYPE_NOISE = 0.55, 0.8, 0.8


@dataclass(frozen=True)
class Simulation:
    cohorts: list[CohortInputs]
    edges: pd.DataFrame
    gene_sets: dict[str, list[str]]
    gene_lists: dict[str, pd.DataFrame]


def simulate_cohorts(
    n_cohorts: int = 10, n_types: int = 5, samples: int = 80, n_genes: int = 2000, seed: int = 0
) -> Simulation:
    """Simulate cohorts whose ``PLANTED`` genes interact and correlate with every phenotype.

    Each type also has specific genes, and the network has uninformative hubs. The last two
    cohorts have a grade and survival; the others have two classes.
    """
    rng = np.random.default_rng(seed)
    genes = np.array(
        [f"{'PLANTED' if index < PLANTED else 'GENE'}{index + 1}" for index in range(n_genes)]
    )
    attachment = rng.pareto(2, n_genes) + 1
    endpoints = rng.choice(n_genes, (_EDGES_PER_GENE * n_genes, 2), p=attachment / attachment.sum())
    endpoints = np.vstack([endpoints, rng.integers(PLANTED, size=(3 * PLANTED, 2))])
    edges = pd.DataFrame(genes[endpoints], columns=["gene1", "gene2"])
    edges["score"] = rng.integers(400, 1000, len(edges))
    type_genes = rng.integers(PLANTED, n_genes, (n_types, _TYPE_SPECIFIC_GENES))

    cohorts, ids = [], pd.Index([f"sample{index + 1:05}" for index in range(samples)])
    for cohort_index in range(n_cohorts):
        latent, type_index = rng.normal(size=samples), cohort_index % n_types
        x = rng.standard_normal((samples, n_genes), dtype=np.float32) + 8
        x[:, :PLANTED] += _SHARED_EFFECT * latent[:, None]
        x[:, type_genes[type_index]] += _SPECIFIC_EFFECT * latent[:, None]
        measured = rng.random(n_genes) < _MEASURED_FRACTION
        severity = pd.Series(latent + _PHENOTYPE_NOISE * rng.normal(size=samples), ids)
        course, outcome = np.where(severity > 0, "severe", "mild"), None
        labels: pd.Series[Any] = pd.Series(course, ids, name="course")
        if cohort_index == n_cohorts - 2:
            labels = severity.round().clip(-1, 1).add(2).rename("grade")
        elif cohort_index == n_cohorts - 1:
            time, censoring_time = np.exp(-severity), rng.exponential(4, samples)
            labels = pd.Series(np.minimum(time, censoring_time), name="years")
            outcome = Survival(labels, time < censoring_time)
        values = pd.DataFrame(x[:, measured], ids, columns=genes[measured])
        name, cancer_type = f"cohort {cohort_index + 1:02}", f"type {type_index + 1}"
        cohorts.append(
            CohortInputs(values, labels, outcome=outcome, name=name, cancer_type=cancer_type)
        )

    sets = {f"random set {index + 1}": rng.choice(genes, 100).tolist() for index in range(4)}
    sets["planted set"] = genes[PLANTED // 2 : 2 * PLANTED].tolist()
    drivers = np.r_[genes[:8], rng.choice(genes[PLANTED:], 20, replace=False)]
    frequency = rng.uniform(0, 0.3, len(drivers)).round(2)
    lists = {"simulated drivers": pd.DataFrame({"gene": drivers, "mutation frequency": frequency})}
    return Simulation(cohorts, edges, sets, lists)
