"""Ideas that span a block or a stack: their equations in NumPy, their cost, and their decoding."""

import dataclasses
import re
from dataclasses import dataclass

import jax
import numpy as np
import optax
import pytest
from scipy import special

from attn_research import SCALES, OptimizerConfig, TrainConfig, UserError, override, parts
from attn_research.layers import Decoder, NoPositions, Places
from attn_research.layers.calling import PastStackInputs
from attn_research.layers.tokens import Batch, Tokens
from attn_research.parts.catalogue import CATALOGUE
from attn_research.parts.slots import changes_for
from attn_research.sweeps.lookup import load_value
from attn_research.testing import check_variant
from attn_research.testing.check import check_config
from attn_research.testing.contract import Probe
from attn_research.testing.probe import Slots
from attn_research.text import counts
from attn_research.text.objective import NextToken
from tests.support import MODEL, ROOT, VOCAB, assert_close, random_model, randomised

BASE = dataclasses.replace(
    MODEL,
    **{"decoder_only": True, "pre_norm": True, "norm": "rms", "biases": False},
    **{"activation": "silu", "gated": True, "positions": NoPositions()},
)
TEXTS = [[4, 9, 5, 7, 11, 6], [8, 4, 13, 10]]
PACKED = Batch(
    Tokens(
        np.array([[4, 9, 5, 7, 11, 8, 4, 13, 0]]),
        np.array([[0, 1, 2, 3, 4, 0, 1, 2, 0]]),
        np.array([[1, 1, 1, 1, 1, 2, 2, 2, 0]]),
    ),
    np.array([[9, 5, 7, 11, 6, 4, 13, 10, 0]]),
    np.float32([[1, 1, 1, 1, 1, 1, 1, 1, 0]]),
)


def with_rows(*rows, base=BASE):
    slots = Slots(model=base)
    for row in rows:
        slots = override(slots, CATALOGUE[row])
    return slots.model


def rms(p, x):
    return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-6) * p["scale"]


def canon(p, name, x):
    taps = p.get(f"{name}_taps", ())
    return x + sum(w * (np.eye(len(x), k=-n) @ x) for n, w in enumerate(taps))


def self_attention(p, x):
    q, k, v = (
        canon(p.get("change_0", {}), name, x @ p[name]["kernel"]).reshape(len(x), 3, 4)
        for name in ("query", "key", "value")
    )
    logits = np.where(np.tri(len(x), dtype=bool), np.einsum("qhd,khd->hqk", q, k) / 2, -np.inf)
    heads = np.einsum("hqk,khd->qhd", special.softmax(logits, -1), v)
    return heads.reshape(len(x), -1) @ p["out"]["kernel"]


def feed_forward(p, x):
    a, b = (canon(p, name, x @ p[name]["kernel"]) for name in ("hidden", "gate"))
    return a * special.expit(a) * b @ p["out"]["kernel"]


def block(p, x):
    """With hyper-connections x is H, of `[length, streams, d_model]`."""
    for f in (self_attention, feed_forward):
        name, wiring = f.__name__, p.get("wiring", {})

        def sublayer(x, f=f, name=name, wiring=wiring):
            return f(p[name], canon(wiring, name, rms(p[f"{name}_norm"], x)))

        if x.ndim == 2:
            x = x + sublayer(x)
            continue
        normed = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6)
        dynamic, (s_beta, s_alpha) = (
            np.tanh(normed @ wiring[name]["kernel"]),
            wiring[f"{name}_sizes"],
        )
        static = wiring[f"{name}_static"].reshape(4, 6)
        b = s_beta * dynamic[..., :1] + static[:, :1]
        a_m, a_r = np.split(s_alpha * dynamic[..., 1:] + static[:, 1:], [1], -1)
        x = b * sublayer((a_m * x).sum(1))[:, None] + a_r.swapaxes(1, 2) @ x
    return x


def losses(params, text, rows):
    """The summed loss of the next token, and that of the one after."""

    def nll(x, labels):
        return -special.log_softmax(x @ params["embedding"].T, -1)[range(len(labels)), labels].sum()

    stack, embedded = params["decoder"], params["embedding"][text] * 12**0.5
    x = first = embedded[:-1]
    x = x[:, None].repeat(4, 1) if "hyper-connections" in rows else x
    for n in [0, 1] * (1 + ("looped" in rows)):
        if "embedding-shortcut" in rows:
            x = stack["stacking"]["stream"][n] * x + stack["stacking"]["shortcut"][n] * first
        x = block(stack[f"blocks_{n}"], x)
    x = rms(stack["final_norm"], x.sum(1) if x.ndim == 3 else x)
    if not (p := params.get("extra_heads_0")):
        return nll(x, text[1:]), 0
    both = np.hstack([rms(p["features_norm"], x), rms(p["token_norm"], embedded[1:])])
    later = rms(p["final_norm"], block(p["block"], both @ p["join"]["kernel"]))
    return nll(x, text[1:]), nll(later, text[2:])


