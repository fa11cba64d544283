"""``experiment=consensus`` and ``paper/netrank``."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from hydra.utils import instantiate
from omegaconf import DictConfig

import tbio
from tbio.cli.settings import describe_data_settings, map_parameter_keys, translate_parameters
from tbio.cli.studies import StudyCall
from tbio.errors import InputError
from tbio.io.cohort_table import read_cohort_table
from tbio.io.gene_lists import read_named_gene_lists
from tbio.io.gene_sets import read_gene_sets
from tbio.io.network import read_network
from tbio.settings.consensus import ConsensusCommand, ConsensusFiles
from tbio.studies.cohort_simulation import PLANTED, simulate_cohorts

TABLES = (
    *("signature", "ranking", "performance", "cohort_signatures", "type_signatures"),
    *("signature_overlaps", "set_overlaps", "set_members", "list_overlaps"),
)
_SIMULATED = f"Simulated data: {PLANTED} genes, named PLANTED, follow every cohort's phenotype."


def prepare_study(settings: ConsensusCommand, config: DictConfig) -> StudyCall:
    if (table := settings.files.cohorts) is not None:
        inputs = _read_inputs(table, settings.files)
        title, caveats = f"Consensus signature of the cohorts in {Path(table).name}", []
    elif overrides := describe_data_settings(settings):
        raise InputError(
            f"{overrides[0]} is set, but data.cohorts is not. Give the table of cohorts as "
            "data.cohorts=FILE."
        )
    else:
        simulation = simulate_cohorts(seed=settings.random_state)
        inputs = {key: getattr(simulation, key) for key in ("cohorts", "gene_sets", "gene_lists")}
        inputs["network"] = simulation.edges
        title, caveats = "Consensus signature in simulated data", [_SIMULATED]

    def print_warning(message: str) -> None:
        print(translate_parameters(message, map_parameter_keys(config.study)), file=sys.stderr)

    def run_study(**options: Any) -> Any:
        ranker = instantiate(config.ranker)
        result = tbio.find_consensus(**inputs, ranker=ranker, warn=print_warning, **options)
        return replace(result, caveats=[*caveats, *result.caveats])

    return StudyCall(title, run_study)


def _read_inputs(table: str, data: ConsensusFiles) -> dict[str, Any]:
    if data.network is None:
        raise InputError("A consensus needs a network too. Give its edges as data.network=FILE.")
    return {
        "cohorts": read_cohort_table(table),
        "gene_sets": read_gene_sets(data.gene_sets, data.ontology) if data.gene_sets else None,
        "gene_lists": read_named_gene_lists(data.gene_lists),
        "network": read_network(
            data.network, data.names, min_score=data.min_score, directed=data.directed
        ),
    }
