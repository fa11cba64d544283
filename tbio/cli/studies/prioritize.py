"""``experiment=prioritize`` and ``paper/tsg``."""

from pathlib import Path
from typing import Any

from hydra.utils import instantiate
from omegaconf import DictConfig

import tbio
from tbio.cli.settings import describe_data_settings
from tbio.cli.studies import StudyCall
from tbio.errors import InputError
from tbio.io.gene_lists import read_gene_list, stack_gene_lists
from tbio.io.gene_names import read_gene_names
from tbio.io.gene_sets import read_gene_sets
from tbio.io.gene_tables import read_gene_table
from tbio.io.network import read_network
from tbio.settings.prioritize import PrioritizeCommand, PrioritizeFiles
from tbio.studies.prioritize.simulation import simulate_genome

TABLES = (
    *("candidates", "poorly_studied", "evidence", "known", "predictions", "unmatched"),
    *("terms", "partitions", "ranking", "ifs", "go_branches", "go_graph"),
)
_SIMULATED = "Simulated data: the disease genes and their terms are named PLANTED."


def prepare_study(settings: PrioritizeCommand, config: DictConfig) -> StudyCall:
    if describe_data_settings(settings):
        inputs, notes = _read_inputs(settings.files), []
        title = f"Candidate genes like those of {Path(str(settings.files.positives)).name}"
    else:
        inputs, notes = vars(simulate_genome(seed=settings.random_state)), [_SIMULATED]
        title = "Candidate genes in simulated data"

    def run_prioritization(**options: Any) -> Any:
        return tbio.prioritize_genes(**inputs, model=instantiate(config.model), **options)

    return StudyCall(title, run_prioritization, notes)


def _read_inputs(data: PrioritizeFiles) -> dict[str, Any]:
    if not (data.network and data.positives):
        missing = [key for key in ("network", "positives") if not getattr(data, key)]
        raise InputError(
            f"This study also needs {' and '.join(f'data.{k}=FILE' for k in missing)}."
        )
    if not data.gene_sets and (data.ontology or data.without_evidence):
        raise InputError(
            "data.ontology and data.without_evidence describe a GAF file. Give that as "
            "data.gene_sets=[FILE]."
        )
    inputs: dict[str, Any] = {
        "positives": read_gene_list(data.positives),
        "negatives": read_gene_list(data.negatives) if data.negatives else None,
        "exclude": stack_gene_lists([*map(read_gene_list, data.exclude)]) if data.exclude else None,
        "features": [*map(read_gene_table, data.features)],
        "test_folds": read_gene_table(data.test_folds) if data.test_folds else None,
    }
    if data.gene_sets:
        inputs["gene_sets"] = read_gene_sets(
            data.gene_sets, data.ontology, without_evidence=data.without_evidence
        )
    names = read_gene_names(data.names)
    inputs["network"] = [
        read_network(path, names, min_score=data.min_score, without=data.without_channels)
        for path in data.network
    ]
    return inputs
