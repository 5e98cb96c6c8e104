"""`attn check` on variants that are broken on purpose."""

import dataclasses
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import optax
import pytest

from attn_research import SCALES, UserError, override, parts
from attn_research.layers import Bidirectional, Kernel, Plain, Positions, Rotary, Window, sinusoids
from attn_research.testing import BrokenVariant, check, check_variant, ignored
from attn_research.testing.probe import Slots

ONE_LAYER = dataclasses.replace(check.TINY, layers=1)


@dataclass(frozen=True)
class ForgetsTheMask(Kernel):
    def attend(self, params, q, k, v, context):
        return Plain().attend(params, q, k, v, context.replace(mask=Bidirectional()))


@dataclass(frozen=True)
class ForgetsSegments(Kernel):
    def attend(self, params, q, k, v, context):
        queries, keys = (
            each.replace(segments=jnp.minimum(each.segments, 1))
            for each in (context.queries, context.keys)
        )
        return Plain().attend(params, q, k, v, context.replace(queries=queries, keys=keys))


@dataclass(frozen=True)
class CountsPadding(Kernel):
    """Its gate starts at 0, so the fault appears only with training."""

    def init(self, key, sizes):
        return {"gate": jnp.zeros(())}

    def attend(self, params, q, k, v, context):
        return Plain().attend(params, q, k, v, context) * (1 + params["gate"] * k.shape[2])


@dataclass(frozen=True)
class IgnoresPositions(Positions):
    def embed(self, params, x, positions):
        return x + sinusoids(jnp.arange(x.shape[1])[None], x.shape[-1])


@dataclass(frozen=True)
class RootOfZero(Kernel):
    def attend(self, params, q, k, v, context):
        weights = context.softmax(context.logits(q, k))
        return context.average(jax.lax.sqrt(weights), v)


@pytest.mark.parametrize(
    ("variant", "named", "innocent"),
    [
        (ForgetsTheMask(), "leak from the future", "neighbours"),
        (ForgetsSegments(), "leak from neighbours", "future"),
        pytest.param(CountsPadding(), "leak from padding", "future", marks=pytest.mark.slow),
        (IgnoresPositions(), "cached decoding differs", "future"),
        pytest.param(RootOfZero(), "non-finite gradients", "leak", marks=pytest.mark.slow),
    ],
)
def test_each_fault_is_named(variant, named, innocent):
    with pytest.raises(BrokenVariant, match=named) as caught:
        check_variant(variant, model=ONE_LAYER)
    assert innocent not in str(caught.value)


def test_a_variant_that_a_record_could_not_describe_is_refused():
    class Loose(Positions):
        pass

    with pytest.raises(ValueError, match="frozen=True"):
        check_variant(Loose())
    with pytest.raises(ValueError, match="not an instance"):
        check_variant(Loose)


@dataclass(frozen=True)
class Smoothing(parts.Mixer):
    """Adds the previous position's input, in one of several careless ways."""

    slip: str = ""

    def empty_state(self, layer, *, batch, length):
        width = layer.config.d_model
        shapes = {"batch second": (2, batch, width), "grows": (batch, length, width)}
        return jnp.zeros(shapes.get(self.slip, (batch, 1, width)))

    def build(self, layer):
        def mix(x, places, state):
            last = state[0] if self.slip == "batch second" else state[:, 0]
            previous, new = parts.shift(x, last, places)
            naive = jnp.concatenate([last[:, None], x[:, :-1]], axis=1)
            if self.slip == "no reset":
                previous = naive
            if self.slip == "reads padding":
                before = jnp.pad(places.segments[:, :-1], [(0, 0), (1, 0)])
                previous = jnp.where((before == 0)[..., None], naive, previous)
            at = state.at[0] if self.slip == "batch second" else state.at[:, 0]
            return x + previous, at.set(new)

        return mix


@dataclass(frozen=True)
class Averaged(parts.Loss):
    def per_token(self, logits, labels, *, smoothing):
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels)

    def total(self, logits, labels, weights, terms, *, smoothing):
        return self.per_token(logits, labels, smoothing=smoothing).mean()


@dataclass(frozen=True)
class Descent(parts.Optimizer):
    slip: str = ""

    def build(self, rate, config):
        return {"own rate": optax.sgd(0.1), "sign": optax.scale_by_schedule(rate)}.get(
            self.slip, optax.sgd(rate)
        )


@dataclass(frozen=True)
class JoinsItsHeads(Plain):
    def weights(self, params, q, k, context):
        return super().weights(params, q, k, context).mean(1, keepdims=True)


LANGUAGE_MODEL = dataclasses.replace(ONE_LAYER, decoder_only=True)


