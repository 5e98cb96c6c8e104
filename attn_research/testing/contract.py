"""What a part must keep to, tried on three short examples."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from attn_research.core.errors import describe
from attn_research.layers import MultiHeadAttention
from attn_research.layers.loss import cross_entropy
from attn_research.layers.params import init_params
from attn_research.layers.tokens import Batch, Tokens
from attn_research.layers.transformer import Transformer
from attn_research.testing.probe import PROBE_VOCABULARY, Slots
from attn_research.text.causality import check_causal
from attn_research.text.data.store import Sequences
from attn_research.text.decoding.method import take_rows
from attn_research.text.decoding.programs import widened
from attn_research.text.tasks.pairs import assemble
from attn_research.training.optimizer import Optimizer, Rates, evaluated_weights, make_optimizer
from attn_research.training.step import TrainState

_LENGTHS = (2, 6, 3), (3, 8, 2)  # of the sources and the targets, before EOS
_PROMPT = 4


class Probe:
    """The middle example is laid out in several ways, and its logits must never change."""

    def __init__(self, slots: Slots, dtype: Any, device: Any) -> None:
        self.slots, self.recipe = slots, slots.recipe(dtype)
        self.model = Transformer(config=slots.model, vocab_size=PROBE_VOCABULARY, dtype=dtype)
        self.tolerance = 2e-4 if dtype == jnp.float32 else 5e-2
        # The arrays are tiny, so nearly all of the time goes to compiling.
        options = {"xla_backend_optimization_level": 0} if device.platform == "cpu" else None
        self.jit = functools.partial(jax.jit, compiler_options=options)
        self.random = np.random.default_rng(0)
        self.sides = [
            Sequences.of([self.random.integers(4, PROBE_VOCABULARY, n).tolist() for n in x], eos=3)
            for x in _LENGTHS
        ]
        # A user's whole model is given only running text, which is never packed.
        self.packed = [0, 1, 2] if slots.model.whole is None else [1, -1, -1]
        self.forward = self.jit(self._logits)

    @functools.cached_property
    def initial(self) -> Any:
        key = jax.random.key(0, impl="rbg")  # which compiles sooner than the usual kind
        return jax.device_get(self.jit(functools.partial(init_params, self.model))(key))

    @functools.cached_property
    def params(self) -> Any:
        return moved(self.initial, self.random)

    def _logits(self, params: Any, batch: Batch) -> Any:
        return self.model.apply({"params": params}, batch.target, batch.source)

    def _batch(self, *rows: list[int], lengths: tuple[int, int] = (17, 19)) -> Batch:
        joined = self.model.config.decoder_only
        return assemble(self.sides[0], self.sides[1], np.array(rows), lengths, joined)

    def _middle(self, batch: Batch, segment: int = 1) -> np.ndarray:
        return np.asarray(self.forward(self.params, batch))[0][batch.target.segments[0] == segment]

    def _differ(self, first: Any, second: Any) -> bool:
        return not np.allclose(first, second, rtol=self.tolerance, atol=self.tolerance)

    def model_faults(self, *, with_prompts: bool) -> Iterator[str]:
        alone = self._batch([1], lengths=(7, 9))
        padded = self._batch([1, -1, -1], [-1, -1, -1])
        expected, in_padding = self._middle(alone), self._middle(padded)
        if not np.isfinite(expected).all() or not np.isfinite(in_padding).all():
            yield "non-finite output: the logits hold NaN or infinity"
            return
        if self._differ(expected, in_padding):
            yield "leak from padding: a pair's logits change when its row is padded"
        packed = self._middle(self._batch(self.packed, [-1, -1, -1]), self.packed.index(1) + 1)
        in_company = self._middle(self._batch([1, -1, -1], [2, 0, -1]))
        if self._differ(in_padding, packed) or self._differ(in_padding, in_company):
            yield "leak from neighbours: a pair's logits change when others are packed beside it"
        yield from self._decoding_faults(with_prompts)

    def causality(self, rows: int, length: int) -> str:
        """Raises `Leak`, or says what was checked. Weights move both ways, to open any gate."""

        def tokens() -> Tokens:
            return Tokens.padded(self.random.integers(4, PROBE_VOCABULARY, (rows, length)).tolist())

        source = None if self.model.config.decoder_only else tokens()
        batch = Batch(tokens(), tokens().ids, np.ones((rows, length), np.float32), source)
        losses = self.jit(lambda params, x: cross_entropy(self._logits(params, x), x.labels)[1])
        for params in self.params, jax.tree.map(lambda a, b: 2 * a - b, self.initial, self.params):
            checked = check_causal(self.model, params, batch, functools.partial(losses, params))
        return checked

    def _decoding_faults(self, with_prompts: bool) -> Iterator[str]:
        """Each way adds one thing that a search does to the last, so the first to fail is named."""
        batch = self._batch([1, -1, -1], [1, -1, -1])
        length = int((batch.target.segments[0] > 0).sum())
        other = np.array(batch.target.ids)
        other[1, 1:length] = (other[1, 1:length] + 11) % PROBE_VOCABULARY
        batch = batch.replace(target=batch.target.replace(ids=other))
        expected = np.asarray(self.forward(self.params, batch))[:, :length]
        target = jax.tree.map(lambda x: x[:, :length], batch.target)
        decode = self._decoder(batch.source)
        ways: dict[str, dict[str, Any]] = {
            "cached decoding differs from the full pass": {},
            "leak from left padding: decoding changes when a prompt is padded": {
                "padding": 2 * with_prompts
            },
            "decoding changes when beams are reordered: every array of a state must lead with the "
            "batch": {"reorder": True},
            "decoding changes when the cache is widened: only a Cache may depend on `length`": {
                "widen": True
            },
        }
        options: dict[str, Any] = {}
        for fault, more in ways.items():
            options |= more
            try:
                if self._differ(expected, decode(target, **options)):
                    yield fault
                    return
            except (TypeError, ValueError, IndexError) as error:
                if not more:
                    raise
                yield f"{fault} ({describe(error)})"
                return

    def _decoder(self, source: Tokens | None) -> Callable[..., np.ndarray]:
        """A prompt at once and then a token at a time, as two beams of one source."""

        def method(name: str) -> Callable[..., Any]:
            run = self.jit(lambda params, *x: self.model.apply({"params": params}, *x, method=name))
            return functools.partial(run, self.params)

        extend, memory = method("extend"), None
        if source is not None:
            memory = method("project_source")(jax.tree.map(lambda x: x[:1], source))

        @functools.cache
        def empty(slots: int) -> Any:
            bound = self.model.bind({"params": self.params})
            return self.jit(lambda: bound.empty_cache(batch=2, length=slots))()

        def decode(
            target: Tokens, *, padding: int = 0, reorder: bool = False, widen: bool = False
        ) -> np.ndarray:
            length, rows, found = target.ids.shape[1], np.arange(2), []
            target = jax.tree.map(lambda x: np.pad(x, [(0, 0), (padding, 0)]), target)
            cache = whole = empty(length + 3)
            if widen:  # before any step, so that the steps keep one shape
                cache = self.jit(lambda x: widened(x, length + 3 - _PROMPT))(empty(_PROMPT))
            if _shapes(cache) != _shapes(whole):
                raise ValueError("its shape does")
            steps = (slice(n, n + 1) for n in range(_PROMPT, length + padding))
            for span in (slice(0, _PROMPT), *steps):
                tokens = jax.tree.map(lambda x, at=(rows, span): x[at], target)
                logits, cache = extend(tokens, cache, memory)
                if _shapes(cache) != _shapes(whole):
                    raise TypeError("a state must keep the shapes and types of `empty_state`")
                found.append(np.asarray(logits)[rows])
                if reorder:
                    rows, cache = rows[::-1], swap(cache)
            return np.concatenate(found, axis=1)[:, padding:]

        swap = self.jit(lambda cache: take_rows(cache, jnp.array([1, 0])))
        return decode

    def inspection_faults(self) -> Iterator[str]:
        """Only traced, as what goes wrong there is a shape."""
        batch = self._batch([1], lengths=(7, 9))

        def weigh(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
            layer = context.module
            if isinstance(layer, MultiHeadAttention) and context.method_name == "__call__":
                inputs = {name: value for name, value in kwargs.items() if name != "train"}
                keys = args[0] if inputs.get("memory") is None else inputs["memory"]
                wanted = (len(keys), layer.heads, args[0].shape[1], keys.shape[1])
                if (shape := layer.weights(*args, **inputs).shape) != wanted:
                    raise ValueError(f"they have the shape {shape}, not {wanted}")
            return call(*args, **kwargs)

        try:
            with nn.intercept_methods(weigh):
                jax.eval_shape(lambda params: self._logits(params, batch), self.params)
        except Exception as error:
            yield (
                f"`attn inspect` cannot find the attention weights ({describe(error)}). They come "
                "from attending to one-hot values, unless the kernel defines `weights`"
            )

    def training_faults(self, *, own_loss: bool) -> Iterator[str]:
        batch = self._batch(self.packed, [-1, -1, -1])
        key = jax.random.key_data(jax.random.key(0, impl="threefry2x32"))
        state = TrainState(jnp.int32(0), self.params, None, None, key)
        gradient_of = self.jit(self.recipe.gradient)

        def found(batch: Batch) -> Any:
            gradient, sums = gradient_of(state, jax.tree.map(lambda x: x[None], batch))
            return jax.device_get((gradient, sums.loss))

        gradient, loss = found(batch)
        if not _is_finite((gradient, loss)):
            yield "non-finite gradients, on a packed batch with an empty row"
        elif own_loss:
            yield from self._loss_faults()

    def _loss_faults(self) -> Iterator[str]:
        part, smoothing = self.slots.train.loss, self.slots.train.label_smoothing
        total = self.jit(functools.partial(part.total, terms={}, smoothing=smoothing))
        logits, others = self.random.standard_normal((2, 2, 5, PROBE_VOCABULARY), np.float32)
        labels = self.random.integers(4, PROBE_VOCABULARY, (2, 5), np.int32)
        weights = np.array([[1, 1, 1, 1, 0], [1, 1, 0, 0, 0]], np.float32)
        whole = total(logits, labels, weights)
        elsewhere = np.where(weights[..., None] > 0, logits, others), labels * (weights > 0)
        if self._differ(whole, total(*elsewhere, weights)):
            yield "leak from padding: the loss changes with tokens that have no weight"
        halves = (total(logits[[n]], labels[[n]], weights[[n]]) for n in range(2))
        if self._differ(whole, sum(halves)):
            yield "the loss is not a sum over tokens, so it would depend on the microbatches"

    def optimizer_faults(self) -> Iterator[str]:
        """Three steps down a bowl, whose gradient is the weights themselves."""
        config, steps, params = self.recipe.optimizer, self.recipe.train.steps, self.params

        def optimizer(rate: Any) -> optax.GradientTransformation:
            return make_optimizer(config, Rates(rate, rate), steps=steps)

        @self.jit
        def three_steps(params: Any, rate: Any) -> Any:
            def step(carried: Any, _: None) -> Any:
                params, state = carried
                changes, state = optimizer(rate).update(params, state, params)
                return (optax.apply_updates(params, changes), state), None

            params, state = jax.lax.scan(step, (params, optimizer(0.0).init(params)), length=3)[0]
            return evaluated_weights(config, Rates(rate, rate), state, params, steps=steps)

        def fall(rate: float) -> float:
            rate *= config.warmup_steps  # the first step's is 1 / warmup_steps of it
            falls = jax.tree.map(
                lambda x, y: np.sum((x - y) * x, dtype=np.float64),
                *(params, jax.device_get(three_steps(params, rate))),
            )
            return float(sum(jax.tree.leaves(falls)))

        def is_schedule_free(node: Any) -> bool:
            return isinstance(node, optax.contrib.ScheduleFreeState)

        slow, fast = fall(1e-4), fall(1e-3)
        state = jax.tree.leaves(jax.eval_shape(optimizer(0.0).init, params), is_schedule_free)
        if not np.isfinite([slow, fast]).all():
            yield "non-finite updates, in the optimiser's first three steps"
        elif slow == fast:
            yield "the optimiser ignores `rate`, so the schedule and its tuning would do nothing"
        elif fast < 0:
            yield "the optimiser climbs the gradient; optax.scale_by_learning_rate flips the sign"
        elif (
            any(map(is_schedule_free, state))
            and type(config.method).evaluated is Optimizer.evaluated
        ):
            yield (
                "a schedule-free optimiser would be scored on the wrong weights; give it "
                "`evaluated`, which returns optax.contrib.schedule_free_eval_params(state, params)"
            )


def moved(params: Any, random: np.random.Generator) -> Any:
    """Off their initial values, where a gate that starts at 0 would hide a leak."""

    def move(x: np.ndarray) -> np.ndarray:
        size = 0.3 * x.std() + (0.05 if x.ndim < 2 else 0.2 / np.sqrt(x.shape[-2]))
        return (x + size * random.standard_normal(x.shape, np.float32)).astype(x.dtype)

    return jax.tree.map(move, params)


def _shapes(tree: Any) -> Any:
    return [(x.shape, x.dtype) for x in jax.tree.leaves(tree)]


def _is_finite(tree: Any) -> bool:
    return all(np.isfinite(x).all() for x in jax.tree.leaves(tree))
