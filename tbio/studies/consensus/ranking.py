"""Each cohort's signatures, by the study's ranker and by correlation alone."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tbio.data.splits import Indices, draw_holdout_mask
from tbio.execution.runtime import Runtime
from tbio.rankers.association import DetailedRanking
from tbio.rankers.base import Ranker
from tbio.settings.consensus import ConsensusSettings
from tbio.studies.consensus.collection import CollectionMember

# The p-value that a gene must be below to enter a cohort's signature, unless the ranker has one.
DEFAULT_MAX_P = 0.01
_PUBLISHED_TEST_FRACTION = 0.3
_COLUMNS = ["score", "correlation", "p_value"]


@dataclass(frozen=True)
class Signatures:
    """The signatures of the rows in ``row_mask``."""

    row_mask: Tensor
    details: DetailedRanking
    # For "ranker" and "correlation": the `_COLUMNS` by gene index, best first.
    tables: dict[str, pd.DataFrame]

    def get_genes(self, method: str = "ranker") -> Indices:
        return self.tables[method].index.to_numpy()


def rank_cohort(
    ranker: Ranker, settings: ConsensusSettings, runtime: Runtime, member: CollectionMember
) -> tuple[Signatures, Signatures]:
    """Return the signatures that a cohort votes with, and those of the paper's training rows."""
    cohort, size, max_p = member.cohort, settings.signature.size, ranker.max_p or DEFAULT_MAX_P
    data, gene_count = cohort.to_dataset(runtime.device), len(member.genes)
    rng = member.create_rng(settings.random_state, "published split")
    masks = ~draw_holdout_mask(cohort.outcome, cohort.patients, _PUBLISHED_TEST_FRACTION, rng)[None]
    if settings.signature.all_samples:
        masks = torch.cat([data.all_rows_mask, masks])

    def select_signatures(mask: Tensor, details: DetailedRanking) -> Signatures:
        ranking, association = details.ranking, details.association
        # One transfer from the device serves all three.
        parts = torch.cat([association.scores, association.p_values, association.screening.columns])
        *statistics, columns = np.split(parts.cpu().numpy(), [gene_count, 2 * gene_count])
        table = pd.DataFrame(np.c_[ranking.scores, *statistics], member.genes, _COLUMNS)
        screened = table.iloc[columns.astype(int)]
        screened = screened.sort_values("correlation", ascending=False, kind="stable")
        ordered = {
            "ranker": table.iloc[ranking.order[: ranking.n_usable].numpy()],
            "correlation": screened.assign(score=screened["correlation"]),
        }
        tables = {name: rows[rows["p_value"] < max_p].head(size) for name, rows in ordered.items()}
        return Signatures(mask, details, tables)

    rankings = ranker.rank_in_detail(data, masks, replace(runtime.to_silent(), workers=1))
    signatures = list(map(select_signatures, masks, rankings))
    return signatures[0], signatures[-1]
