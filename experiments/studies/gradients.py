"""The gradient that reaches the past, against its attention weight and under a discount bias."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from matplotlib.figure import Figure
from scipy.stats import spearmanr

from attn_research import Classification
from attn_research.layers import Causal, Context, Discount, Places, Plain
from attn_research.parts import LayerOverride

from .common import LOG_EVERY, Findings, command, fit, held_out, panels

SYMBOLS, LENGTH, LAG = 8, 24, 16
GAMMAS = (1.0, 0.9, 0.7, 0.5)


@jax.jit
def one_head() -> tuple[Array, Array, Array]:
    """The last query's weights, and the size of its Jacobian by each value and by each key."""
    q, k, v = jax.random.normal(held_out(), (3, 64, 1, LENGTH, 8))
    context = Context(Places.of(q[:, 0]), Places.of(k[:, 0]), scale=8**-0.5, mask=Causal())
    jacobians = jax.jacrev(
        lambda v, k: Plain().attend({}, q, k, v, context)[:, 0, -1].sum(0), argnums=(0, 1)
    )(v, k)
    by_value, by_key = (jnp.sqrt((x**2).sum((0, 2, 4)) / 8).ravel() for x in jacobians)
    return Plain().weights({}, q, k, context)[:, 0, -1].ravel(), by_value, by_key


def recall(gamma: float, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """The untrained gradient by distance, and the losses in learning to recall LAG back."""

    def draw(key: Array, count: int) -> dict[str, Array]:
        x = jax.random.randint(key, (count, LENGTH), 0, SYMBOLS)
        labels = jnp.roll(x, LAG, axis=1).at[:, :LAG].set(-1)
        return {"inputs": jax.nn.one_hot(x, SYMBOLS), "labels": labels}

    changes = {
        "task": Classification(readout="each"),
        "model.decoder_only": True,
        "model.layers": 1,
        "model.pattern": (LayerOverride(positions=Discount(gamma)),),
        "train.batch_tokens": 32 * LENGTH,
    }
    models, losses = fit(
        draw(jax.random.key(0), 32 * steps), dev := draw(held_out(), 32), steps, changes
    )
    network, batch = models[0].network, models[0].batch(dev["inputs"])

    @jax.jit
    def untrained_slope(key: Array) -> Array:
        variables = network.init(key, batch.inputs, batch.places)
        return jax.grad(lambda x: network.apply(variables, x, batch.places)[0][:, -1, 0].sum())(
            batch.inputs
        )

    slopes = jnp.stack([untrained_slope(jax.random.key(n)) for n in range(len(models))])
    return np.linalg.norm(slopes, axis=-1).mean((0, 1))[::-1], losses


def study(steps: int = 1000) -> tuple[Findings, Figure]:
    figure, (scatter, decay, learning) = panels(3)
    weights, by_value, by_key = one_head()
    findings = {
        "largest gap between a weight and its value's gradient": abs(weights - by_value).max(),
        "rank correlation of a weight and its key's gradient": spearmanr(weights, by_key)[0],
    }
    scatter.loglog(weights, by_key, ".", markersize=2, label="by the key")
    scatter.loglog(weights, by_value, ".", markersize=2, label="by the value")
    scatter.set(title="one head", xlabel="attention weight", ylabel="size of the gradient")
    distances = np.arange(1, LENGTH)
    for gamma in GAMMAS:
        sizes, losses = recall(gamma, steps)
        rate = np.exp(np.polyfit(distances, np.log(sizes[1:]), 1)[0])
        findings[f"gamma {gamma}: the gradient's factor for each step back"] = rate
        findings[f"gamma {gamma}: steps with a loss above 0.1"] = LOG_EVERY * (losses > 0.1).sum(1)
        decay.semilogy(distances, sizes[1:], label=f"γ = {gamma}")
        learning.plot(range(LOG_EVERY, steps + 1, LOG_EVERY), losses.mean(0), label=f"γ = {gamma}")
    decay.set(title="before training", xlabel="steps back", ylabel="gradient by the input")
    learning.set(title=f"recalling {LAG} steps back", xlabel="training step", ylabel="loss")
    for plot in figure.axes:
        plot.legend()
    return findings, figure


if __name__ == "__main__":
    command(study)
