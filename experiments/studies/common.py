"""What the studies share: a small network of the public layers, its training, and the command."""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jaxtyping import Float, Int, PRNGKeyArray
from matplotlib.figure import Figure

from attn_research.layers import (
    Bidirectional,
    Block,
    BlockConfig,
    Mask,
    NoPositions,
    Places,
    Positions,
)

SEEDS = 3
CONFIG = BlockConfig(d_model=32, d_ff=64, heads=4, d_k=8, d_v=8, dropout=0.0)
Findings = dict[str, Any]
Inputs = Float[Array, "batch length features"]


class Network(nn.Module, kw_only=True):
    """Features in, `outputs` numbers out at each position, and every layer's attention weights."""

    outputs: int
    layers: int = 2
    mask: Mask = Bidirectional()
    bias: Positions = NoPositions()
    placed: bool = True  # whether each position has a learned vector
    class_token: bool = False  # put before the input

    @nn.compact
    def __call__(
        self, x: Inputs, places: Places | None = None
    ) -> tuple[Float[Array, "batch length outputs"], Float[Array, "layers batch heads q k"]]:
        x, normal = nn.Dense(CONFIG.d_model)(x), nn.initializers.normal(0.5)
        if self.class_token:
            token = self.param("class_token", normal, (1, 1, CONFIG.d_model))
            x = jnp.concatenate([jnp.tile(token, (len(x), 1, 1)), x], axis=1)
        if self.placed:
            x += self.param("positions", normal, x.shape[1:])
        weights = []
        for _ in range(self.layers):
            block = Block(config=CONFIG, mask=self.mask, positions=self.bias)
            weights.append(block.self_attention.weights(x, places))
            x = block(x, places)
        return nn.Dense(self.outputs)(x), jnp.stack(weights)

    @nn.nowrap
    def run(self, variables: Any, x: Inputs, places: Places | None = None) -> tuple[Array, Array]:
        return self.bind(variables)(x, places)


def fit(
    network: Network, like: Inputs, loss: Callable[[Any, PRNGKeyArray], Array], steps: int
) -> tuple[list[Any], Float[np.ndarray, "seeds steps"]]:
    """Each seed's variables and losses. `loss` draws its own batch from the key."""
    adam = optax.adam(optax.warmup_cosine_decay_schedule(0, 5e-3, steps // 10, steps))

    def update(state: Any, key: PRNGKeyArray) -> tuple[Any, Array]:
        value, gradient = jax.value_and_grad(loss)(state[0], key)
        changes, moments = adam.update(gradient, state[1])
        return (optax.apply_updates(state[0], changes), moments), value

    @jax.jit
    def train(first: PRNGKeyArray, key: PRNGKeyArray) -> tuple[Any, Array]:
        variables = network.init(first, like[:1])
        start = variables, adam.init(variables)
        (variables, _), losses = jax.lax.scan(update, start, jax.random.split(key, steps))
        return variables, losses

    keys = (jax.random.split(jax.random.key(seed)) for seed in range(SEEDS))
    trained, losses = zip(*(train(a, b) for a, b in keys), strict=True)
    return list(trained), np.array(losses)


def cross_entropy(logits: Float[Array, "*batch classes"], labels: Int[Array, "*batch"]) -> Array:
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()


def held_out() -> PRNGKeyArray:
    return jax.random.key(1000)


def panels(count: int) -> tuple[Figure, Any]:
    figure = Figure(figsize=(3.6 * count, 3.1), layout="constrained")
    return figure, figure.subplots(1, count)


def command(study: Callable[[], tuple[Findings, Figure]]) -> None:
    parser = argparse.ArgumentParser(description="Draws the study, and prints what it measured.")
    parser.add_argument("figure", type=Path, help="a .png, .svg or .pdf file to write")
    path = parser.parse_args().figure
    if path.suffix not in (".png", ".svg", ".pdf") or not path.parent.is_dir():
        parser.error(f"{path} must end in .png, .svg or .pdf, and its folder must exist")
    findings, figure = study()
    figure.savefig(path, dpi=100)
    for name, values in findings.items():
        print(f"{name}: {json.dumps(np.round(np.asarray(values, float), 6).tolist())}")
