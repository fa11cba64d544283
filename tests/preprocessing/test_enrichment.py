from math import comb, log10
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.stats import hypergeom
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import tbio
from tbio.execution.runtime import Runtime
from tbio.kernels.sparse import SparseRows
from tbio.kernels.statistics.hypergeometric import compute_upper_tail_scores
from tbio.preprocessing.enrichment import build_indicator_rows, compute_enrichment_matrix
from tbio.studies.prioritize.simulation import simulate_genome

CPU = torch.device("cpu")


@given(st.integers(1, 400), st.integers(0, 99))
def test_upper_tail_matches_scipy(population, seed):
    rng = np.random.default_rng(seed)
    drawn, marked = rng.integers(0, population + 1, (2, 30))
    overlap = rng.integers((drawn + marked - population).clip(0), np.minimum(drawn, marked) + 1)
    actual = compute_upper_tail_scores(*map(torch.tensor, (overlap, drawn, marked)), population)
    expected = -hypergeom.logsf(overlap - 1, population, marked, drawn) / np.log(10)
    np.testing.assert_allclose(actual, expected, rtol=1e-8)


@pytest.mark.parametrize(("overlap", "drawn", "marked"), [(400, 420, 500), (900, 2576, 1000)])
def test_upper_tail_matches_exact_arithmetic_where_scipy_underflows(overlap, drawn, marked):
    n = 16_973
    assert hypergeom.sf(overlap - 1, n, marked, drawn) == 0
    hits = range(overlap, min(drawn, marked) + 1)
    ways = sum(comb(marked, m) * comb(n - marked, drawn - m) for m in hits)
    actual = compute_upper_tail_scores(*map(torch.tensor, (overlap, drawn, marked)), n)
    assert float(actual) == pytest.approx(log10(comb(n, drawn)) - log10(ways), rel=1e-10)


@given(st.integers(0, 99), st.sampled_from([1, 2000, 1 << 25]), st.floats(0, 1))
@pytest.mark.parametrize("floor", [0, 0.21, 1.01])
def test_all_pairs_match_scipy_in_chunks_of_any_size(floor, seed, chunk_bytes, density):
    rng = np.random.default_rng(seed)
    sets, others = rng.random((9, 25)) < rng.random((9, 1)) * density, rng.random((25, 7)) < 0.3
    inputs = (build_indicator_rows(sparse.csr_array(matrix), CPU) for matrix in (sets, others))
    actual = compute_enrichment_matrix(*inputs, Runtime(CPU, 1, chunk_bytes), floor).to_dense()
    p = hypergeom.sf(sets.astype(int) @ others - 1, 25, sets.sum(1)[:, None], others.sum(0))
    np.testing.assert_allclose(actual, -np.log10(p) * (p <= 10**-floor), rtol=1e-5, atol=1e-12)


@given(st.integers(0, 99))
def test_sparse_operations_match_dense_operations(seed):
    dense = torch.from_numpy(np.random.default_rng(seed).integers(-6, 4, (6, 5)).clip(0)).float()
    rows, subset = SparseRows.from_dense(dense), torch.tensor([4, 0, 4])
    assert torch.equal(rows.transposed.to_dense(), dense.T)
    assert torch.equal(rows.select_rows(subset).to_dense(), dense[subset])
    assert torch.equal(rows.select_columns(subset[:2]).to_dense(), dense[:, subset[:2]])
    for has_mkl in {False, torch.backends.mkl.is_available()}:
        with patch("torch.backends.mkl.is_available", return_value=has_mkl):
            assert torch.equal(rows.multiply_sparse(rows.transposed), dense @ dense.T)
    assert torch.equal(rows.filter_entries(rows.values > 1).to_dense(), dense * (dense > 1))
    values, columns = dense.sort(dim=1, descending=True, stable=True)
    assert rows.find_top_columns(3).tolist() == columns.masked_fill(values == 0, -1)[:, :3].tolist()


def test_transformer_scores_genes_by_name_and_works_in_a_pipeline():
    simulation = simulate_genome(300)
    encoder = tbio.NeighborEnrichment(simulation.network, simulation.gene_sets).set_output(
        transform="pandas"
    )
    with pytest.warns(UserWarning, match="ABSENT"):
        scores = encoder.fit_transform(["planted1", "ABSENT"])
    edges = simulation.network.to_frame()
    near = {*edges.source[edges.target == "PLANTED1"], *edges.target[edges.source == "PLANTED1"]}
    members = set(simulation.gene_sets["PLANTED:1"])
    p = hypergeom.sf(len(near & members) - 1, 300, len(members), len(near))
    assert scores["PLANTED:1"].tolist() == pytest.approx([-log10(p), 0], rel=1e-5)

    genes = simulation.network.genes.to_numpy()
    pipeline = make_pipeline(encoder, tbio.MRMR(5, picks=5), tbio.Dagging(3))
    y = np.char.startswith(genes.astype(str), "PLANTED")
    assert cross_val_score(pipeline, genes, y, cv=2, scoring="roc_auc").mean() > 0.6
