import torch
from hypothesis import given
from hypothesis import strategies as st

from tbio.execution.cluster.transport import dump_message, load_message

CPU = torch.device("cpu")
VIEWS = [
    lambda x: x,
    lambda x: x.T,
    lambda x: x[1:, ::2],
    lambda x: x[:0],
    lambda x: x[0, 0],
    lambda x: x[-1].expand(3, -1),
]


@given(
    st.sampled_from([2, 300]),
    st.sampled_from([torch.bool, torch.int16, torch.bfloat16, torch.float64]),
    st.sampled_from(VIEWS),
)
def test_tensor_keeps_its_values_and_layout(side, dtype, view):
    expected = view((torch.arange(side**2).view(side, side) % 7).to(dtype))
    actual = load_message(dump_message(expected, {})[0], {}, CPU)[0]
    assert torch.equal(actual, expected)
    assert (actual.dtype, actual.stride()) == (dtype, expected.stride())


def test_view_is_serialized_without_its_base_storage():
    assert len(dump_message(torch.zeros(1000, 1000)[:, 0], {})[0]) < 5000


def test_any_gpu_becomes_the_receiver_device_and_the_cpu_does_not():
    message, meta = dump_message([torch.device("cuda:3"), CPU], {})[0], torch.device("meta")
    assert load_message(message, {}, meta)[0] == [meta, CPU]
