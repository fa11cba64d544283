import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import false_discovery_control, fisher_exact

from tbio.data.gene_names import GeneIndex, GeneNames
from tbio.evaluation.overrepresentation import compute_overrepresentation
from tbio.io.gene_sets import as_gene_sets


@given(st.integers(0, 999))
def test_p_values_match_fisher_test_on_measured_genes(seed):
    rng = np.random.default_rng(seed)
    genes = pd.Index([f"G{number}" for number in range(60)])
    measured, chosen = genes[:40], rng.integers(0, 40, 9)
    sets = {f"set{n}": set(rng.choice(genes, 5 * n)) | {"G0", "G1"} for n in range(4)}
    annotation = as_gene_sets(sets).annotate_genes(GeneIndex(measured, GeneNames()), "the matrix")
    table = compute_overrepresentation(chosen, annotation, measured)
    assert table.p_value.is_monotonic_increasing
    assert_allclose(table.fdr, false_discovery_control(table.p_value))
    listed = measured.isin(measured[chosen])
    for row in table.itertuples():
        inside = measured.isin(sets[row.term])
        counts = [[(a & b).sum() for a in (inside, ~inside)] for b in (listed, ~listed)]
        assert_allclose(row.p_value, fisher_exact(counts, "greater").pvalue)
        assert_allclose(row.fold_enrichment, inside[listed].mean() / inside.mean())
        assert set(row.genes.split()) == set(measured[inside & listed])
