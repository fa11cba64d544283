"""``experiment=sequence`` and ``paper/pcdg``."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from hydra.core.hydra_config import HydraConfig
from hydra.utils import instantiate
from omegaconf import DictConfig

import tbio
from tbio.cli.studies import StudyCall
from tbio.errors import InputError
from tbio.io.fasta import extract_header_values, read_records
from tbio.io.gene_tables import read_scores
from tbio.settings.sequence import SequenceCommand
from tbio.studies.sequence_simulation import PLANTED_CODONS, simulate_genes

TABLES = ("predictions", "models", "published_tests")
_SIMULATED = (
    "Simulated data: drivers are a little longer, and richer in the codons "
    f"{', '.join(PLANTED_CODONS)}. Every tenth gene is a paralogue of another."
)


def prepare_study(settings: SequenceCommand, config: DictConfig) -> StudyCall:
    data, sources = settings.files, None
    scores = read_scores(data.scores, data.low_scores)
    paths = [path for path in (data.positives, data.negatives) if path is not None]
    if len(paths) == 1:
        raise InputError("Give both FASTA files, as data.positives=FILE and data.negatives=FILE.")
    if paths:
        records = [read_records(path) for path in paths]
        sequences = tuple(part["sequence"] for part in records)
        if data.source_key:
            sources = extract_header_values(pd.concat(records)["header"], data.source_key)
        title = f"Sequences of {Path(paths[0]).name} against {Path(paths[1]).name}"
    else:
        sequences = simulate_genes(seed=settings.random_state)
        title = "Driver genes in simulated sequences"
    model_name = HydraConfig.get().runtime.choices["model"]

    def run_study(**options: Any) -> Any:
        if config.model is not None:
            options["models"] = {model_name: instantiate(config.model)}
        options["moments"] = instantiate(config.moments)
        result = tbio.classify_sequences(*sequences, scores=scores, sources=sources, **options)
        return replace(result, predictor=replace(result.predictor, simulated=not paths))

    return StudyCall(title, run_study, [] if paths else [_SIMULATED], paths)
