"""`explain_signature` and its result."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike

from tbio.data.cohort import Cohort
from tbio.data.gene_sets import Annotation
from tbio.data.measured_genes import MeasuredGenes
from tbio.data.network import Network
from tbio.data.splits import Indices
from tbio.data.survival import ParsedSurvival
from tbio.errors import format_preview
from tbio.evaluation.overrepresentation import (
    compute_overrepresentation,
    compute_q_values,
    mark_genes,
)
from tbio.execution.runtime import Runtime
from tbio.io.gene_names import Names
from tbio.io.gene_sets import GeneSetsLike
from tbio.io.network import NetworkLike
from tbio.settings.signature import ExplanationSettings
from tbio.settings.validation import NonNegativeInt, validate_value
from tbio.studies.explain.inputs import ExplanationInputs, prepare_explanation_inputs
from tbio.studies.explain.permutations import select_null_signatures
from tbio.studies.explain.subnetwork import Subnetwork, connect_genes
from tbio.studies.presentation import Reportable
from tbio.studies.prognosis import (
    FollowUp,
    Prognosis,
    compare_median_splits,
    compute_class_p_value,
    score_prognosis,
)
from tbio.studies.selection.context import build_dataset

if TYPE_CHECKING:
    from tbio.studies.signature.result import SignatureResult

ALL_GENES = "all"


@dataclass(frozen=True, repr=False, kw_only=True)
class Explanation(Reportable):
    """The result of `explain_signature`. An analysis is None if its input was not given.

    Attributes
    ----------
    enrichment : pandas.DataFrame or None
        The over-representation test of each gene set that holds a gene of the signature.
    n_background : int
        The number of genes in the background of those tests.
    gene_survival, score_survival : Prognosis or None
        The log-rank tests of each feature, and of the held-out score.
    label_p_value : float
        The log-rank p-value between the classes.
    subnetwork : Subnetwork or None
        The signature's genes, their connectors and their edges.
    notes, caveats : list of str
        What was done to the input, and what limits the result.
    """

    study = "explanation"

    enrichment: pd.DataFrame | None = None
    n_background: int = 0
    gene_survival: Prognosis | None = None
    score_survival: Prognosis | None = None
    label_p_value: float = np.nan
    subnetwork: Subnetwork | None = None
    notes: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        names = "enrichment", "gene_survival", "score_survival", "subnetwork"
        present = [name for name in names if getattr(self, name) is not None]
        return f"<Explanation: {', '.join(present) or 'empty'}>"


def explain_signature(
    result: "SignatureResult",
    *,
    gene_sets: GeneSetsLike | None = None,
    network: NetworkLike | None = None,
    names: Names = None,
    time: ArrayLike | None = None,
    event: ArrayLike | None = None,
    event_label: object = None,
    connectors: int = ExplanationSettings.connectors,
    random_state: int = 0,
    device: str = "auto",
) -> Explanation:
    """Explain a signature by gene sets, survival and a network, whichever are given.

    Parameters
    ----------
    result : SignatureResult
        The result of `find_signature`.
    gene_sets : GeneSets, path or mapping, default=None
        The result of `read_gene_sets`, GMT or GAF files, or genes by set name.
    network : Network, DataFrame or path, default=None
        The result of `read_network`, or a table or file of edges.
    names : path or list of paths, default=None
        Tables that map ids and old symbols to gene symbols; by default the network's.
    time, event : array-like, default=None
        Each sample's follow-up time, and whether it ended in the event: 0/1, 1/2 or words.
    event_label : object, default=None
        The value of ``event`` that marks an event, if the coding is ambiguous.
    connectors : int, default=10
        Maximum number of neighbours added to the subnetwork.
    random_state : int, default=0
        Seed of the label permutations behind the gene sets' false discovery rate.
    device : str, default="auto"
        PyTorch device; "auto" uses a GPU if one is available.

    Returns
    -------
    Explanation

    Examples
    --------
    >>> import tbio
    >>> result = tbio.find_signature(*tbio.load_golub(), size=5, max_features=5, random_draws=5)
    >>> gene_sets = {"top": result.signature["gene"].tolist()}
    >>> tbio.explain_signature(result, gene_sets=gene_sets)
    <Explanation: enrichment>
    """
    settings = ExplanationSettings(connectors)
    validate_value("random_state", random_state, NonNegativeInt)
    inputs = prepare_explanation_inputs(
        result.cohort, gene_sets, network, names, time, event, event_label
    )
    return build_explanation(result, inputs, settings, random_state, Runtime.create(device))


def build_explanation(
    result: "SignatureResult",
    inputs: ExplanationInputs,
    settings: ExplanationSettings,
    seed: int,
    runtime: Runtime,
) -> Explanation:
    """Run each analysis for which ``inputs`` holds data."""
    cohort, fields = result.cohort, dict[str, Any]()
    notes, columns = [], cohort.features.index.get_indexer(pd.Index(result.signature["feature"]))
    if inputs.gene_sets is not None or inputs.network is not None:
        # The features that screening dropped could not have been selected.
        others = result.ranking.iloc[len(columns) :]
        is_dropped = cohort.symbols.index.isin(others["feature"][others["score"].isna()])
        symbols = cohort.symbols.mask(is_dropped)
        measured = MeasuredGenes.from_symbols(symbols, inputs.names, first_only=True)
        tissues = result.signature.get("tissue", pd.Series())
        by_tissue = {
            str(tissue): measured.get_genes(columns[indices])
            for tissue, indices in tissues.groupby(tissues).indices.items()
        }
    if inputs.gene_sets is not None:
        annotation = measured.build_annotation(inputs.gene_sets)
        data = build_dataset(cohort, runtime.device)
        null = select_null_signatures(data, result.pipeline.ranker, len(columns), seed, runtime)
        gene_lists = [(ALL_GENES, measured.get_genes(columns)), *by_tissue.items()]
        fields["enrichment"] = _test_enrichment(cohort, gene_lists, null, measured, annotation)
        fields["n_background"] = len(measured.index.genes)
        notes += annotation.notes
    if inputs.survival is not None:
        fields |= _test_survival(result, columns, inputs.survival, runtime.device)
        notes.append(inputs.survival.note)
    if inputs.network is not None:
        genes = measured.get_genes(columns)
        fields["subnetwork"], note = _build_subnetwork(
            inputs.network, measured, genes, by_tissue, settings.connectors
        )
        notes.append(note)
    return Explanation(**fields, notes=notes)


def _test_enrichment(
    cohort: Cohort,
    gene_lists: list[tuple[str, Indices]],
    null_columns: Indices,
    measured: MeasuredGenes,
    annotation: Annotation,
) -> pd.DataFrame:
    """Test ``gene_lists``, of all tissues and then of each, against ``null_columns``."""
    background, gene_of_column = measured.index.genes, np.full(len(cohort.features), -1)
    gene_of_column[measured.features] = measured.genes
    tables = []
    for index, (tissue, genes) in enumerate(gene_lists):
        in_tissue = cohort.features["tissue"].to_numpy() == tissue if index else True
        null_genes = np.where(in_tissue, gene_of_column, -1)[null_columns]
        null_lists = mark_genes([row[row >= 0] for row in null_genes], len(background))
        tests = compute_overrepresentation(genes, annotation, background, null_lists=null_lists)
        tables.append(tests.query("overlap > 0").assign(tissue=tissue, list_size=len(genes)))
    table = pd.concat(tables, ignore_index=True)
    return table[["tissue", *table.columns.drop(["tissue", "genes"]), "genes"]]


def _test_survival(
    result: "SignatureResult", columns: Indices, survival: ParsedSurvival, device: torch.device
) -> dict[str, Any]:
    """Return the fields of `Explanation` that hold log-rank tests."""
    cohort, time_name = result.cohort, str(survival.time.name)
    patients, classes = cohort.patient_of_row, cohort.classes
    by_patient = survival.group_by_patient(patients[cohort.row_of_sample])
    labels = cohort.y if len(classes) else np.zeros(len(cohort.rows), dtype=np.intp)
    follow_up = FollowUp.from_survival(
        by_patient, patients, labels, device, classes, cohort.is_positive_known
    )
    signature = result.signature.filter(["rank", "feature", "gene", "tissue"])
    values = cohort.values[:, columns]
    genes = compare_median_splits(values, signature["feature"].tolist(), follow_up, time_name)
    tests = signature.merge(genes.tests).assign(fdr=compute_q_values(genes.tests["p_value"]))
    held_out = result.nested.held_out
    by_row = pd.DataFrame(held_out.probabilities.numpy()).groupby(held_out.predictions.rows.numpy())
    scores = by_row.mean().reindex(range(len(labels))).to_numpy()
    score = (
        score_prognosis(scores, classes, follow_up, time_name)
        if len(classes)
        else compare_median_splits(scores, ["prediction"], follow_up, time_name)
    )
    event_of_row = pd.Series(follow_up.event.cpu().numpy()[follow_up.patient_of_row])
    is_circular = event_of_row.groupby(cohort.outcome.strata[follow_up.rows]).nunique().max() == 1
    caveat = (
        "The label tells who had the event, so the genes were chosen for survival and their own "
        "log-rank tests are circular. Only the test of the held-out score is fair."
    )
    return {
        "gene_survival": replace(genes, tests=tests),
        "score_survival": score,
        "label_p_value": compute_class_p_value(labels, follow_up),
        "caveats": [caveat] * int(is_circular and event_of_row.nunique() > 1),
    }


def _build_subnetwork(
    network: Network,
    measured: MeasuredGenes,
    genes: Indices,
    by_tissue: dict[str, Indices],
    max_connectors: int,
) -> tuple[Subnetwork, str]:
    """Return the subnetwork of ``genes``, and a note on those that ``network`` lacks."""
    node_of = measured.find_nodes(network)
    absent, nodes = measured.index.genes[genes[node_of[genes] < 0]], pd.unique(node_of[genes])
    nodes = nodes[nodes >= 0]
    subnetwork = connect_genes(network, nodes, np.unique(node_of[node_of >= 0]), max_connectors)
    if by_tissue:
        tissues = [
            " and ".join(name for name, members in by_tissue.items() if node in node_of[members])
            for node in nodes
        ]
        subnetwork.genes["tissue"] = pd.Series(tissues, dtype="str")
    note = f"The network has {len(genes) - len(absent)} of the signature's {len(genes)} genes."
    return subnetwork, note + (f" Not found: {format_preview(absent, 20)}." if len(absent) else "")
