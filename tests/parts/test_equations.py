"""Parts that no library has, and what training counts and logs, against a few lines of NumPy."""

import dataclasses
import math

import jax
import numpy as np
import pytest
from flax import traverse_util
from scipy import special

from attn_research import OptimizerConfig, TrainConfig, parts
from attn_research.layers import NoPositions
from attn_research.layers.params import init_params
from attn_research.layers.transformer import Transformer
from attn_research.text import counts
from attn_research.text.objective import NextToken
from attn_research.training.optimizer import Rates
from attn_research.training.step import Recipe, TrainState
from tests.support import MODEL, VOCAB, assert_close, batch_of, random_model, random_sides

SIDES = random_sides([3], [5])


def layer_norm(p, x):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt(x.var(-1, keepdims=True) + 1e-6) * p["scale"] + p["bias"]


def dynamic_tanh(p, x):
    return p["scale"] * np.tanh(p["alpha"] * x) + p["bias"]


def numpy_model(params, batch, residual, *, value_residual=False):
    """`residual(stack, block, name, x, y)` joins a sublayer's output y to x."""
    seen = {"attention_logit": -np.inf}

    def dense(p, x):
        return x @ p["kernel"] + p["bias"]

    def attention(p, x, memory, causal, values):
        sources = {"query": x, "key": memory, "value": memory}
        q, k, v = (dense(p[name], y).reshape(len(y), 3, 4) for name, y in sources.items())
        values.append(v)
        v = (v + values[0]) / 2 if value_residual else v
        logits = np.einsum("qhd,khd->hqk", q, k) / 2
        logits = np.where(np.tri(len(x), dtype=bool), logits, -np.inf) if causal else logits
        seen["attention_logit"] = max(seen["attention_logit"], logits.max())
        heads = np.einsum("hqk,khd->qhd", special.softmax(logits, -1), v)
        return dense(p["out"], heads.reshape(len(x), -1))

    def stack(name, tokens, memory=None):
        x, values = params["embedding"][tokens.ids[0]] * params.get("embedding_scale", 12**0.5), []
        for n, p in enumerate(params[name].values()):
            y = attention(p["self_attention"], x, x, name == "decoder", values)
            x = residual(name, p, "self_attention", x, y)
            if memory is not None:
                y = attention(p["cross_attention"], x, memory, False, [])
                x = residual(name, p, "cross_attention", x, y)
            y = dense(p["feed_forward"]["out"], dense(p["feed_forward"]["hidden"], x).clip(0))
            x = residual(name, p, "feed_forward", x, y)
            seen[f"activation/{name}.{n}"] = np.sqrt(np.mean(x**2))
        return x

    memory = None if batch.source is None else stack("encoder", batch.source)
    log_probs = special.log_softmax(
        stack("decoder", batch.target, memory) @ params["embedding"].T, -1
    )
    nll = -log_probs[np.arange(len(log_probs)), batch.labels[0]]
    return np.average(nll, weights=batch.weights[0]), seen


def deep_norm(alphas, norm):
    return lambda stack, p, name, x, y: norm(p[f"{name}_norm"], alphas[stack] * x + y)


@pytest.mark.parametrize(
    ("changes", "residual"),
    [
        (
            {"wiring": parts.ReZero(), "attention": (parts.ValueResidual(),)}
            | {"decoder_only": True, "layers": 3},
            lambda stack, p, name, x, y: x + p["wiring"]["alpha"] * y,
        ),
        (
            {"wiring": parts.DeepNorm(), "normaliser": parts.DynamicTanh(), "decoder_only": True}
            | {"learn_embedding_scale": True},
            deep_norm({"decoder": (2 * 2) ** (1 / 4)}, dynamic_tanh),
        ),
        (
            {"wiring": parts.DeepNorm(), "encoder_layers": 2, "layers": 1},
            deep_norm({"encoder": 0.81 * 16 ** (1 / 16), "decoder": 3 ** (1 / 4)}, layer_norm),
        ),
    ],
    ids=["rezero and value residual", "deepnorm and dynamic tanh", "deepnorm of unequal depths"],
)
def test_the_loss_the_gradient_and_the_diagnostics(changes, residual):
    model, params = random_model(positions=NoPositions(), **changes)
    batch = batch_of(SIDES, [[0]], (3, 5), model.config.decoder_only)
    assert batch.target.segments.all()
    # With so large an epsilon, Adam's first update is g / (|g| + 1), and gives g back.
    optimizer = OptimizerConfig(warmup_steps=1, epsilon=1.0)
    train = TrainConfig(label_smoothing=0.0)
    recipe = Recipe.of(NextToken(model, train, tuned_for_cpu=True), train, optimizer)

    @jax.jit
    def update(params):
        moments = recipe._optimizer(Rates(1.0, 0.0)).init(params)
        state = TrainState(np.int32(0), params, moments, None, np.zeros(2, np.uint32))
        return recipe.update(state, jax.tree.map(lambda x: x[None], batch), Rates(1.0, 0.0))

    def reference(params):
        return numpy_model(params, batch, residual, value_residual="attention" in changes)

    def norm(tree):
        return math.hypot(*map(np.linalg.norm, jax.tree.leaves(tree)))

    state, sums = jax.device_get(update(params))
    precise = jax.tree.map(np.float64, params)
    change = jax.tree.map(np.subtract, precise, state.params)
    gradient = jax.tree.map(lambda x: x / (1 - np.abs(x)), change)
    loss, seen = reference(precise)
    sizes = {"gradient_norm": norm(gradient), "update_ratio": norm(change) / norm(state.params)}
    del sums.means["learning_rate"]
    assert_close((sums.loss / sums.size, sums.means | sums.peaks), (loss, seen | sizes), 1e-4)
    random = np.random.default_rng(0)
    for leaf, found in zip(jax.tree.leaves(precise), jax.tree.leaves(gradient), strict=True):
        leaf += 1e-7 * (direction := random.normal(size=leaf.shape))
        assert_close((found * direction).sum(), (reference(precise)[0] - loss) / 1e-7, 1e-4)
        leaf -= 1e-7 * direction