@pytest.mark.parametrize(
    "rows",
    [
        ("canon", "embedding-shortcut"),
        ("hyper-connections", "looped"),
        ("kv-conv", "multi-token-prediction"),
    ],
)
def test_the_loss_is_the_papers_and_an_extra_heads_is_no_part_of_the_score(rows):
    model, params = random_model(**vars(with_rows(*rows)))
    objective = NextToken(model, TrainConfig(label_smoothing=0.0))
    sums = jax.jit(objective.loss)(params, PACKED, jax.random.key(0), 0, None)
    nll, later = np.sum([losses(params, text, rows) for text in TEXTS], 0)
    assert_close((sums.others["nll"], sums.loss), (nll, nll + 0.3 * later), 1e-4)


def test_hyper_connections_and_the_shortcut_start_as_the_plain_stack():
    x, config = randomised(np.zeros((1, 3, 12))), dataclasses.replace(BASE, layers=1)

    def first_output(config):
        return Decoder(config=config, layers=1).init_with_output(jax.random.key(0), x)[0]

    changed = with_rows("hyper-connections", "embedding-shortcut", base=config)
    assert_close(*jax.jit(lambda: (first_output(changed), first_output(config)))())


MATRICES, OUTPUT = 4 * 12 * 12 + 3 * 12 * 20, 12 * VOCAB
BLOCK = MATRICES + 2 * 12 * 7  # multiplications for a token


@pytest.mark.parametrize(
    ("row", "multiplications", "parameters"),
    [
        ("looped", 2 * BLOCK, 0),
        ("embedding-shortcut", 0, 4),
        ("multi-token-prediction", 24 * 12 + BLOCK + OUTPUT, 24 * 12 + MATRICES + 5 * 12),
        ("hyper-connections", 4 * (4 * 12 * 6 + 4 * 5 * 12), 4 * (12 * 6 + 4 * 6 + 2)),
        ("canon", 0, 2 * 4 * (5 * 12 + 2 * 20)),
    ],
)
def test_what_each_adds_in_flops_and_parameters(row, multiplications, parameters):
    def cost(config):
        flops, count = (
            counts.flops_per_token(config, VOCAB, 7),
            counts.parameter_counts(config, VOCAB),
        )
        return np.array([flops / 6, count[0]])

    assert cost(with_rows(row)) - cost(BASE) == pytest.approx([multiplications, parameters])


def summed(x, places):
    """Over the positions so far. It has no state."""
    return (x * (places.segments != 0)[..., None]).cumsum(1)


@dataclass(frozen=True)
class Summing(parts.FFN, parts.Normaliser):
    def build(self, layer):
        return summed


@dataclass(frozen=True)
class SummedKeys(parts.AttentionChange):
    def keys(self, params, k, places):
        return jax.vmap(summed, (1, None), 1)(k, places)


@dataclass(frozen=True)
class Twice(parts.Wiring):
    def build(self, layer):
        return lambda x, sublayers: x + sublayers[0](sublayers[0](x))


@dataclass(frozen=True)
class SummedBetween(parts.Stacking):
    def build(self, layer):
        return lambda x, blocks, places: blocks[0](summed(blocks[0](x), places))


@pytest.mark.parametrize(
    ("changes", "is_cached"),
    [
        ({"feed_forward": Summing()}, False),
        ({"normaliser": Summing()}, False),
        ({"attention": (SummedKeys(),)}, False),
        ({"stacking": SummedBetween()}, False),
        ({"wiring": Twice()}, True),
        ({"feed_forward": parts.Experts()}, True),
        (vars(with_rows("canon", "looped")), True),
    ],
)
def test_a_part_decodes_from_a_cache_if_it_can_and_else_by_the_full_pass(changes, is_cached):
    decoder = Decoder(config=dataclasses.replace(MODEL, **changes), layers=1)
    cache = jax.eval_shape(lambda: decoder.empty_cache(batch=1, length=5))
    assert isinstance(cache[0], PastStackInputs) != is_cached


