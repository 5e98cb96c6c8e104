"""The model against implementations that share no code with it."""

import jax
import numpy as np
import pytest

from attn_research import OptimizerConfig, TrainConfig
from attn_research.text.objective import NextToken
from attn_research.training.step import Recipe, TrainState
from tests.support import VOCAB, assert_close, batch_of, random_model, random_sides

SIDES = random_sides([5, 3, 7], [4, 6, 2])
BATCH = batch_of(SIDES, [[0], [1], [2]], (7, 6))


def sinusoids(length, width):
    table = np.zeros((length, width), np.float32)
    for position, dimension in np.ndindex(table.shape):
        angle = position / 10000 ** (2 * (dimension // 2) / width)
        table[position, dimension] = np.cos(angle) if dimension % 2 else np.sin(angle)
    return table


def torch_logits(torch, params, config):
    def attention(name, ours):
        parts = [ours[each] for each in ("query", "key", "value")]
        return {
            f"{name}.in_proj_weight": torch.cat([part["kernel"].T for part in parts]),
            f"{name}.in_proj_bias": torch.cat([part["bias"] for part in parts]),
        } | dense(f"{name}.out_proj", ours["out"])

    def dense(name, ours):
        return {f"{name}.weight": ours["kernel"].T, f"{name}.bias": ours["bias"]}

    def stack(name, kind, tokens, *inputs, **masks):
        x = params["embedding"][torch.tensor(tokens.ids).long()] * config.d_model**0.5
        x = x + torch.tensor(sinusoids(tokens.ids.shape[1], config.d_model))
        layer = kind(
            *(config.d_model, config.heads, config.d_ff, 0.0),
            layer_norm_eps=1e-6,
            batch_first=True,
            norm_first=config.pre_norm,
        )
        for index in range(config.layers):
            ours = params[name][f"blocks_{index}"]
            weights = attention("self_attn", ours["self_attention"])
            if inputs:
                weights |= attention("multihead_attn", ours["cross_attention"])
            weights |= dense("linear1", ours["feed_forward"]["hidden"])
            weights |= dense("linear2", ours["feed_forward"]["out"])
            order = ("self_attention_norm", "cross_attention_norm", "feed_forward_norm")
            for n, norm in enumerate((ours[key] for key in order if key in ours), 1):
                weights |= {f"norm{n}.weight": norm["scale"], f"norm{n}.bias": norm["bias"]}
            x = torch.func.functional_call(layer, weights, (x, *inputs), masks, strict=True)
        if config.pre_norm:
            final = params[name]["final_norm"]
            x = torch.nn.functional.layer_norm(x, x.shape[-1:], final["scale"], final["bias"], 1e-6)
        return x

    padding = torch.tensor(BATCH.source.segments == 0)
    encoder, decoder = torch.nn.TransformerEncoderLayer, torch.nn.TransformerDecoderLayer
    memory = stack("encoder", encoder, BATCH.source, src_key_padding_mask=padding)
    future = torch.ones(6, 6, dtype=torch.bool).triu(1)
    masks = {"tgt_mask": future, "memory_key_padding_mask": padding}
    return stack("decoder", decoder, BATCH.target, memory, **masks) @ params["embedding"].T


@pytest.mark.parametrize(("pre_norm", "tuned"), [(False, False), (False, True), (True, True)])
def test_logits_loss_and_gradients_match_pytorch(pre_norm, tuned):
    torch = pytest.importorskip("torch")
    model, params = random_model(pre_norm=pre_norm)
    leaves = jax.tree.map(lambda x: torch.tensor(x, requires_grad=True), params)
    real = BATCH.weights > 0
    expected = torch_logits(torch, leaves, model.config)[torch.tensor(real)]
    labels = torch.tensor(BATCH.labels[real]).long()
    # PyTorch spreads ε over all V tokens; the paper's code over the V - 1 others.
    smoothing = 0.1 * VOCAB / (VOCAB - 1)
    loss = torch.nn.functional.cross_entropy(expected, labels, label_smoothing=smoothing)
    loss.backward()

    logits = jax.jit(model.apply)({"params": params}, BATCH.target, BATCH.source)
    recipe = Recipe.of(NextToken(model, tuned_for_cpu=tuned), TrainConfig(), OptimizerConfig())
    state = TrainState(0, params, None, None, np.zeros(2, np.uint32))
    gradient, sums = jax.jit(recipe.gradient)(state, jax.tree.map(lambda x: x[None], BATCH))

    assert_close(logits[real], expected.detach().numpy(), 1e-4)
    assert_close(sums.loss / sums.size, loss.item(), 1e-5)
    assert_close(
        sums.others["nll"] / sums.size, torch.nn.functional.cross_entropy(expected, labels).item()
    )
    assert_close(gradient, jax.tree.map(lambda x: x.grad.numpy(), leaves), 1e-4)


def numpy_logits(params, config, source, target):
    """One pair, one head at a time, straight from the paper's equations."""

    def dense(p, x):
        return x @ p["kernel"] + p["bias"]

    def norm(p, x):
        centred = x - x.mean(-1, keepdims=True)
        return centred / np.sqrt(x.var(-1, keepdims=True) + 1e-6) * p["scale"] + p["bias"]

    def attention(p, x, memory, causal):
        sources = {"query": x, "key": memory, "value": memory}
        parts = (np.split(dense(p[name], y), config.heads, -1) for name, y in sources.items())
        heads = []
        for q, k, v in zip(*parts, strict=True):
            weights = np.exp(q @ k.T / np.sqrt(config.d_k))
            weights = np.tril(weights) if causal else weights
            heads.append(weights / weights.sum(-1, keepdims=True) @ v)
        return dense(p["out"], np.concatenate(heads, -1))

    def stack(name, ids, memory=None):
        x = params["embedding"][ids] * np.sqrt(config.d_model) + sinusoids(len(ids), config.d_model)
        for p in params[name].values():
            own = attention(p["self_attention"], x, x, causal=memory is not None)
            x = norm(p["self_attention_norm"], x + own)
            if memory is not None:
                cross = attention(p["cross_attention"], x, memory, causal=False)
                x = norm(p["cross_attention_norm"], x + cross)
            hidden = np.maximum(0, dense(p["feed_forward"]["hidden"], x))
            x = norm(p["feed_forward_norm"], x + dense(p["feed_forward"]["out"], hidden))
        return x

    return stack("decoder", target, stack("encoder", source)) @ params["embedding"].T


def test_unequal_head_sizes_and_an_odd_width_match_numpy():
    model, params = random_model(d_model=11, heads=3, d_k=2, d_v=5)
    batch = batch_of(SIDES, [[0]], (5, 4))
    source, target, labels = batch.source.ids[0], batch.target.ids[0], batch.labels[0]

    def numpy_loss(params):
        logits = numpy_logits(params, model.config, source, target)
        log_probs = logits - np.log(np.exp(logits).sum(-1, keepdims=True))
        wanted = np.where(np.arange(VOCAB) == labels[:, None], 0.9, 0.1 / (VOCAB - 1))
        return -(wanted * log_probs).sum(-1).mean()

    precise = jax.tree.map(np.float64, params)
    logits = jax.jit(model.apply)({"params": params}, batch.target, batch.source)
    assert_close(logits[0], numpy_logits(precise, model.config, source, target), 1e-4)

    recipe = Recipe.of(NextToken(model, tuned_for_cpu=True), TrainConfig(), OptimizerConfig())
    state = TrainState(0, params, None, None, np.zeros(2, np.uint32))
    gradient, sums = jax.jit(recipe.gradient)(state, jax.tree.map(lambda x: x[None], batch))
    assert_close(sums.loss / sums.size, numpy_loss(precise), 1e-5)
    random = np.random.default_rng(0)
    for leaf, found in zip(jax.tree.leaves(precise), jax.tree.leaves(gradient), strict=True):
        direction = random.normal(size=leaf.shape)
        leaf += 1e-6 * direction
        above = numpy_loss(precise)
        leaf -= 2e-6 * direction
        assert_close((found * direction).sum(), (above - numpy_loss(precise)) / 2e-6, 1e-4)
        leaf += 1e-6 * direction
