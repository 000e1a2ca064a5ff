import pytest
import torch

from seqrec_cli.nn.layers import dropout
from seqrec_cli.nn.windows import Windows, distinct

STARTS, ENDS = torch.tensor([5, 9, 0]), torch.tensor([7, 9, 3])


@pytest.fixture(params=[None, 4], ids=["packed", "padded"])
def windows(request):
    return Windows.over(STARTS, ENDS, request.param)


def live(windows, per_token):
    return (per_token if windows.live is None else per_token[windows.live]).tolist()


def test_tokens(windows):
    assert live(windows, windows.positions) == [5, 6, 0, 1, 2]
    assert live(windows, windows.ages) == [1, 0, 2, 1, 0]
    assert windows.positions[windows.last[[0, 2]]].tolist() == [6, 2]
    newest = windows.newest(2, torch.tensor([1, 1, 3]))
    assert live(newest, windows.positions[newest.positions]) == [6, 1, 2]


def test_softmax_and_pooling_stay_within_a_window(windows):
    values = windows.positions.float()
    weights = windows.softmax((values + 1).log() + 1000, among=values != 1)
    assert live(windows, weights) == pytest.approx([6 / 13, 7 / 13, 1 / 4, 0, 3 / 4], abs=1e-4)
    assert windows.mean(values[:, None]).flatten().tolist() == pytest.approx([5.5, 0, 1])
    assert windows.softmax(values, among=values < 0).sum() == 0


@pytest.mark.parametrize("padded_to", [None, 6])
def test_thinning_keeps_order_and_empties_no_window(padded_to):
    torch.manual_seed(0)
    starts = torch.arange(2000) * 10
    thinned = Windows.over(starts, starts + 1 + starts // 10 % 2 * 4, padded_to).thinned(0.4)
    positions = live(thinned, thinned.positions)
    assert positions == sorted(set(positions))
    assert [position // 10 for position in positions] == live(thinned, thinned.owners)
    assert thinned.lengths[::2].tolist() == [1] * 1000
    assert thinned.lengths[1::2].float().mean() == pytest.approx(3, abs=0.1)


@pytest.mark.parametrize("fixed_shape", [False, True])
@pytest.mark.parametrize("limit", [8, 10**6])
def test_distinct(fixed_shape, limit):
    ids = torch.tensor([7, 2, 7, 7, 0])
    values, places = distinct(ids, limit, fixed_shape)
    assert values[:3].tolist() == [0, 2, 7]
    assert places.tolist() == [2, 1, 2, 2, 0]


def test_a_fixed_shape_takes_all_values_where_they_are_few():
    values, places = distinct(torch.tensor([2, 0, 2, 2]), 3, fixed_shape=True)
    assert (values.tolist(), places.tolist()) == ([0, 1, 2], [2, 0, 2, 2])


def test_dropout_keeps_the_mean_and_treats_all_columns_alike():
    torch.manual_seed(0)
    dropped = dropout(torch.ones(20_000, 8), 0.3, training=True)
    assert (dropped == 0).float().mean(0).tolist() == pytest.approx([0.3] * 8, abs=0.015)
    assert dropped.mean() == pytest.approx(1, abs=0.01)
    assert dropout(torch.ones(5), 0.3, training=False).tolist() == [1] * 5


def test_one_window_gives_the_results_of_a_batch_and_survives_being_written_to():
    starts, ends = torch.tensor([3, 0]), torch.tensor([7, 0])
    vectors, logits, flat = torch.randn(4, 3), torch.randn(2, 4), torch.arange(9) * 2

    def results(windows):
        weights, pooled = windows.attend(vectors, logits)
        per_window = [windows.last, windows.total(vectors), windows.mean(vectors), *pooled]
        per_window += [windows.reduce(vectors)[0], windows.reduce(vectors, logits.T)[1]]
        per_token = [windows.positions, windows.owners, windows.steps, windows.ages, *weights]
        per_token += [windows.gather(flat), windows.by_age(flat), windows.normalised(vectors)]
        return [each[0] for each in per_window] + per_token + [windows.newest(2).positions]

    for _ in range(2):
        alone = Windows.over(starts[:1], ends[:1])
        torch.testing.assert_close(results(alone), results(Windows.over(starts, ends)))
        alone.steps.add_(1), alone.ages.add_(1)