def first_weights(**changes):
    config = dataclasses.replace(MODEL, **changes)
    params = init_params(Transformer(config=config, vocab_size=VOCAB), jax.random.key(0))
    return traverse_util.flatten_dict(jax.device_get(params), sep="/")


@pytest.mark.parametrize(
    ("shape", "residual_sums", "betas"),
    [
        ({"decoder_only": True}, {"decoder": 4}, {"decoder": (8 * 2) ** -0.25}),
        (
            {"encoder_layers": 2, "layers": 1},
            {"encoder": 4, "decoder": 3},
            {"encoder": 0.87 * 16 ** (-1 / 16), "decoder": 12**-0.25},
        ),
    ],
)
def test_initialisations_scale_the_matrices_that_their_papers_name(shape, residual_sums, betas):
    usual = first_weights(**shape)
    by_depth, deep = dict(usual), dict(usual)
    for path in (path for path in usual if path.endswith("kernel")):
        stack, *_, matrix, _ = path.split("/")
        by_depth[path] = usual[path] / (residual_sums[stack] ** 0.5 if matrix == "out" else 1)
        deep[path] = usual[path] * (1 if matrix in ("query", "key") else betas[stack])
    assert_close(first_weights(**shape, initialisation=parts.DepthScaled()), by_depth)
    assert_close(first_weights(**shape, initialisation=parts.DeepNormInit()), deep)


def test_rezero_starts_as_the_identity_and_dynamic_tanh_where_it_is_told():
    shape = {"decoder_only": True, "layers": 1}
    assert first_weights(**shape, wiring=parts.ReZero())["decoder/blocks_0/wiring/alpha"] == 0
    tanh = {"normaliser": parts.DynamicTanh(0.25, 0.75), "learn_embedding_scale": True}
    found = first_weights(**shape, **tanh, pre_norm=True)
    norms = "blocks_0/self_attention_norm", "blocks_0/feed_forward_norm", "final_norm"
    assert [found[f"decoder/{name}/alpha"] for name in norms] == [0.75, 0.25, 0.25]
    assert found["embedding_scale"] == pytest.approx(12**0.5)


@pytest.mark.parametrize("changes", [{"d_v": 5}, {"decoder_only": True, "gated": True}])
def test_traced_flops_are_the_formulas_for_the_papers_parts(changes):
    config = dataclasses.replace(MODEL, **changes)
    assert counts.traced_flops(config, VOCAB, 7) == counts.papers_flops(config, VOCAB, 7)


ATTENTION, NETWORK = 4 * 12 * 12 + 2 * 12 * 7, 2 * 12 * 20  # multiplications for a token


@pytest.mark.parametrize(
    ("changes", "multiplications", "matrices"),
    [
        (
            {"feed_forward": parts.Experts(count=5, chosen=2), "kv_heads": 1},
            ATTENTION - 2 * 12 * 8 + 12 * 5 + 2 * NETWORK,
            2 * 12 * 12 + 2 * 12 * 4 + 12 * 5 + 5 * NETWORK,
        ),
        (  # five square matrices and two gates; each head's state is read twice and written once
            {"mixer": parts.GatedDeltaNet(taps=2)},
            5 * 12 * 12 + 2 * 12 * 3 + 3 * 3 * 4 * 4 + NETWORK,
            5 * 12 * 12 + 2 * 12 * 3 + 2 * 36 + 2 * 3 + 4 + NETWORK,
        ),
    ],
    ids=["experts and grouped queries", "delta net"],
)
def test_flops_and_parameters_by_hand(changes, multiplications, matrices):
    bare = {"decoder_only": True, "biases": False, "normaliser": parts.NoNorm()}
    config = dataclasses.replace(MODEL, **bare, **changes)
    expected = 6 * (2 * multiplications + 12 * VOCAB)
    assert counts.flops_per_token(config, VOCAB, 7) == pytest.approx(expected)
    assert counts.parameter_counts(config, VOCAB) == (2 * matrices + 12 * VOCAB, 0)
