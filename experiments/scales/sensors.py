"""Fusing readings of one quantity, from sensors that each report how noisy they are."""

import numpy as np

from attn_research import Regression, array_base, override
from attn_research.layers import NoPositions

SENSORS = 8


def draw(count: int, seed: int) -> dict[str, np.ndarray]:
    random = np.random.default_rng(seed)
    truth = random.normal(size=(count, 1))
    noise = np.exp(random.uniform(np.log(0.2), np.log(5), (count, SENSORS)))
    readings = truth + noise * random.normal(size=noise.shape)
    return {
        "inputs": np.stack([readings, np.log(noise)], axis=-1).astype(np.float32),
        "labels": truth[:, 0].astype(np.float32),
        # The posterior mean weighs each reading, and the prior, by its precision.
        "baseline_the_optimum": ((readings / noise**2).sum(1) / (1 + (noise**-2).sum(1))).astype(
            np.float32
        ),
    }


def splits() -> dict[str, dict[str, np.ndarray]]:
    return {"train": draw(128_000, 0), "dev": draw(5000, 1), "test": draw(5000, 2)}


base = override(
    array_base(Regression(), source=__file__, steps=1000, batch_tokens=64 * SENSORS),
    {"model.positions": NoPositions()},  # a set has no order
)
