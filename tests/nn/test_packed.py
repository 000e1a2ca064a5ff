import pytest
import torch
from torch.nn import functional

from seqrec_cli.nn.packed import Attention, maximum, prefixes
from seqrec_cli.nn.windows import Windows


def windows_of(lengths, padded):
    ends = torch.tensor(lengths).cumsum(0)
    return Windows.over(ends - torch.tensor(lengths), ends, 9 if padded else None)


def live_part(windows, per_token):
    return per_token if windows.live is None else per_token[windows.live]


@pytest.mark.parametrize("lengths", [[1], [3, 0, 7, 1, 1, 7, 2, 0], [2, 9, 9, 4]])
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("logits_at_once", [1, 10_000])
def test_attention_stays_within_each_window(lengths, causal, padded, logits_at_once, monkeypatch):
    monkeypatch.setattr("seqrec_cli.nn.packed._LOGITS_AT_ONCE", logits_at_once)
    torch.manual_seed(0)
    inputs = torch.randn(3, sum(lengths), 6, requires_grad=True)
    windows = windows_of(lengths, padded)
    found = live_part(windows, Attention(windows, causal)(*inputs[:, windows.positions], heads=2))
    expected = torch.cat(
        [
            functional.scaled_dot_product_attention(
                *part.unflatten(2, (2, 3)).transpose(1, 2), is_causal=causal
            )
            for part in inputs.split(lengths, 1)
        ],
        1,
    )
    expected = expected.transpose(0, 1).flatten(1)
    torch.testing.assert_close(found, expected)
    gradients = (torch.autograd.grad(each.sin().sum(), inputs) for each in (found, expected))
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("padded", [False, True])
def test_a_token_that_may_not_attend_to_itself_does_so_only_alone(padded):
    windows = windows_of([1, 3], padded)
    values = torch.tensor([[5.0], [1.0], [2.0], [4.0]])[windows.positions]
    found = Attention(windows, to_itself=False)(0 * values, values, values)
    assert live_part(windows, found).flatten().tolist() == [5, 3, 2.5, 1.5]


def test_attention_takes_windows_that_are_all_empty():
    nothing = torch.zeros(0, 4)
    assert Attention(windows_of([0, 0], False))(nothing, nothing, nothing).shape == (0, 4)


@pytest.mark.parametrize("padded", [False, True])
def test_maximum_ignores_padding_and_gives_zeros_for_nothing(padded):
    windows = windows_of([2, 0, 1], padded)
    vectors = torch.tensor([[-1.0, 4], [-3, 6], [-7, -8]])[windows.positions]
    if padded:
        vectors[~windows.live] = 99
    assert maximum(windows, vectors).tolist() == [[-1, 6], [0, 0], [-7, -8]]


def test_prefixes_stop_at_their_windows_start():
    past = prefixes(windows_of([2, 4], False), torch.tensor([1, 2, 5]), most=3)
    assert past.positions.tolist() == [0, 1, 2, 3, 4, 5]
    assert past.lengths.tolist() == [2, 1, 3]
