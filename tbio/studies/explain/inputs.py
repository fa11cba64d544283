"""Reading and validating the inputs that explain a signature."""

from dataclasses import dataclass

from numpy.typing import ArrayLike

from tbio.data.cohort import Cohort
from tbio.data.gene_names import GeneNames
from tbio.data.gene_sets import GeneSets
from tbio.data.measured_genes import MeasuredGenes
from tbio.data.network import Network
from tbio.data.survival import ParsedSurvival, align_survival
from tbio.io.gene_names import Names, read_gene_names
from tbio.io.gene_sets import GeneSetsLike, as_gene_sets
from tbio.io.network import NetworkLike, as_network


@dataclass(frozen=True)
class ExplanationInputs:
    gene_sets: GeneSets | None
    network: Network | None
    names: GeneNames
    survival: ParsedSurvival | None


def prepare_explanation_inputs(
    cohort: Cohort,
    gene_sets: GeneSetsLike | None,
    network: NetworkLike | None,
    names: Names,
    time: ArrayLike | None,
    event: ArrayLike | None,
    event_label: object,
) -> ExplanationInputs:
    """Read the inputs, and raise if their gene or sample ids do not match ``cohort``."""
    sets = None if gene_sets is None else as_gene_sets(gene_sets)
    graph = None if network is None else as_network(network)
    gene_names = graph.names if graph is not None and names is None else read_gene_names(names)
    if sets is not None or graph is not None:
        measured = MeasuredGenes.from_symbols(cohort.symbols, gene_names, first_only=True)
        if sets is not None:
            measured.build_annotation(sets)
        if graph is not None:
            measured.find_nodes(graph)
    labels = cohort.labels[cohort.row_of_sample] if len(cohort.classes) else None
    survival = align_survival(time, event, event_label, cohort.samples, labels)
    return ExplanationInputs(sets, graph, gene_names, survival)
