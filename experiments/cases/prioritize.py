"""The kernels of the prioritisation study."""

import os
from functools import cache, partial

import numpy as np
from sklearn.model_selection import StratifiedKFold

import tbio
from experiments.cases.signature import simulate_matrix
from experiments.genome import load_public_genome
from tbio.studies.prioritize.simulation import simulate_genome


@cache
def get_genome(full: bool):
    return simulate_genome(17_000, 30, 48) if full else simulate_genome(200)


def compute_enrichment(device: str, full: bool) -> np.ndarray:
    simulated = get_genome(full)
    encoder = tbio.NeighborEnrichment(simulated.network, simulated.gene_sets, device=device)
    return encoder.fit_transform(simulated.network.genes[::4])[::10]


def run_mrmr(binning: str, device: str, full: bool) -> np.ndarray:
    x, y = simulate_matrix(
        *(((3690, 4923) if binning == "sd" else (1000, 500)) if full else (200, 30))
    )
    return (
        tbio.MRMR(500 if full and binning == "sd" else 30, binning=binning, device=device)
        .fit(4 * x, y)
        .scores_
    )


def run_dagging(device: str, full: bool) -> np.ndarray:
    x, y = simulate_matrix(*((3690, 500) if full else (90, 20)))
    folds = StratifiedKFold(10 if full else 2)
    return tbio.ifs_curve(tbio.Dagging(device=device), x, y, folds)["accuracy"].to_numpy()


@cache
def get_study_inputs(full: bool) -> tuple:
    if full and "TBIO_DATA" in os.environ:
        return load_public_genome()
    return get_genome(full).network, get_genome(full).gene_sets, get_genome(full).positives


def run_default_study(device: str, full: bool) -> np.ndarray:
    options = {} if full else {"selection": tbio.TermSelection(max_features=2, folds=3), "folds": 3}
    result = tbio.prioritize_genes(*get_study_inputs(full), cache=False, device=device, **options)
    return np.array([result.held_out["auroc"], result.published_protocol["mcc"]])


def run_other_methods(device: str, full: bool) -> np.ndarray:
    simulated = simulate_genome(2000 if full else 200)
    result = tbio.prioritize_genes(
        simulated.network,
        simulated.gene_sets,
        simulated.positives,
        also=["logistic", "count", "gnn"],
        selection=tbio.TermSelection(max_features=100 if full else 3, folds=3),
        folds=3,
        cache=False,
        device=device,
    )
    return np.array([metrics["auroc"] for metrics in (result.methods | result.baselines).values()])


CASES = {
    "enrichment": (compute_enrichment, 1e-4, 4250),
    "mRMR, three states": (partial(run_mrmr, "sd"), 1e-6, 500),
    "mRMR, many states": (partial(run_mrmr, "integer"), 1e-6),
    "Dagging prefixes": (run_dagging, 1e-2, 50_000),
    "prioritisation, other methods": (run_other_methods, 3e-2),
    "prioritisation, whole": (run_default_study, 3e-2, None, 30),
}
