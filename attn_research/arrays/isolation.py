"""Whether a network reads anything that it must not: other examples, padding, or the future."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from attn_research.arrays.encoding import ArrayBatch
from attn_research.arrays.network import ArrayNetwork
from attn_research.core.errors import counted, require
from attn_research.text.causality import Leak

Where = Bool[np.ndarray, "rows length"]


def check_isolation(
    network: ArrayNetwork,
    batch: ArrayBatch,
    run: Callable[[ArrayBatch], Float[np.ndarray, "rows length features"]],
) -> str:
    """Some inputs are changed, and `run` must give the same elsewhere. Raises `Leak` if not."""
    random, real = np.random.default_rng(0), np.asarray(batch.places.segments) != 0
    rows, order = np.arange(len(real))[:, None], np.arange(real.shape[1])
    tolerance = 1e-3 if network.dtype == jnp.float32 else 5e-2

    def stays(batch: ArrayBatch, changed: Where, what: str) -> None:
        if network.symbols:
            other = np.where(changed, (batch.inputs + 1) % network.symbols, batch.inputs)
        else:
            noise = random.standard_normal(batch.inputs.shape, np.float32)
            other = batch.inputs + noise * changed[..., None]
        before, after = (run(x)[real & ~changed] for x in (batch, batch.replace(inputs=other)))
        require(bool(np.isfinite(before).all()), "non-finite output: it holds NaN or infinity")
        if not (moved := abs(before - after).max(initial=0)) <= tolerance * max(1, before.std()):
            raise Leak(f"leak from {what}: changing them moves the others' outputs by {moved:.2g}")
        found.append(what)

    found: list[str] = []
    stays(batch, np.broadcast_to(rows % 2 == 1, real.shape), "other examples")
    if not real[real.any(1)].all():
        stays(batch, ~real, "padded positions")
    positions = np.asarray(batch.places.positions)
    if network.config.decoder_only and len(order) > 1:
        cuts = np.resize(random.permutation(order[1:]), len(real))[:, None]
        stays(batch, positions >= np.sort(positions, axis=1)[rows, cuts], "later positions")
    if "mask" in (pairs := batch.places.pairs or {}):
        side = random.random(real.shape) < 0.5
        apart = batch.places.replace(pairs={**pairs, "mask": side[:, :, None] == side[:, None]})
        stays(batch.replace(places=apart), side, "positions that the data's mask hides")
    return f"{', '.join(found)}, in {counted(len(real), 'example')}"
