"""Cohorts of any platform and scale, mapped onto one list of genes."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import sha256
from os import PathLike
from typing import Any
from zlib import crc32

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tbio.data.cohort import Cohort, as_frame, prepare_cohort, to_numeric_values
from tbio.data.dataset import MAX_MISSING_FRACTION
from tbio.data.expression import average_probes
from tbio.data.gene_names import normalize_gene_names
from tbio.data.names import normalize_name
from tbio.data.network import Network
from tbio.data.sample_columns import align_sample_column
from tbio.data.splits import Indices
from tbio.data.targets import Continuous, Survival, Target
from tbio.errors import DataError, InputError, format_preview
from tbio.execution.runtime import Runtime
from tbio.io.cohort import CohortInputs
from tbio.io.cohort_table import CohortEntry, read_cohort_table, translate_to_columns
from tbio.io.delimited import FilePath
from tbio.rankers.node_map import GENE_SEPARATOR, locate_probes
from tbio.settings.common import MIN_FOLDS

Cohorts = FilePath | Iterable[CohortInputs | CohortEntry] | Mapping[str, tuple[Any, ...]]

_SCALES = {
    "auto": "auto",
    "log": r"(log|ln).*",
    "linear": r"linear|[tc]pm|[fr]pkm",
    "counts": r"(raw.?)?counts?",
}
_SECONDS_PER_COHORT = 0.15
_ACCESSION = re.compile(r"GSM\d+|[SED]RR\d+|TCGA[-.]\w\w[-.]\w{4}")
_MIN_SAMPLES = {
    "classes": f"{MIN_FOLDS} patients in each class",
    "continuous": f"{3 * MIN_FOLDS} patients",
    "survival": f"{2 * MIN_FOLDS} patients with an event",
}


@dataclass(frozen=True, eq=False, repr=False)
class CollectionMember:
    """A `Cohort` with one column for each gene, and its description within a collection."""

    name: str
    cancer_type: str | None
    phenotype: str
    cohort: Cohort
    sample_fingerprints: set[str]  # checksums and accessions, to match other cohorts
    # Each column's index in the genes of the collection, once it is in one.
    genes: Indices = field(default_factory=lambda: np.empty(0, np.intp))

    def create_rng(self, seed: int, purpose: str) -> np.random.Generator:
        """Return a generator seeded by ``name``, so that other cohorts do not affect it."""
        return np.random.default_rng([seed, crc32(self.name.encode()), crc32(purpose.encode())])

    def permute_outcome(self, seed: int) -> "CollectionMember":
        cohort = self.cohort
        outcome = cohort.outcome.permute_rows(cohort.patients, self.create_rng(seed, "shuffle"))
        return replace(self, cohort=replace(cohort, outcome=outcome))


@dataclass(frozen=True, eq=False)
class CohortCollection:
    """The usable cohorts in order of name, and why each of the others was ``skipped``."""

    members: list[CollectionMember]
    skipped: dict[str, str]
    network: Network
    genes: pd.Index  # every gene that some cohort measures, in alphabetical order

    @cached_property
    def symbols(self) -> NDArray[np.object_]:
        """Each gene's current symbol, unless that would give two genes the same."""
        current = pd.Index(self.network.names.get_current_symbols(self.genes.tolist()))
        return np.where(current.duplicated(keep=False), self.genes, current)

    @cached_property
    def nodes(self) -> Indices:
        return self.network.genes.get_indexer(self.genes)

    @cached_property
    def degree(self) -> Indices:
        return np.where(self.nodes < 0, 0, self.network.degree[self.nodes])

    @cached_property
    def descriptions(self) -> pd.DataFrame:
        """Each cohort's name, cancer type (by default its name) and phenotype."""
        rows = [(each.name, each.cancer_type or each.name, each.phenotype) for each in self.members]
        return pd.DataFrame(rows, columns=["cohort", "cancer_type", "phenotype"])

    @cached_property
    def types(self) -> NDArray[np.object_]:
        return self.descriptions["cancer_type"].to_numpy()

    @cached_property
    def groups(self) -> Indices:
        """Each cohort's held-out group: its cancer type or, with one type, its index."""
        codes = pd.factorize(self.types, sort=True)[0]
        return codes if codes.any() else np.arange(len(codes))

    @cached_property
    def shared_sample_mask(self) -> NDArray[np.bool_]:
        """Which pairs of cohorts have a sample in common."""
        fingerprints = [member.sample_fingerprints for member in self.members]
        return np.array([[not a.isdisjoint(b) for b in fingerprints] for a in fingerprints])

    def select_voters(self) -> dict[int, Indices]:
        """Return, for each held-out group, the cohorts that share no sample with it."""
        groups, shared = self.groups, self.shared_sample_mask
        voters = {group: np.flatnonzero(~shared[groups == group].any(0)) for group in set(groups)}
        if len(names := self.descriptions["cohort"][[not len(voters[g]) for g in groups]]):
            raise DataError(
                f"Every other cohort shares samples with {format_preview(names)} or their cancer "
                "type, so nothing is left to build an independent signature from. Add cohorts of "
                "other patients."
            )
        return voters


