"""Consensus cohorts follow the signature study's rules on leaks."""

from dataclasses import replace

import pandas as pd

from tbio.execution.runtime import Runtime
from tbio.io.network import as_network
from tbio.studies.cohort_simulation import simulate_cohorts
from tbio.studies.consensus.collection import build_cohort_collection

SIMULATION = simulate_cohorts(n_cohorts=3, samples=40, n_genes=100)
FIRST, *OTHERS = SIMULATION.cohorts


def build_collection(**changes):
    cohorts = [replace(FIRST, **changes), *OTHERS]
    return build_cohort_collection(cohorts, as_network(SIMULATION.edges), Runtime.create("cpu"))


def test_perfect_marker_must_be_kept_or_excluded():
    values = FIRST.values.assign(FUSION=(FIRST.phenotype == "severe") * 9.0)
    assert "keep_features=[FUSION]" in build_collection(values=values).skipped[FIRST.name]
    for field, is_present in (("keep_features", True), ("exclude_features", False)):
        collection = build_collection(values=values, **{field: ["FUSION"]})
        assert not collection.skipped
        assert ("FUSION" in collection.genes) == is_present


def test_rounded_duplicate_shares_its_patient():
    values = FIRST.values.copy()
    values.iloc[7] = values.iloc[2].round(3)
    patients = pd.Series(build_collection(values=values).members[0].cohort.patients)
    assert patients.index[patients.duplicated(keep=False)].tolist() == [2, 7]