def test_a_stack_that_is_rerun_and_a_sublayer_that_runs_twice_decode_rightly():
    x = randomised(np.zeros((1, 4, 12)))
    for changes in ({"stacking": SummedBetween()}, {"wiring": Twice()}):
        decoder = Decoder(config=dataclasses.replace(MODEL, **changes), layers=1)

        def both(params, decoder=decoder):
            bound, cache = decoder.bind(params), decoder.empty_cache(batch=1, length=5)
            for span in (slice(0, 3), slice(3, 4)):
                places = jax.tree.map(lambda each, span=span: each[:, span], Places.of(x))
                y, cache = bound.extend(x[:, span], places, cache)
            return y, bound(x)[:, 3:]

        assert_close(*jax.jit(both)(randomised(jax.eval_shape(decoder.init, jax.random.key(0), x))))


@dataclass(frozen=True)
class Delaying(parts.Wiring):
    def build(self, layer):
        def wire(x, sublayers, places):
            for f in sublayers:
                x = f(parts.convolve(x, np.ones((2, 12)), places))
            return x

        return wire


def test_a_wiring_gets_a_state_for_cross_attention_too():
    model, params = random_model(layers=1, wiring=Delaying())
    cache = jax.eval_shape(lambda: model.bind({"params": params}).empty_cache(batch=1, length=5))
    assert [type(x) for x in cache] == [list, parts.Cache, list, list]


def from_the_manual(*names):
    """The classes that its examples define, each in a file of under 40 lines."""
    pages = ((ROOT / "docs" / x).read_text("utf-8") for x in ("parts.md", "reference/slots.md"))
    blocks = re.findall(r"(?s)```python\n(.*?)```", "".join(pages))
    for name in names:
        [text] = [x for x in blocks if f"class {name}(" in x]
        assert text.count("\n") < 40
        yield name, text


@pytest.mark.slow
def test_the_manuals_ideas_pass_the_check_together(tmp_path):
    model, row = dataclasses.replace(MODEL, decoder_only=True), {}
    for name, text in from_the_manual("Canon", "Skips", "SecondToken", "FreeAdamW"):
        (tmp_path / f"{name}.py").write_text(text, "utf-8")
        row |= changes_for(load_value(f"{tmp_path / name}.py:{name}"), model)
    assert check_variant(row, model=model) is None


@pytest.fixture
def own_model(tmp_path):
    [(name, text)] = from_the_manual("Mine")
    (tmp_path / "mine.py").write_text(text, "utf-8")
    return load_value(f"{tmp_path / 'mine.py'}:{name}")


@pytest.mark.slow
def test_a_whole_model_passes_the_check(own_model):
    assert check_variant(own_model) is None


def test_a_whole_model_is_counted_and_refuses_what_cannot_reach_it(own_model):
    base = override(SCALES["mini"], CATALOGUE["llama"])
    config = override(base, changes_for(own_model, base.model))
    matrices = 8 * 64 * 64 + 64 * 256 + 256 * VOCAB
    assert counts.flops_per_token(config.model, VOCAB, 7) == 6 * matrices
    expected = matrices + VOCAB * 64 + 4 * 64 + 256 + VOCAB
    assert counts.parameter_counts(config.model, VOCAB) == (expected, 0)
    with pytest.raises(UserError, match="model.positions must be Sinusoidal.. beside Mine"):
        override(config, CATALOGUE["rotary"])
    with pytest.raises(UserError, match="needs the task LanguageModelling"):
        check_config(override(config, {"task": SCALES["small"].task}))


@dataclass(frozen=True)
class Unaveraged(parts.Optimizer):
    def build(self, rate, config):
        return optax.contrib.schedule_free(optax.sgd(rate), rate)


@dataclass(frozen=True)
class ByRows(parts.ExtraHead):
    def build(self, layer):
        return lambda x, targets: targets.loss(x).sum(1)


def test_a_schedule_free_optimiser_that_names_no_weights_is_refused():
    probe = Probe(
        Slots(model=BASE, optimizer=OptimizerConfig(method=Unaveraged())),
        np.float32,
        jax.devices()[0],
    )
    probe.params = {"w": np.ones(3, np.float32)}
    [fault] = probe.optimizer_faults()
    assert "would be scored on the wrong weights" in fault


def test_an_extra_head_must_give_a_loss_for_each_position():
    model, params = random_model(**vars(BASE) | {"extra_heads": (ByRows(),)})
    with pytest.raises(ValueError, match="ByRows.. must give a loss for each position"):
        jax.eval_shape(NextToken(model).loss, params, PACKED, jax.random.key(0), 0, None)
