"""Search over scripted log-probabilities, which depend on the whole prefix."""

import functools
import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from attn_research.text.decoding.beam import BeamSearch
from attn_research.text.decoding.method import SearchStart, top_k
from attn_research.text.decoding.sampling import Sampling

VOCAB, EOS, STATES, STEPS = 4, 0, 997, 12


def script(seed, eos_bonus=0.0):
    logits = np.random.default_rng(seed).normal(0, 1.5, (STATES, VOCAB))
    logits[:, EOS] += eos_bonus
    return np.float32(logits - np.log(np.exp(logits).sum(-1, keepdims=True)))


def following(state, token):
    return (state * 31 + token + 1) % STATES


@functools.partial(jax.jit, static_argnums=(0, 4, 5))
def search(method, table, states, caps, in_place=False, eos=EOS):
    def step(state, token):
        state = following(state, token)
        return table[state], state

    keys = jax.random.split(jax.random.key(0), len(states))
    begun = method.begin(SearchStart(states, jnp.ones_like(states), caps, keys), steps=STEPS)
    advance = functools.partial(method.advance, step, eos=eos, in_place=in_place)
    return jax.lax.fori_loop(0, STEPS, lambda _, x: advance(x), begun).found


def found_by(method, table, states, caps, in_place=False):
    found = jax.device_get(search(method, table, np.array(states), np.array(caps), in_place))
    return [
        [(tuple(tokens[:n]), score) for tokens, n, score, _ in zip(*row, strict=True)]
        for row in zip(*found, strict=True)
    ]


def log_prob(table, state, tokens):
    total, last = 0.0, 1
    for token in tokens:
        state = following(state, last)
        total, last = total + float(table[state, token]), token
    return total


def penalised(table, state, tokens, alpha):
    return log_prob(table, state, tokens) / ((5 + len(tokens)) / 6) ** alpha


def plain_search(table, state, cap, beam, alpha, enough=math.inf):
    """To the cap, or until `enough` outputs have ended from within the beam."""
    alive, finished = [()], []
    for length in range(1, cap + 1):
        longer = ((*tokens, token) for tokens in alive for token in range(VOCAB))
        best = sorted(longer, key=lambda tokens: -log_prob(table, state, tokens))[: 2 * beam]
        finished += [tokens for tokens in best if tokens[-1] == EOS or length == cap]
        alive = [tokens for tokens in best if tokens[-1] != EOS][:beam]
        if (enough := enough - sum(tokens[-1] == EOS for tokens in best[:beam])) <= 0:
            break
    return sorted(finished, key=lambda tokens: -penalised(table, state, tokens, alpha))


@pytest.mark.parametrize("alpha", [0.0, 0.6, 3.0])
def test_a_wide_beam_equals_enumeration(alpha):
    table, words = script(0, -1), range(1, VOCAB)
    everything = [(*p, EOS) for n in range(4) for p in itertools.product(words, repeat=n)]
    everything += itertools.product(words, repeat=4)
    method = BeamSearch(beam=64, n_best=5, alpha=alpha)
    for state, found in enumerate(found_by(method, table, range(10), [4] * 10)):
        ranked = sorted((-penalised(table, state, each, alpha), each) for each in everything)[:5]
        assert [tokens for tokens, _ in found] == [tokens for _, tokens in ranked]
        assert [-score for _, score in found] == pytest.approx([s for s, _ in ranked], rel=1e-5)


@pytest.mark.parametrize(("alpha", "in_place"), [(0.6, False), (3.0, False), (3.0, True)])
def test_stopping_early_changes_nothing_and_caps_are_per_sentence(alpha, in_place):
    table, caps = script(1), [1 + n % STEPS for n in range(60)]
    method = BeamSearch(beam=3, n_best=2, alpha=alpha)
    for state, found in enumerate(found_by(method, table, range(60), caps, in_place)):
        expected = plain_search(table, state, caps[state], 3, alpha)[:2]
        assert [tokens for tokens, _ in found] == expected


