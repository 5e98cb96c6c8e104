"""A small Transformer on the devices: its gradient, its checkpoints, its search and a whole run."""

import dataclasses
import functools
import math
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from attn_research.core.specs import override
from attn_research.layers.kernels.accelerated import assume_platform
from attn_research.layers.params import Params, abstract_params
from attn_research.layers.tokens import Batch, Tokens
from attn_research.layers.transformer import Transformer
from attn_research.runs import datasets
from attn_research.runs.load import load_run
from attn_research.runs.scales import SCALES
from attn_research.runs.train import train
from attn_research.text.decoding.text_model import TextModel
from attn_research.text.objective import NextToken
from attn_research.text.tasks.evaluate import Evaluator
from attn_research.tools.doctor.findings import Failed, Skipped, within
from attn_research.tools.doctor.machine import every_axis, the_cpu
from attn_research.training import checkpoint
from attn_research.training.mesh import Layout, compute_type
from attn_research.training.step import Recipe

_SIZES = {"layers": 1, "d_model": 64, "d_ff": 64, "heads": 2, "d_k": 32, "d_v": 32}
_RUN = override(
    SCALES["demo"],
    {f"model.{name}": size for name, size in _SIZES.items()}
    | {"train.steps": 100, "train.checkpoint_every": 50, "train.evaluate_every": 50}
    | {"optimizer.warmup_steps": 20, "optimizer.peak_rate": 0.01, "decode.extra_length": 4},
)
# Smooth and without noise, so that rounding stays small: a ReLU at zero can fall either way.
_EXACT = override(
    _RUN,
    {"model.dropout": 0.0, "model.activation": "gelu", "model.tie_output": False}
    | {"train.precision": "float32", "decode.alpha": 0.0},
)
_VOCABULARY, _LENGTH = 128, 32
_TOLERANCES = {"float32": 1e-4, "bfloat16": 6e-2}  # rounding gives 1e-6 and 1e-2
_SENTENCES = ["The dog sees a cat.", "A king can help the small goat.", "The happy child calls."]


def gradient(precision: str) -> str:
    """Training's own gradient on every axis of the mesh, against a plain one on the CPU."""
    layout = every_axis()
    if precision == "bfloat16" and compute_type("auto", layout.device) != jnp.bfloat16:
        raise Skipped("this device trains in float32")
    wanted = _plain_gradient(4 * layout.row_shards)
    found = _gradient_on(layout, precision)()
    return f"on {layout}, {within(_TOLERANCES[precision], found, wanted)}"


def repeatable_bits() -> str:
    layout = every_axis()
    if layout.device.platform != "gpu":
        raise Skipped("only a GPU needs ATTN_REPEATABLE")
    precision = np.dtype(compute_type("auto", layout.device)).name
    again = _gradient_on(dataclasses.replace(layout, repeatable=True), precision)
    first = again()
    if not all(_same_bits(first, again()) for _ in range(20)):
        raise Failed("with ATTN_REPEATABLE=1, one step gave two different gradients")
    within(_TOLERANCES[precision], first, _plain_gradient(4 * layout.row_shards))
    return "with ATTN_REPEATABLE=1, a step gave the same gradient 21 times"


def save_and_restore() -> str:
    _needs_one_host()
    layout, params = every_axis(), _random_params(_plain_model())
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "saved"
        checkpoint.save(folder, jax.device_put(params, layout.shardings(params)), {})
        if reason := checkpoint.damage(folder):
            raise Failed(f"a new checkpoint is not whole: {reason}")
        for other in (Layout.of(f"fsdp={layout.mesh.size}"), the_cpu()):
            restored, _ = checkpoint.restore(folder, other.abstract(params))
            if not _same_bits(restored, params):
                raise Failed(f"weights saved on {layout} came back changed on {other}")
    return f"from {layout} to another mesh and to the CPU, with the same bits"


def search() -> str:
    """Beam search must find what it finds on the CPU, with the scores of a pass with no cache."""
    _needs_one_host()
    tokenizer, layout, cpu = datasets.prepared(_EXACT).tokenizer, every_axis(), the_cpu()

    def model_on(layout: Layout) -> TextModel:
        evaluator = Evaluator(_EXACT, tokenizer, layout)
        params = _random_params(evaluator.model)
        return evaluator.text_model(jax.device_put(params, layout.shardings(params)))

    best = [first for first, *_ in model_on(layout).search(_SENTENCES, max_tokens=12)]
    found = {"scores": np.array([each.score for each in best])}
    with assume_platform("cpu"):
        model = model_on(cpu)
        if layout.device.platform != "cpu":
            theirs = [first.score for first, *_ in model.search(_SENTENCES, max_tokens=12)]
            within(1e-4, found, {"scores": np.array(theirs)})
        bos, eos = tokenizer.bos, tokenizer.eos
        source = Tokens.padded([[*ids, eos] for ids in model.encode(_SENTENCES)])
        labels = Tokens.padded([[*each.ids, *[eos] * each.ended] for each in best], 13)
        target = Tokens.padded([[bos, *each.ids] for each in best], 13)
        logits = cpu.jit(model.model.apply)({"params": model.params}, target, source)
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, labels.ids)
    return within(1e-4, found, {"scores": -(np.asarray(losses) * labels.segments).sum(-1)})