def build_cohort_collection(
    cohorts: Cohorts, network: Network, runtime: Runtime, prefer_survival: bool = False
) -> CohortCollection:
    """Read and check the cohorts. Only their genes' values stay in memory."""
    sources = sorted(_list_sources(cohorts), key=lambda source: source.name)
    names = pd.Index([source.name for source in sources])
    if names.has_duplicates:
        repeated = format_preview(names[names.duplicated()].unique())
        raise InputError(f"More than one cohort is called {repeated}. Give each its own name.")

    def load_member(source: CohortInputs | CohortEntry) -> CollectionMember | str:
        try:
            if isinstance(source, CohortEntry):
                source = source.load_inputs(prefer_survival)
            return _prepare_member(source, network)
        except InputError as error:
            return translate_to_columns(error)

    runtime = runtime.to_local().plan_workers(_SECONDS_PER_COHORT * len(sources))
    results = dict(zip(names, runtime.map(load_member, sources), strict=True))
    skipped = {name: item for name, item in results.items() if isinstance(item, str)}
    members = [item for item in results.values() if isinstance(item, CollectionMember)]
    if len(members) < 2:
        reasons = "".join(f"\n{name}: {reason}" for name, reason in skipped.items())
        raise InputError(
            f"A consensus needs at least 2 usable cohorts, not {len(members)}.{reasons}"
        )
    columns = [member.cohort.features.index for member in members]
    codes, spellings = columns[0].append(columns[1:]).factorize(sort=True)
    genes, gene_of_spelling = _merge_spellings(np.asarray(spellings, object))
    parts = np.split(gene_of_spelling[codes], np.cumsum([*map(len, columns)]))
    members = [replace(member, genes=part) for member, part in zip(members, parts, strict=False)]
    return CohortCollection(members, skipped, network, genes)


def _merge_spellings(names: NDArray[np.object_]) -> tuple[pd.Index, Indices]:
    """Return the first spelling of each gene in alphabetical order, and each name's gene."""
    _, first, codes = np.unique(normalize_gene_names(names), return_index=True, return_inverse=True)
    return pd.Index(names[first], dtype="str"), codes


def _list_sources(cohorts: Cohorts) -> Sequence[CohortInputs | CohortEntry]:
    if isinstance(cohorts, str | PathLike):
        return read_cohort_table(cohorts)
    if isinstance(cohorts, Mapping):
        if all(isinstance(each, tuple | list) and 2 <= len(each) <= 5 for each in cohorts.values()):
            return [_build_inputs(str(name), *parts) for name, parts in cohorts.items()]
    else:
        sources = list(cohorts)
        if all(isinstance(each, CohortInputs | CohortEntry) for each in sources):
            return sources
    raise InputError(
        "Give the cohorts as a table's path, as what read_cohorts returns, or as a mapping from "
        "names to (X, y) or (X, y, cancer_type)."
    )


def _build_inputs(
    name: str, X: Any, y: Any, cancer_type: Any = None, events: Any = None, patients: Any = None
) -> CohortInputs:
    outcome: Survival | Continuous | None = None if events is None else Survival(y, events)
    if isinstance(y, Survival | Continuous):
        outcome, y = y, y.time if isinstance(y, Survival) else y.values
    return CohortInputs(
        X, y, patients=patients, outcome=outcome, name=name, cancer_type=cancer_type
    )