def checked_before_training(changes):
    check.check_config(override(check.Slots(model=LANGUAGE_MODEL), changes))


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"model.mixer": Smoothing("no reset")}, "leak from neighbours"),
        ({"model.mixer": Smoothing("reads padding")}, "contract:\n- leak from left padding"),
        ({"model.mixer": Smoothing("batch second")}, "contract:\n- .*beams are reordered"),
        ({"model.pattern": [parts.LayerOverride(mixer=Smoothing("grows"))]}, "cache is widened"),
        ({"train.loss": Averaged()}, "tokens that have no weight\n- the loss is not a sum"),
        ({"optimizer.method": Descent("own rate")}, "ignores `rate`"),
        ({"optimizer.method": Descent("sign")}, "climbs the gradient"),
    ],
)
def test_faults_in_the_other_slots_are_named(changes, named):
    with pytest.raises(BrokenVariant, match=named):
        checked_before_training(changes)


def test_a_kernel_that_cannot_be_inspected_fails_the_check():
    with pytest.raises(BrokenVariant, match="contract:\n- `attn inspect` cannot find"):
        check_variant(JoinsItsHeads(), model=LANGUAGE_MODEL)


def test_a_pass_is_announced_and_remembered_until_the_code_changes(monkeypatch, caplog, tmp_path):
    monkeypatch.setenv("ATTN_CACHE", str(tmp_path))
    caplog.set_level("INFO", "attn_research")
    row = {"model.mixer": Smoothing(), "optimizer.method": Descent()}
    checked_before_training(row)
    checked_before_training(row | {"optimizer.peak_rate": 0.1})
    assert caplog.text.count("checking Descent and Smoothing on") == 1
    monkeypatch.setattr(parts, "shift", lambda x, last, places: (jnp.roll(x, -1, 1), last))
    with pytest.raises(BrokenVariant, match="leak from the future"):
        checked_before_training(row)


@dataclass(frozen=True)
class Skipped(parts.FFN):
    def build(self, layer):
        return lambda x: 0 * x


DELTA_NET = parts.LayerOverride(mixer=parts.GatedDeltaNet())
EXPERTS = parts.LayerOverride(feed_forward=parts.Experts())


@pytest.mark.parametrize(
    ("part", "setting", "value"),
    [
        ({"model.feed_forward": parts.SquaredReLU()}, "model.activation", "gelu"),
        ({"model.feed_forward": Skipped()}, "model.gated", True),
        ({"model.wiring": parts.ReZero()}, "model.norm", "rms"),
        ({"model.mixer": parts.LatentAttention()}, "model.kv_heads", 1),
        ({"model.pattern": (DELTA_NET,)}, "model.attention", parts.QKNorm()),
        ({"model.pattern": (EXPERTS,)}, "model.feed_forward", parts.SquaredReLU()),
        ({"model.mixer": Smoothing()}, "model.attention", parts.QKNorm()),
        ({"model.mixer": parts.GatedDeltaNet()}, "model.positions", Rotary()),
        ({"model.mixer": Smoothing()}, "model.decoder_mask", Window(4)),
        ({"model.mixer": Smoothing()}, "model.decoder_kernel", Plain()),
        ({"optimizer.method": Descent()}, "optimizer.weight_decay", 0.1),
        ({"train.loss": Averaged()}, "train.label_smoothing", 0.2),
    ],
)
def test_a_setting_that_the_parts_ignore_is_refused(part, setting, value):
    with pytest.raises(UserError, match=f"^{setting} has no effect beside"):
        checked_before_training(part | {setting: value})


def test_settings_that_the_parts_read_pass():
    row = {
        "model.layers": 1,
        "model.mixer": parts.LatentAttention(),
        "model.positions": Rotary(),
        "model.decoder_mask": Window(500),
        "model.decoder_kernel": Plain(),
        "optimizer.method": parts.Muon(),
        "optimizer.weight_decay": 0.1,
        "train.loss": parts.ZLoss(),
        "train.label_smoothing": 0.2,
    }
    config = override(SCALES["mini"], row)
    slots = Slots(model=config.model, train=config.train, optimizer=config.optimizer)
    assert len(ignored.doubts(slots)) == 5
    assert not list(ignored.ignored_settings(slots))


@dataclass(frozen=True)
class OnlyInHalves(Kernel):
    """As an accelerator's kernel may be."""

    def attend(self, params, q, k, v, context):
        if q.dtype != jnp.bfloat16:
            raise TypeError("it takes bfloat16")
        return Plain().attend(params, q, k, v, context)


@pytest.mark.slow
@pytest.mark.gpu
def test_a_kernel_is_checked_in_the_type_that_will_train():
    row = {"model.decoder_kernel": OnlyInHalves()}
    with pytest.raises(BrokenVariant, match="cannot run: TypeError: it takes bfloat16"):
        checked_before_training(row | {"train.precision": "float32"})
    checked_before_training(row | {"train.precision": "bfloat16"})