def whole_run() -> str:
    """`train` as a user calls it, with dropout, checkpoints and scoring, and then `load_run`."""
    _needs_one_host()
    with tempfile.TemporaryDirectory() as folder:
        record = train(_RUN, out=folder)
        if record.status != "done":
            raise Failed(f"the run ended as {record.status}: {record.error}")
        weights = jax.tree.leaves(jax.device_get(load_run(folder).params))
    loss, chance = record.metrics["dev_loss"], math.log(record.data["vocab_size"])
    learnt = f"{record.step} steps took the dev loss from {chance:.1f} to {loss:.2f}"
    if not loss < chance / 2:
        raise Failed(f"{learnt}, and a CPU's falls below {chance / 2:.1f}")
    if not all(np.isfinite(x).all() for x in weights):
        raise Failed("the saved weights are not finite")
    return learnt


def _needs_one_host() -> None:
    if jax.process_count() > 1:
        raise Skipped("it would need the other hosts")


def _same_bits(first: Any, second: Any) -> bool:
    return jax.tree.all(jax.tree.map(np.array_equal, first, second))


def _plain_model() -> Transformer:
    return Transformer(config=_EXACT.model, vocab_size=_VOCABULARY)


def _random_params(model: Transformer) -> Params:
    random = np.random.default_rng(0)

    def drawn(path: Any, x: Any) -> np.ndarray:
        return (random.normal(0, 0.125, x.shape) + (path[-1].key == "scale")).astype(np.float32)

    return jax.tree.map_with_path(drawn, abstract_params(model))


def _batch(rows: int) -> Batch:
    """Two examples of unequal lengths in each row, and then padding."""
    random, slots = np.random.default_rng(1), np.arange(_LENGTH, dtype=np.int32)

    def side() -> Tokens:
        first, second = random.integers(4, _LENGTH // 2, (2, rows, 1), np.int32)
        segments = np.select([slots < first, slots < first + second], [1, 2]).astype(np.int32)
        ids = random.integers(4, _VOCABULARY, segments.shape, np.int32)
        return Tokens(
            ids * (segments > 0), np.choose(segments, [0, slots, slots - first]), segments
        )

    target = side()
    labels = random.integers(4, _VOCABULARY, target.ids.shape, np.int32)
    return Batch(target, labels, (target.segments > 0).astype(np.float32), side())


def _by_module(loss: Any, gradient: Params) -> dict[str, Any]:
    """A bias goes with its matrix, as that of the keys has no gradient but for rounding."""
    modules: dict[str, list[np.ndarray]] = {}
    for path, x in jax.tree.leaves_with_path(jax.device_get(gradient)):
        name = jax.tree_util.keystr(path[:-1] or path, simple=True, separator="/")
        modules.setdefault(f"the gradient of {name}", []).append(x.ravel())
    return {"the loss": loss} | {name: np.concatenate(parts) for name, parts in modules.items()}


@functools.cache
def _plain_gradient(rows: int) -> dict[str, Any]:
    model, cpu = _plain_model(), the_cpu()

    def loss(params: Params, batch: Batch) -> jax.Array:
        logits: Any = model.apply({"params": params}, batch.target, batch.source)
        right, doubt = batch.labels[..., None] == np.arange(_VOCABULARY), _RUN.train.label_smoothing
        labels = jnp.where(right, 1 - doubt, doubt / (_VOCABULARY - 1))
        return jnp.average(optax.softmax_cross_entropy(logits, labels), weights=batch.weights)

    inputs = jax.device_put((_random_params(model), _batch(rows)), cpu.device)
    with assume_platform("cpu"):
        return _by_module(*cpu.jit(jax.value_and_grad(loss))(*inputs))


def _gradient_on(layout: Layout, precision: str) -> Callable[[], dict[str, Any]]:
    config = override(_EXACT, {"train.precision": precision})
    objective = NextToken.of(config.model, _VOCABULARY, config.train, layout.device)
    recipe = Recipe.of(objective, config.train, config.optimizer)
    shapes = jax.eval_shape(recipe.initial_state, 0)
    state = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
    state = state.replace(params=_random_params(objective.model))
    state = jax.device_put(state, layout.shardings(state))
    batches = layout.put_rows(jax.tree.map(lambda x: x[None], _batch(4 * layout.row_shards)), 1)

    @layout.jit
    def step(state: Any, batches: Batch) -> tuple[jax.Array, Params]:
        with layout.tracing(objective.model.dtype):
            gradient, sums = recipe.gradient(state, batches)
        return sums.loss / sums.size, gradient

    return lambda: _by_module(*step(state, batches))
