import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tbio.data.dataset import Dataset
from tbio.data.outcome import ClassOutcome
from tbio.data.splits import draw_nested_splits


@given(
    st.integers(24, 50), st.integers(1, 2), st.sampled_from([3, 5, 11, "loo"]), st.integers(0, 99)
)
def test_patients_do_not_overlap_between_train_and_test(n_patients, per_patient, folds, seed):
    patients = np.repeat(np.arange(n_patients), per_patient)
    y = patients % 2
    plan = draw_nested_splits(ClassOutcome(torch.as_tensor(y)), patients, folds, 2, seed)
    assert (np.bincount(np.concatenate([block.rows for block in plan.test_splits])) == 2).all()
    for fold in plan.outer:
        tested = set(patients[fold.test.rows])
        for block in (fold.test, *fold.inner):
            assert not set(patients[plan.train[block.fit_index]]) & (
                tested | set(patients[block.rows])
            )
        validated = np.sort(np.concatenate([block.rows for block in fold.inner]))
        np.testing.assert_array_equal(validated, np.flatnonzero(plan.train[fold.test.fit_index]))
        assert folds == "loo" or set(y[fold.test.rows]) == {0, 1}


def test_five_folds_share_their_inner_fits():
    assert (
        len(
            draw_nested_splits(
                ClassOutcome(torch.as_tensor(np.arange(50) % 2)), np.arange(50), 5, 1, 0
            ).train
        )
        == 10 + 5
    )


@pytest.mark.parametrize("y", [np.arange(40) % 2, np.arange(40) // 2 % 2])
def test_label_permutation_preserves_patient_structure(y):
    data = Dataset(torch.zeros(40, 1), ClassOutcome(torch.tensor(y)), groups=np.arange(40) // 2)
    shuffled = data.permute_labels(np.random.default_rng(0)).y.numpy()
    assert (shuffled != y).any()
    assert sorted(shuffled.reshape(-1, 2).sum(1)) == sorted(y.reshape(-1, 2).sum(1))