def test_the_usual_early_stop_ends_when_a_beam_of_outputs_has_finished():
    table, method = script(1), BeamSearch(beam=5, alpha=3.0, early_stop=True)
    found = [tokens for [(tokens, _)] in found_by(method, table, range(60), [STEPS] * 60, True)]
    early, late = (
        [plain_search(table, state, STEPS, 5, 3.0, enough)[0] for state in range(60)]
        for enough in (5, math.inf)
    )
    assert found == early != late


@pytest.mark.parametrize("method", [Sampling(), BeamSearch(beam=2, alpha=9.0)])
def test_each_of_several_tokens_ends_an_output(method):
    """Three of the four end it, so the one output that goes on must stay in the beam."""
    table, ends = script(3), (0, 1, 3)
    found = search(method, table, np.arange(40), np.full(40, 5), False, ends)
    everything = [(*[2] * n, end) for n in range(5) for end in ends] + [(2,) * 5]
    for state, ([tokens], [length], _, [ended]) in enumerate(
        zip(*jax.device_get(found), strict=True)
    ):
        best = max(everything, key=lambda each: penalised(table, state, each, 9.0))
        if method == Sampling():
            best = ()
            while len(best) < 5 and not set(best) & set(ends):
                best = max(
                    ((*best, x) for x in range(VOCAB)), key=lambda x: log_prob(table, state, x)
                )
        assert (tuple(tokens[:length]), ended) == (best, best[-1] in ends)


def test_a_model_that_never_ends_gives_its_best_live_beam():
    table = script(2, -60)
    [[(tokens, _)]] = found_by(BeamSearch(beam=3), table, [5], [7])
    assert len(tokens) == 7
    assert EOS not in tokens
    assert tokens == plain_search(table, 5, 7, 3, 0.6)[0]


def test_greedy_takes_the_likeliest_token_until_eos_or_the_cap():
    table = script(3)
    for state, [(tokens, score)] in enumerate(found_by(Sampling(), table, range(20), [5] * 20)):
        expected = ()
        while len(expected) < 5 and EOS not in expected:
            options = ((*expected, token) for token in range(VOCAB))
            expected = max(options, key=functools.partial(log_prob, table, state))
        assert (tokens, score) == (expected, pytest.approx(log_prob(table, state, expected), 1e-5))


@pytest.mark.parametrize(
    ("method", "weights"),
    [
        (Sampling(temperature=1), [1, 5, 1.5, 2.5]),
        (Sampling(temperature=0.5), [1, 25, 2.25, 6.25]),
        (Sampling(temperature=1, top_k=2), [0, 5, 0, 2.5]),
        (Sampling(temperature=1, top_p=0.8), [0, 5, 1.5, 2.5]),
        (Sampling(temperature=1, top_p=0.01), [0, 1, 0, 0]),
    ],
)
def test_sampling_draws_from_the_stated_distribution(method, weights):
    table = np.tile(np.log(np.float32([0.1, 0.5, 0.15, 0.25])), (STATES, 1))
    drawn = search(method, table, np.zeros(8000, int), np.ones(8000, int)).tokens[:, 0, 0]
    shares, expected = np.bincount(drawn, minlength=VOCAB) / 8000, np.divide(weights, sum(weights))
    assert shares == pytest.approx(expected, abs=0.02)
    assert ((shares == 0) == (expected == 0)).all()


@pytest.mark.parametrize("width", [20, 1024, 1501])
def test_top_k_by_blocks_equals_a_full_sort(width):
    x = np.float32(np.random.default_rng(0).normal(size=(4, width)))
    x[1, -8:] += 9  # all in the last block, which may be partial
    x[2, :-3] = -np.inf
    x[3] = x[3].round()
    values, places = jax.jit(top_k, static_argnums=1)(x, 8)
    np.testing.assert_array_equal(values, np.sort(x)[:, :-9:-1])
    finite = np.isfinite(values)
    np.testing.assert_array_equal(
        np.take_along_axis(x, np.array(places), 1)[finite], values[finite]
    )
    assert len(set(places[3].tolist())) == 8
