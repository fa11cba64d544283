import numpy as np
import pytest

import tbio
from experiments.cohorts import load_public_cohort, read_cohort_index
from tbio.io.cohort import load_cohort


@pytest.mark.usefixtures("public_expression_directory")
def test_all_sixteen_cohorts_run():
    aurocs = []
    for name, row in read_cohort_index().iterrows():
        cohort = load_public_cohort(
            name, row.phenotype_column, row.positive_label, row.negative_label
        )
        result = tbio.find_signature(
            cohort.values,
            cohort.labels,
            groups=cohort.patients,
            positive_label=cohort.positive_label,
            max_features=50,
        )
        assert np.bincount(result.cohort.y).tolist() == [row.n_negative, row.n_positive]
        assert row.scale.startswith(result.cohort.scale)
        aurocs.append(result.held_out["auroc"])
    assert len(aurocs) == 16
    assert np.mean(aurocs) > 0.88


def test_phenotypes_are_read_from_series_matrix_header(public_expression_directory):
    cohort = load_cohort(
        public_expression_directory / "GSE14520-GPL571_series_matrix.txt.gz",
        "tissue",
        positive_label="Liver Tumor Tissue",
        negative_label="Liver Non-Tumor Tissue",
        platform=public_expression_directory / "GPL96.tsv.gz",
    )
    assert cohort.labels.value_counts().tolist() == [22, 19]
    assert cohort.genes["1007_s_at"] == "DDR1"
