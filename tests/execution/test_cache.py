import numpy as np
import pytest
import torch

from tbio.execution.cache import load_or_compute
from tbio.execution.serialization import deserialize_result, serialize_result


def flip_bit(content, index):
    return content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :]


def test_damaged_entry_is_recomputed_and_an_intact_one_is_reused(tmp_path):
    expected, calls = {"values": torch.arange(6.0).view(2, 3), "empty": torch.zeros(0)}, []

    def load_entry():
        tensors = load_or_compute(
            tmp_path, "test", [np.arange(3)], lambda: calls.append(1) or expected
        )
        torch.testing.assert_close(tensors, expected, rtol=0, atol=0)

    load_entry()
    load_entry()
    assert len(calls) == 1
    (path,) = tmp_path.iterdir()
    content = path.read_bytes()
    for index in range(0, len(content), 3):
        path.write_bytes(flip_bit(content, index))
        load_entry()
        assert path.read_bytes() == content


def test_any_damage_to_a_checkpoint_is_detected():
    packed = serialize_result([np.arange(5.0), "text"], 1e6)
    for index in range(len(packed)):
        with pytest.raises(ValueError, match="SHA-256"):
            deserialize_result(flip_bit(packed, index))