def _prepare_member(source: CohortInputs, network: Network) -> CollectionMember:
    """Apply `prepare_cohort` to the samples that have a phenotype and values."""
    frame = as_frame(source.values)
    columns = {"phenotype": source.phenotype, "events": source.events, "patients": source.patients}
    aligned = {
        key: align_sample_column(column, frame.index, key)
        for key, column in columns.items()
        if column is not None
    }
    raw = to_numeric_values(frame)
    mask = ~np.isnan(raw).all(1) & np.all([column.notna() for column in aligned.values()], 0)
    if not mask.any():
        raise InputError("It has too few samples: none has both a phenotype and values.")
    kept = {key: column[mask] for key, column in aligned.items()}
    phenotype, levels = kept["phenotype"], pd.factorize(kept["phenotype"], sort=True)[1]
    target: Target = Continuous(phenotype) if isinstance(source.outcome, Continuous) else phenotype
    if isinstance(source.outcome, Survival):
        target = replace(source.outcome, time=phenotype, event=kept["events"])
    cohort = prepare_cohort(
        frame[mask],
        target,
        groups=kept.get("patients"),
        genes=source.genes,
        scale=_parse_scale(source.scale),
        positive_label=levels[1] if len(levels) == 2 else None,
        keep_features=source.keep_features,
        exclude_features=source.exclude_features,
        outcome_kind="auto",
    )
    outcome, classes = cohort.outcome, cohort.classes
    if len(classes) > 2:
        raise InputError(
            f"Its phenotype has {len(classes)} classes ({format_preview(classes)}). Give two, or "
            "numbers."
        )
    if outcome.count_max_folds(cohort.patients) < MIN_FOLDS:
        raise InputError(f"It has too few samples: it needs {_MIN_SAMPLES[outcome.kind]}.")
    heading = str(getattr(source.phenotype, "name", None) or "y")
    descriptions = {
        "classes": f"{heading}: {' or '.join(map(str, classes))}",
        "survival": f"survival ({heading})",
    }
    values, genes = _average_probes(cohort, network)
    network_count = (network.genes.get_indexer(genes) >= 0).sum()
    note = (
        f"Used {len(values):,} of {len(frame):,} samples on the {cohort.scale} scale, with "
        f"{len(genes):,} genes, of which the network has {network_count:,}."
    )
    accessions = filter(None, map(_ACCESSION.match, cohort.rows.astype(str)))
    fingerprints = {sha256(raw[row].tobytes()).hexdigest() for row in np.flatnonzero(mask)}
    fingerprints |= {match[0].replace(".", "-") for match in accessions}
    features = pd.DataFrame({"measured": genes, "gene": genes}, index=genes)
    cohort = replace(
        cohort,
        values=values,
        detected=None,
        patients=pd.factorize(cohort.patients)[0],  # in row order, whatever their ids
        features=features,
        symbols=features["gene"],
        notes=[*map(translate_to_columns, [*source.notes, note, *cohort.notes[1:]])],
    )
    cancer_type = str(source.cancer_type) if source.cancer_type else None
    description = descriptions.get(outcome.kind, heading)
    return CollectionMember(source.name, cancer_type, description, cohort, fingerprints)


def _parse_scale(text: str) -> str:
    for scale, pattern in _SCALES.items():
        if re.fullmatch(pattern, normalize_name(text)):
            return scale
    raise InputError(f"Its scale '{text}' must be log, linear, counts or auto.")


def _average_probes(cohort: Cohort, network: Network) -> tuple[NDArray[np.float32], pd.Index]:
    """Average each gene's probes. A probe of several genes serves only one that has no other."""
    values, symbols = cohort.values, cohort.symbols
    is_usable = symbols.notna().to_numpy() & (np.isnan(values).mean(0) <= MAX_MISSING_FRACTION)
    is_usable &= np.fmax.reduce(values) > np.fmin.reduce(values)
    if cohort.detected is not None:
        is_usable &= cohort.detected.any(0)
    probes = np.flatnonzero(is_usable)
    if not len(probes):
        raise InputError("None of its features has both a gene symbol and values that vary.")
    cell_of_probe, cells = pd.factorize(symbols.iloc[probes])
    nodes = locate_probes(network, cells.tolist())
    names = network.genes.to_numpy()[nodes]
    first_genes = [GENE_SEPARATOR.split(cell)[0] for cell in cells[nodes < 0]]
    names[nodes < 0] = network.names.get_current_symbols(first_genes)
    genes, gene = _merge_spellings(names)
    gene = gene[cell_of_probe]
    is_specific = ~cells.str.contains(GENE_SEPARATOR.pattern)[cell_of_probe]
    is_used = is_specific | ~np.isin(gene, gene[is_specific])
    means = average_probes(values.take(probes[is_used], 1), gene[is_used], len(genes))
    return np.ascontiguousarray(means, dtype=np.float32), genes
