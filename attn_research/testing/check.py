"""Which checks a config needs, on which device, and remembering those that it passed."""

import contextlib
import dataclasses
import functools
import uuid
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from attn_research.arrays.task import ArrayTask
from attn_research.core.errors import UserError, describe, log, require
from attn_research.core.files import cache_folder, digest, write_atomically
from attn_research.core.specs import fingerprint, override, to_json
from attn_research.core.specs.fields import own_classes
from attn_research.core.specs.source import current_reach, one_version, remembered
from attn_research.layers.kernels.plain import KernelUnavailable
from attn_research.layers.model_config import ModelConfig, for_any_device
from attn_research.parts.slots import changes_for
from attn_research.testing.contract import Probe
from attn_research.testing.ignored import doubts, ignored_settings
from attn_research.testing.on_arrays import check_on_arrays
from attn_research.testing.probe import Slots, digests
from attn_research.text.causality import Leak
from attn_research.text.objective import TrainConfig
from attn_research.text.tasks.language import LanguageModelling
from attn_research.text.tasks.task import TextTask
from attn_research.training import program
from attn_research.training.mesh import compute_type
from attn_research.training.optimizer import OptimizerConfig

TINY = ModelConfig(layers=6, d_model=16, d_ff=16, heads=4, d_k=8, d_v=6, dropout=0.0)
_WIDEST_FEED_FORWARD = 256
_WITHOUT_A_TASK = 16, 64  # rows and length, as at `mini`
_MOST_TOKENS = 4096  # in a batch of the check before training
T = TypeVar("T")


class BrokenVariant(UserError, AssertionError):
    """A part failed its check. The message names each fault.

    Examples:
        >>> @dataclass(frozen=True)
        ... class TooNarrow(FFN):
        ...     def build(self, layer):
        ...         return lambda x: x[..., :2]
        >>> try:
        ...     check_variant(TooNarrow())
        ... except BrokenVariant as error:
        ...     print(error)
        TooNarrow cannot run: ...
    """


class CannotRun(BrokenVariant):
    """On this device; it may on another."""


def check_variant(variant: Any, *, model: ModelConfig = TINY) -> None:
    """Raises BrokenVariant unless a part keeps the contract in every slot that it fits.

    It compiles a tiny model's training and decoding, which takes some seconds.

    Args:
        variant: A part; or a dict, which is a row of changes to `model`, `train` and `optimizer`.
        model: What to try it in.

    Examples:
        >>> check_variant(SoftCap(30))  # doctest: +SKIP
        >>> check_variant({"model.heads": 0})
        Traceback (most recent call last):
        attn_research.core.errors.UserError: model.heads must be above 0, not 0
    """
    check_in(Slots(model=model), variant)


def check_in(base: Any, variant: Any) -> str:
    """Returns what the model was tried on."""
    is_row = isinstance(variant, Mapping)
    config = override(base, variant if is_row else changes_for(variant, base.model))
    return check_config(config, name="the row" if is_row else type(variant).__name__)


@one_version()
def check_config(config: Any, device: Any = None, *, name: str | None = None) -> str:
    """Checks the user's own parts in a config, or all its parts if they are given a `name`."""
    device, slots, checked = device or jax.local_devices()[0], _small(config), ""
    to_json(slots)  # a record must be able to describe it
    require(
        config.model.whole is None
        or isinstance(getattr(config, "task", None), LanguageModelling | None),
        "model.whole needs the task LanguageModelling, as other tasks pack examples into a row",
    )
    own = " and ".join(sorted({kind.__name__ for kind in own_classes(slots)}))
    subject = name or own
    if doubts(slots):
        with _once("settings", slots) as is_needed:
            if is_needed:
                faults = _running(subject or "the model", lambda: list(ignored_settings(slots)))
                require(not faults, "; ".join(faults))
    if not subject:
        return checked
    dtypes = list(dict.fromkeys([jnp.float32, compute_type(config.train.precision, device)]))
    where = device.device_kind, len(dtypes)
    if isinstance(getattr(config, "task", None), ArrayTask):
        # It decodes nothing, and its parts may need the data's own arrays.
        if name or any(own_classes(config.model)):
            what = repr(config.task), config.task.prepare(config).folder.name, *where
            with _once(what, Slots(model=config.model)) as is_needed:
                if is_needed or name:
                    checked = _on_device(
                        subject, device, dtypes, lambda x: check_on_arrays(config, x)
                    )
        slots = dataclasses.replace(slots, model=TINY)
    elif name or any(own_classes(config.model)):
        whole, shape = Slots(model=for_any_device(config.model)), _training_shape(config)
        with _once(("causality", shape, *where), whole) as is_needed:
            if is_needed or name:
                checked = _on_device(
                    subject, device, dtypes, lambda x: Probe(whole, x, device).causality(*shape)
                )
    with _once(("contract", bool(name), *where), slots) as is_needed:
        if is_needed:
            log.info("checking %s on %s; this is done once", subject, device.device_kind)
            faults_in = functools.partial(_faults, slots, device, subject, bool(name))
            if found := _on_device(subject, device, dtypes, faults_in):
                raise BrokenVariant("\n- ".join([f"{subject} breaks the contract:", *found]))
    return checked


