"""Validation, ordering and clustering of the sequence study's input."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray

from tbio.data.dataset import Dataset, as_tensor
from tbio.data.expression import Floats
from tbio.data.outcome import ClassOutcome
from tbio.data.splits import Indices
from tbio.errors import DataError, InputError, format_preview
from tbio.evaluation.similarity import cluster_sequences, find_similar_pairs, select_representatives
from tbio.execution.runtime import Runtime
from tbio.preprocessing.dna import Sequences, parse_sequences
from tbio.settings.common import MIN_FOLDS
from tbio.settings.sequence import SequenceSettings


@dataclass(frozen=True)
class PreparedSequences:
    """Sequences sorted by their bases, so that results depend on neither headers nor file order."""

    rows: pd.DataFrame  # ``id``, ``y``, ``family``, ``source``, ``input_index``, ``bases``
    classes: NDArray[Any]  # negative, positive
    notes: list[str]
    caveats: list[str]

    @property
    def y(self) -> Indices:
        return self.rows["y"].to_numpy(copy=True)

    @property
    def families(self) -> Indices:
        return self.rows["family"].to_numpy(copy=True)

    @property
    def outcome(self) -> ClassOutcome:
        return ClassOutcome(torch.from_numpy(self.y))

    def build_dataset(self, x: Floats, device: torch.device) -> Dataset:
        return Dataset(as_tensor(x, device), self.outcome.to(device), groups=self.families)


def prepare_sequences(
    positives: Sequences,
    negatives: Sequences,
    sources: ArrayLike | None,
    settings: SequenceSettings,
    runtime: Runtime,
) -> PreparedSequences:
    """Validate and sort the sequences, and cluster them into families by similarity."""
    classes = np.array([settings.negative_label, settings.positive_label])
    homology = settings.homology
    if homology.identity == 0:
        raise InputError("`identity` must be above 0, such as 0.75.")
    if classes[0] == classes[1]:
        raise InputError(f"`positive_label` and `negative_label` are both '{classes[0]}'.")
    (ids, bases), (other_ids, others) = parse_sequences(positives), parse_sequences(negatives)
    rows = pd.DataFrame({"id": [*ids, *other_ids], "y": np.repeat([1, 0], [len(ids), len(others)])})
    if sources is not None and np.shape(sources) != (len(rows),):
        raise DataError("`sources` needs one entry for each positive and then each negative.")
    rows["bases"], rows["source"] = bases + others, None if sources is None else np.asarray(sources)
    rows = rows.sort_values("bases", kind="stable").reset_index(names="input_index")

    links = find_similar_pairs(rows["bases"].tolist(), homology.identity, runtime)
    rows["family"], notes = cluster_sequences(links), []
    if homology.reduce_homology:
        lengths = rows["bases"].map(len).to_numpy()
        kept = select_representatives(links, lengths, rows["y"].to_numpy())
        dropped = f": {format_preview(rows['id'][~kept])}" * (not kept.all())
        notes.append(f"Homology reduction left out {(~kept).sum():,} sequences{dropped}.")
        rows = rows[kept].reset_index(drop=True)
    sizes = rows["family"].value_counts()
    notes.append(
        f"{sizes[sizes > 1].sum():,} sequences fall into {(sizes > 1).sum():,} families of copies "
        f"or similar sequences, which share a fold. The largest has {sizes.max():,}."
    )
    _require_families(rows, classes, settings.cv.folds)
    negative_count, positive_count = np.bincount(rows["y"])
    note = f"Classes: {positive_count:,} '{classes[1]}', {negative_count:,} '{classes[0]}'."
    return PreparedSequences(rows, classes, [note, *notes], _check_label_conflicts(rows))


def _require_families(rows: pd.DataFrame, classes: NDArray[Any], folds: int) -> None:
    counts = rows.groupby("y")["family"].agg(["size", "nunique"])
    for name, (size, unrelated) in zip(classes, counts.to_numpy().tolist(), strict=True):
        if unrelated < folds:
            detail = f", of which {unrelated} are unrelated" * (unrelated < size)
            fix = f"Use `folds={unrelated}`" if unrelated >= MIN_FOLDS else "Add sequences"
            raise DataError(
                f"Too few sequences for `folds={folds}`: class '{name}' has {size}{detail}. {fix}"
                f"{', or raise `identity`' * bool(detail)}."
            )


def _check_label_conflicts(rows: pd.DataFrame) -> list[str]:
    both = rows.groupby("bases", sort=False)["y"].transform("nunique") > 1
    ids = rows["id"][both & (rows["y"] == 1)]
    if len(ids) == rows["y"].sum():
        raise DataError("Every positive sequence is among the negatives too. Check the two files.")
    caveat = f"The sequences {format_preview(ids)} are in both classes, and were kept in both."
    return [caveat] if len(ids) else []
