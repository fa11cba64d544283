"""The cohort that the ``data.`` settings describe, or an example if they describe none."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from hydra.utils import instantiate

from tbio.data.targets import Survival
from tbio.datasets import golub
from tbio.errors import InputError
from tbio.io.cls import is_cls
from tbio.io.cohort import CohortInputs, load_cohort
from tbio.io.gene_names import read_gene_names
from tbio.io.gene_sets import read_gene_sets
from tbio.io.network import read_network
from tbio.io.sample_files import list_sample_files
from tbio.settings.signature import CompareCommand, SignatureCommand
from tbio.studies.simulations import simulate_paired_cohort, with_simulated_context

_SIMULATED_GENES = {"simulated": 1000, "simulated_full": 25_492}
_OTHER_SETTINGS = "example", "expression", "gene_list"


def load_configured_cohort(settings: SignatureCommand | CompareCommand) -> tuple[str, CohortInputs]:
    """Return the report's title, and the cohort with its gene names, gene sets and network."""
    title, cohort = _load_labelled_samples(settings)
    data = settings.context
    names = read_gene_names(data.names)
    cohort, features = replace(cohort, names=names), cohort.values.columns.tolist()
    if cohort.genes is None and (symbols := names.get_labels(features)) != features:
        cohort = replace(cohort, genes=pd.Series(symbols, index=features, dtype="str"))
    if data.ontology is not None and not data.gene_sets:
        raise InputError("data.ontology describes a GAF file. Give that as data.gene_sets=[FILE].")
    if data.gene_sets:
        cohort = replace(cohort, gene_sets=read_gene_sets(data.gene_sets, data.ontology))
    if data.network is not None:
        network = read_network(
            data.network, names, min_score=data.min_score, directed=data.directed
        )
        cohort = replace(cohort, network=network, notes=[*cohort.notes, *network.notes])
    return title, cohort


def create_configured_ranker(settings: Any, cohort: CohortInputs) -> Any:
    """Instantiate the configured ranker, with the cohort's network if it needs one."""
    ranker = instantiate(settings)
    if ranker.get_params().get("network", "unneeded") is None:
        ranker.set_params(network=cohort.network)
    return ranker


def _load_labelled_samples(settings: SignatureCommand | CompareCommand) -> tuple[str, CohortInputs]:
    data, seed = settings.files, settings.random_state
    arguments = {key: value for key, value in vars(data).items() if key not in _OTHER_SETTINGS}
    arguments["positive_label"] = settings.data.positive_label
    if data.expression:
        source, _ = list_sample_files(data.expression)
        is_cls_file = data.samples is not None and is_cls(data.samples)
        has_outcome = data.label or data.target_column or data.time or data.event
        if not (has_outcome or is_cls_file) and data.horizon is None:
            raise InputError(
                f"Say which phenotype of {source} to predict, with data.label=COLUMN for "
                "classes, data.target=COLUMN for a number, or data.time=COLUMN data.event=COLUMN "
                "for survival."
            )
        arguments["target"] = arguments.pop("target_column")
        if is_cls_file and not data.target_column:
            arguments["label"] = data.label or "class"
        cohort = load_cohort(data.expression, **arguments)
        name = "survival" if isinstance(cohort.outcome, Survival) else cohort.labels.name
        return f"Gene signature for {name} in {Path(source).name}", cohort

    contrast = {key: arguments[key] for key in ("positive_label", "negative_label")}
    for key, value in arguments.items():
        if value and value != "auto" and not (key in contrast and data.example == "golub"):
            raise InputError(
                f"`{key}` is set, but data.expression is not. Give the matrix as "
                "data.expression=FILE."
            )
    if data.example in _SIMULATED_GENES:
        cohort = simulate_paired_cohort(_SIMULATED_GENES[data.example], seed)
        return "Gene signature in simulated data", with_simulated_context(cohort, seed)
    cohort = load_cohort(golub.EXPRESSION_FILE, "class", samples=golub.SAMPLES_FILE, **contrast)
    return "Gene signature for the Golub leukaemia data", replace(
        cohort, notes=[golub.CREDIT, *cohort.notes]
    )


def get_cohort_arguments(cohort: CohortInputs) -> dict[str, Any]:
    """Return the data arguments of `find_signature` and `compare_methods`."""
    return {
        "X": cohort.values,
        "y": cohort.y,
        "groups": cohort.patients,
        "tissues": cohort.tissues,
        "genes": cohort.genes,
        "positive_label": cohort.positive_label,
    }