def _training_shape(config: Any) -> tuple[int, int]:
    """The rows and the length of a batch, with fewer rows if it would need microbatches."""
    if not isinstance(task := getattr(config, "task", None), TextTask):
        return _WITHOUT_A_TASK
    feed = task.typical_feed(config.model, config.data).feed(config.train.batch_tokens)
    length = feed.rows(np.array([0])).labels.shape[1]
    length = min(length, config.model.positions.limit() or length)
    return max(1, min(feed.rows_per_update, _MOST_TOKENS // length)), length


def _small(config: Any) -> Slots:
    """With what cannot matter left out, so that rows and seeds share one check."""
    model, optimizer = for_any_device(config.model), config.optimizer
    depth = max(2, len(model.pattern))
    sizes: dict[str, Any] = {
        "layers": min(model.layers, depth),
        "encoder_layers": model.encoder_layers and min(model.encoder_layers, depth),
    }
    with contextlib.suppress(ValueError):  # a part may need its sizes
        model = dataclasses.replace(model, **sizes)
        if model.feed_forward == ModelConfig.feed_forward and not model.pattern:
            model = dataclasses.replace(model, d_ff=min(model.d_ff, _WIDEST_FEED_FORWARD))
    kept = ("method", "beta1", "beta2", "epsilon", "weight_decay")
    return Slots(
        model=model,
        train=TrainConfig(loss=config.train.loss, label_smoothing=config.train.label_smoothing),
        optimizer=OptimizerConfig(**{name: getattr(optimizer, name) for name in kept}),
    )


@contextlib.contextmanager
def _once(what: Any, slots: Slots) -> Iterator[bool]:
    """Whether the block is needed: it is not if it has ended well before, for the same code."""
    memo = remembered()
    if (what, slots) in memo:
        yield False
        return
    code = [current_reach(kind) for kind in own_classes(slots)]
    key = [what, fingerprint(slots), code, program.tracer_digest()]
    mark = cache_folder() / "checked" / digest(key)

    def traced() -> str:
        """For what a part reads from outside its source."""
        try:
            return digests(slots)[0] if code else ""
        except Exception:  # the check itself says why
            return uuid.uuid4().hex

    yield not mark.exists() or mark.read_bytes() != traced().encode()
    memo[what, slots] = True
    with contextlib.suppress(OSError):  # then it is only checked again
        mark.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(mark, traced())


def _faults(slots: Slots, device: Any, name: str, everything: bool, dtype: Any) -> list[str]:
    def is_checked(part: Any) -> bool:
        is_papers = part in (TrainConfig.loss, OptimizerConfig.method)
        return not is_papers and (everything or any(own_classes(part)))

    probe, found = Probe(slots, dtype, device), list[str]()
    model, loss = slots.model, slots.train.loss
    if is_checked(model):
        found += probe.model_faults(with_prompts=everything or model.decoder_only)
        for fault in probe.inspection_faults():
            if everything:
                found.append(fault)
            else:  # which is no reason not to train
                log.warning("%s: %s", name, fault)
    if not found and (is_checked(model) or is_checked(loss)):  # the slowest to compile
        found += probe.training_faults(own_loss=is_checked(loss))
    return [*found, *(probe.optimizer_faults() if is_checked(slots.optimizer.method) else ())]


def _on_device(name: str, device: Any, dtypes: list[Any], check: Callable[[Any], T]) -> T:
    """Float32 shows a smaller leak, but an accelerator's kernel may take only training's type."""
    dtype, *others = dtypes
    precision = "highest" if dtype == jnp.float32 else "default"
    try:
        with jax.default_device(device), jax.default_matmul_precision(precision):
            return _running(name, lambda: check(dtype))
    except (CannotRun, KernelUnavailable):
        if not others:
            raise
    return _on_device(name, device, others, check)


def _running(name: str, check: Callable[[], T]) -> T:
    try:
        return check()
    except KernelUnavailable:
        raise
    except Leak as leak:
        raise BrokenVariant(f"{name} breaks the contract:\n- {leak}") from None
    except Exception as error:
        raise CannotRun(f"{name} cannot run: {describe(error)}") from error
