import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from attn_research.text.data.packing import Packing, lay_out, shuffled
from attn_research.text.data.store import Sequences


def wmt_like(count):
    random = np.random.default_rng(0)
    source = 2 + random.gamma(2.8, 10, count).astype(int)
    return source, 1 + (source * random.lognormal(0, 0.15, count)).astype(int)


@given(
    st.lists(st.tuples(st.integers(1, 30), st.integers(1, 30)), min_size=1, max_size=80),
    st.integers(0, 99),
    st.integers(0, 5),
)
def test_each_pair_comes_whole_and_exactly_once_an_epoch(lengths, seed, epoch):
    sides = np.array(lengths).T
    packing = Packing(*sides)
    picks = packing.picker(seed)(np.append(epoch * packing.rows + np.arange(packing.rows), -1))
    assert sorted(picks[picks >= 0]) == list(range(len(lengths)))
    for side, room in zip(sides, packing.lengths, strict=True):
        sequences = [[100 * pair + n for n in range(size - 1)] for pair, size in enumerate(side)]
        ids, positions, segments = lay_out(Sequences.of(sequences, eos=-5), picks, room)
        assert (segments > 0).sum() == side.sum()
        for row, slot in np.argwhere(picks >= 0):
            own, pair = segments[row] == slot + 1, picks[row, slot]
            assert ids[row, own].tolist() == [*sequences[pair], -5]
            assert positions[row, own].tolist() == list(range(side[pair]))


def test_order_is_a_function_of_the_seed_and_the_row_number_alone():
    first, second = Packing(*wmt_like(500)), Packing(*wmt_like(500))
    rows = np.arange(3 * first.rows)
    order = first.picker(1)(rows)
    np.testing.assert_array_equal(second.picker(1)(rows[::-7]), order[::-7])
    assert (first.picker(2)(rows) != order).any()
    assert (order[: first.rows] != order[first.rows : 2 * first.rows]).any()


def test_rows_are_full_and_long_pairs_are_left_out():
    source, target = wmt_like(30_000)
    packing = Packing(source, target, max_length=100)
    picks = packing.picker(0)(np.arange(packing.rows))
    assert packing.fill > 0.95
    assert sorted(picks[picks >= 0]) == np.flatnonzero(np.maximum(source, target) <= 100).tolist()


def test_shuffling_is_uniform():
    places = np.array([shuffled(4, seed) for seed in range(4000)])
    assert np.abs([(places == n).mean(0) - 0.25 for n in range(4)]).max() < 0.025
