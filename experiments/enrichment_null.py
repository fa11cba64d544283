"""How often a co-expressed gene set is significant under labels that are unrelated to the data.

Run as ``python -m experiments.enrichment_null``.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from scipy.stats import false_discovery_control

import tbio
from tbio.data.outcome import ClassOutcome

SAMPLE_COUNT, SET_COUNT, SET_SIZE, SIGNATURE_SIZE = 40, 30, 20, 20


def simulate_null_rejections(run_count: int) -> dict[str, float]:
    """Return the fraction of runs with a set at FDR 0.05, which under the null is the true FDR."""
    rng = np.random.default_rng(0)
    genes = np.array([f"G{index}" for index in range(SET_COUNT * SET_SIZE)])
    sets = {f"set{index}": part.tolist() for index, part in enumerate(np.split(genes, SET_COUNT))}
    factors = rng.normal(size=(SAMPLE_COUNT, SET_COUNT)).repeat(SET_SIZE, 1)
    values = pd.DataFrame(factors + rng.normal(size=factors.shape), columns=genes)
    result = tbio.find_signature(
        values, np.arange(SAMPLE_COUNT) % 2, size=SIGNATURE_SIZE, max_features=SIGNATURE_SIZE
    )
    rejections = []
    for seed in range(run_count):
        # Enrichment needs only the labels and the signature, so the study is not repeated.
        labels = rng.permutation(SAMPLE_COUNT) % 2
        order = tbio.Filter().fit(values.loc[result.cohort.rows], labels).order_
        null_result = replace(
            result,
            cohort=replace(result.cohort, outcome=ClassOutcome(torch.tensor(labels))),
            signature=pd.DataFrame({"feature": genes[order[:SIGNATURE_SIZE]]}),
        )
        table = tbio.explain_signature(null_result, gene_sets=sets, random_state=seed).enrichment
        p_values = np.r_[table["p_value"], np.ones(SET_COUNT - len(table))]
        rejections.append([false_discovery_control(p_values).min(), table["fdr"].min()])
    rates = (np.array(rejections) < 0.05).mean(0).tolist()
    return dict(zip(("hypergeometric", "permutation"), rates, strict=True))


if __name__ == "__main__":
    print(simulate_null_rejections(run_count=300))
