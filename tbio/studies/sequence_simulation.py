"""A small seeded set of coding sequences with planted codon usage."""

from itertools import product

import numpy as np
import pandas as pd

_CODONS = np.array(["".join(bases) for bases in product("ACGT", repeat=3)])
_SENSE = _CODONS[~np.isin(_CODONS, ["TAA", "TAG", "TGA"])]
PLANTED_CODONS = ("CAG", "CCC", "AGC")
_ENRICHMENT = 1.8
_PARALOGUE_INTERVAL = 10
_MUTATION_RATE = 0.08


def simulate_genes(
    positives: int = 80, negatives: int = 220, seed: int = 0
) -> tuple["pd.Series[str]", "pd.Series[str]"]:
    """Simulate drivers, which are longer and richer in `PLANTED_CODONS`, and passengers.

    Every tenth gene is a paralogue of the one before it.
    """
    rng = np.random.default_rng(seed)

    def draw_genes(
        count: int, name: str, median_codons: int, enrichment: float
    ) -> "pd.Series[str]":
        usage = np.where(np.isin(_SENSE, PLANTED_CODONS), enrichment, 1.0)
        sequences, codons = {}, _SENSE
        for number in range(1, count + 1):
            if number % _PARALOGUE_INTERVAL:
                length = round(rng.lognormal(np.log(median_codons), 0.4))
                codons = rng.choice(_SENSE, length, p=rng.dirichlet(30 * usage))
            else:
                mutated = rng.random(len(codons)) < _MUTATION_RATE
                codons = np.where(mutated, rng.choice(_SENSE, len(codons)), codons)
            sequences[f"{name}{number}"] = f"ATG{''.join(codons)}TAA"
        return pd.Series(sequences).rename_axis("id")

    drivers = draw_genes(positives, "DRIVER", 380, _ENRICHMENT)
    return drivers, draw_genes(negatives, "PASSENGER", 300, 1.0)
