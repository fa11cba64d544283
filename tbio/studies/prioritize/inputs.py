"""The labels, features and folds of a prioritisation, aligned with the network's genes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.stats import fisher_exact

from tbio.data.gene_features import GeneFeatures
from tbio.data.gene_names import MatchedGenes, require_matches
from tbio.data.network import Network
from tbio.data.outcome import ClassOutcome
from tbio.data.splits import (
    EvaluationSplit,
    Indices,
    NestedSplits,
    draw_nested_splits,
    expand_masks,
    nest_folds,
)
from tbio.errors import InputError, format_preview
from tbio.io.gene_lists import GeneList, match_genes
from tbio.io.gene_tables import GeneTable
from tbio.settings.common import MIN_FOLDS, CrossValidation

MAX_GENES = 200_000
UNLABELLED = -1
_MIN_GENES_PER_FOLD = 2
_MIN_SEPARATED_GENES = 20
_MAX_COVERAGE_P_VALUE = 0.01


class InputMatcher:
    """Matches each input to ``network``, and records what the report says about them."""

    def __init__(self, network: Network) -> None:
        if len(network.genes) > MAX_GENES:
            raise InputError(
                f"The network has {len(network.genes):,} genes, over the limit of {MAX_GENES:,}. "
                "Give the network of one species."
            )
        self.network, self.notes = network, list(network.notes)
        self.caveats: list[str] = []
        self.unmatched: dict[str, list[str]] = {}

    def match_list(self, parameter: str, genes: GeneList | None, description: str) -> Indices:
        """Return the indices of the genes of the list ``parameter``."""
        if genes is None:
            return np.empty(0, np.intp)
        matched = match_genes(genes, self.network.index, description)
        return self._record_matches(parameter, matched).matched_indices

    def _record_matches(self, parameter: str, matched: MatchedGenes) -> MatchedGenes:
        if len(matched.rows):
            names, index = matched.rows.index, self.network.index
            require_matches(names, matched.positions, index, matched.description, "the network")
        self.notes.append(matched.note)
        self.unmatched.setdefault(parameter, []).extend(matched.missing)
        return matched

    def _match_table(self, parameter: str, table: GeneTable) -> pd.DataFrame:
        """Return the rows of ``table`` that match, indexed by their gene's index."""
        positions = self._record_matches(parameter, table.match_rows(self.network.index)).positions
        self.notes += table.notes
        return table.values.set_axis(pd.Index(positions))[positions >= 0]

    def build_labels(self, positives: GeneList, negatives: GeneList | None) -> Indices:
        """Return 1 for a known gene, 0 for a negative one and `UNLABELLED` for the rest."""
        known = self.match_list("positives", positives, "known genes")
        others = self.match_list("negatives", negatives, "negative genes")
        if len(shared := np.intersect1d(known, others)):
            raise InputError(
                f"`positives` and `negatives` share {format_preview(self.network.genes[shared])}. "
                "Keep each gene in one list."
            )
        y = np.full(len(self.network.genes), 0 if negatives is None else UNLABELLED, np.intp)
        y[known], y[others] = 1, 0
        return y

    def build_features(
        self, tables: Sequence[GeneTable], y: Indices, seed: int
    ) -> GeneFeatures | None:
        """Join the columns of ``tables``. Several rows of one gene are averaged."""
        if not tables:
            return None
        parts = []
        for table in tables:
            rows = self._match_table("features", table)
            if count := rows.index[rows.index.duplicated()].nunique():
                self.notes.append(f"{table.source}: averaged the rows of {count:,} repeated genes.")
            parts.append(rows.groupby(level=0).mean().reindex(range(len(y))))
        if pd.Index([name for part in parts for name in part]).has_duplicates:
            parts = [part.add_suffix(f" ({number})") for number, part in enumerate(parts, 1)]
        joined = pd.concat(parts, axis=1)
        is_constant = ~(joined.max() > joined.min()).to_numpy()
        if is_constant.all():
            raise InputError("No column of `features` varies among the network's genes.")
        if is_constant.any():
            names = format_preview(joined.columns[is_constant])
            self.notes.append(f"Left out the constant features {names}.")
        joined = joined.loc[:, ~is_constant]
        _reject_label_columns(joined, y)
        self.caveats += _describe_coverage_bias(joined, y)
        return GeneFeatures(joined, seed)

    def build_splits(
        self, y: Indices, table: GeneTable | None, cv: CrossValidation, seed: int
    ) -> NestedSplits:
        """Nest the folds of ``table``, or draw them. Unlabelled genes are in no split."""
        labelled = np.flatnonzero(y != UNLABELLED)
        outcome, patients = ClassOutcome(torch.from_numpy(y[labelled])), np.arange(len(labelled))
        sizes, min_size = np.bincount(y[labelled], minlength=2), _MIN_GENES_PER_FOLD * cv.folds
        if table is not None:
            splits = nest_folds(outcome, patients, self._read_assignments(table, y), seed)
        elif sizes.min() >= min_size:
            splits = draw_nested_splits(outcome, patients, cv.folds, cv.repeats, seed)
        else:
            missing = self.unmatched["positives"]
            raise InputError(
                f"The network holds {sizes[1]:,} known genes and {sizes[0]:,} others, but "
                f"`folds={cv.folds}` needs at least {min_size} of each."
                + (f" Not found: {format_preview(missing)}." if missing else "")
            )

        def expand_split(split: EvaluationSplit) -> EvaluationSplit:
            return replace(split, rows=labelled[split.rows])

        outer = [
            replace(fold, test=expand_split(fold.test), inner=[*map(expand_split, fold.inner)])
            for fold in splits.outer
        ]
        return NestedSplits(expand_masks(splits.train, torch.from_numpy(y != UNLABELLED)), outer)

    def _read_assignments(self, table: GeneTable, y: Indices) -> list[Indices]:
        """Return each repeat's fold index of the labelled genes."""
        labelled, genes = np.flatnonzero(y != UNLABELLED), self.network.genes
        rows = self._match_table("folds", table)
        by_gene = rows[rows.index.isin(labelled)].groupby(level=0)
        if len(conflicts := (counts := by_gene.nunique().max(axis=1)).index[counts > 1]):
            raise InputError(
                f"{table.source} puts {format_preview(genes[conflicts])} in several folds of one "
                "repeat. Give each gene one row."
            )
        assignments = []
        for name, column in by_gene.first().reindex(labelled).items():
            if column.isna().any():
                raise InputError(
                    f"{table.source}: column '{name}' has no fold for {column.isna().sum():,} "
                    f"labelled genes, such as {format_preview(genes[column.index[column.isna()]])}"
                    ". Add them, or limit the labelled genes with `positives` and `negatives`."
                )
            folds = np.unique(column, return_inverse=True)[1]
            sizes = np.bincount(2 * folds + y[labelled], minlength=2 * folds.max() + 2)
            if folds.max() + 1 < MIN_FOLDS or sizes.min() < _MIN_GENES_PER_FOLD:
                raise InputError(
                    f"{table.source}: column '{name}' must hold the numbers of at least "
                    f"{MIN_FOLDS} folds, each with {_MIN_GENES_PER_FOLD} or more known genes and "
                    f"as many others. It has {folds.max() + 1:,} distinct values."
                )
            assignments.append(folds)
        return assignments


