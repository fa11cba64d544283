"""Small seeded data sets with planted signal."""

from dataclasses import replace

import numpy as np
import pandas as pd

from tbio.io.cohort import CohortInputs
from tbio.io.gene_sets import as_gene_sets
from tbio.io.network import as_network

_PATIENT_COUNT, _INVASION_COUNT = 50, 28
_PLANTED_PER_TISSUE = 5
_EFFECT = 1.3
_HAZARD_OF_INVASION, _MEAN_DAYS, _MAX_FOLLOW_UP_DAYS = 4.0, 1200, 1800
_SET_COUNT, _SET_SIZE, _EDGES_PER_GENE = 100, 20, 2


def simulate_paired_cohort(n_genes: int = 1000, seed: int = 0) -> CohortInputs:
    """Simulate tumour and adjacent tissue of 50 patients, as in the perineural-invasion study.

    The genes called ``PLANTED_<tissue>_<n>`` are raised in that tissue of patients with invasion.
    """
    rng = np.random.default_rng(seed)
    patient = np.repeat(np.arange(_PATIENT_COUNT), 2)
    tissue = np.tile(["adjacent", "tumor"], _PATIENT_COUNT)
    has_invasion = patient < _INVASION_COUNT
    values = rng.normal(size=(len(patient), n_genes)) + rng.uniform(4, 12, n_genes)
    genes = [f"GENE{number}" for number in range(n_genes)]
    for column, name in enumerate(np.repeat(np.unique(tissue), _PLANTED_PER_TISSUE)):
        values[has_invasion & (tissue == name), column] += _EFFECT
        genes[column] = f"PLANTED_{name}_{column + 1}"
    patients = [f"P{number + 1:02}" for number in patient]
    ids = pd.Index([f"{name}_{kind}" for name, kind in zip(patients, tissue, strict=True)])
    return CohortInputs(
        values=pd.DataFrame(values, index=ids, columns=genes),
        labels=pd.Series(
            np.where(has_invasion, "invasion", "no invasion"), index=ids, name="invasion", dtype=str
        ),
        positive_label="invasion",
        patients=pd.Series(patients, index=ids, name="patient"),
        tissues=pd.Series(tissue, index=ids, name="tissue"),
        notes=[
            f"Simulated data: {2 * _PLANTED_PER_TISSUE} genes, named PLANTED, differ between the "
            "classes."
        ],
    )


def with_simulated_context(cohort: CohortInputs, seed: int = 0) -> CohortInputs:
    """Add survival, gene sets and a network to a cohort of `simulate_paired_cohort`.

    Invasion shortens survival. Each tissue's planted genes share a set, and are all linked to the
    first of them and to one unplanted gene, which so connects the two tissues.
    """
    rng, genes = np.random.default_rng([seed, 1]), cohort.values.columns.to_numpy()
    planted, others = np.split(genes, [2 * _PLANTED_PER_TISSUE])
    hazard = np.where(np.arange(_PATIENT_COUNT) < _INVASION_COUNT, _HAZARD_OF_INVASION, 1.0)
    death = rng.exponential(_MEAN_DAYS / hazard)
    censoring = rng.uniform(_MAX_FOLLOW_UP_DAYS / 3, _MAX_FOLLOW_UP_DAYS, _PATIENT_COUNT)
    days = np.ceil(np.minimum(death, censoring))
    status = np.where(death <= censoring, "dead", "alive")

    sets = {f"SET{n + 1}": rng.choice(genes, _SET_SIZE, replace=False) for n in range(_SET_COUNT)}
    targets = rng.choice(genes, _EDGES_PER_GENE * len(genes))
    edges = np.c_[genes.repeat(_EDGES_PER_GENE), targets].tolist()
    for module in planted.reshape(2, -1):
        unplanted = rng.choice(others, _SET_SIZE - len(module))
        sets[module[0].rpartition("_")[0]] = np.r_[module, unplanted]
        edges += [[hub, gene] for hub in (module[0], others[0]) for gene in module]
    note = "Survival, gene sets and the network are simulated too, around the PLANTED genes."
    return replace(
        cohort,
        time=pd.Series(days.repeat(2), index=cohort.labels.index, name="days"),
        event=pd.Series(status.repeat(2), index=cohort.labels.index, name="status"),
        gene_sets=as_gene_sets(sets),
        network=as_network(pd.DataFrame(edges, columns=["source", "target"])),
        notes=[*cohort.notes, note],
    )