def _reject_label_columns(table: pd.DataFrame, y: Indices) -> None:
    """Raise `InputError` for a column that separates the classes perfectly."""
    known, others = table[y == 1], table[y == 0]
    is_separating = (known.min() > others.max()) | (known.max() < others.min())
    is_separating &= np.minimum(known.count(), others.count()) >= _MIN_SEPARATED_GENES
    if is_separating.any():
        raise InputError(
            f"In `features`, {format_preview(table.columns[is_separating])} separates the known "
            "genes from the others perfectly, so it restates the label. Remove that column."
        )


def _describe_coverage_bias(table: pd.DataFrame, y: Indices) -> list[str]:
    """Return a caveat if having a value in some column predicts the label."""
    known, others = table[y == 1].count(), table[y == 0].count()
    known_count, other_count = (y == 1).sum(), (y == 0).sum()
    difference = known / known_count - others / other_count
    column: Any = difference.abs().idxmax()
    present = np.array([known[column], others[column]])
    test_count = len(set(zip(known, others, strict=True)))
    p_value = fisher_exact([present, [known_count, other_count] - present]).pvalue
    if p_value * test_count > _MAX_COVERAGE_P_VALUE:
        return []
    return [
        f"Merely having a row in `features` predicts the label, with AUROC "
        f"{0.5 + abs(difference[column]) / 2:.2f}: column '{column}' covers "
        f"{known[column] / known_count:.0%} of the known genes and "
        f"{others[column] / other_count:.0%} of the others. Training genes get random values for "
        "those they lack, so the model does not learn this, but the choice of measured genes may "
        "bias the values too."
    ]
