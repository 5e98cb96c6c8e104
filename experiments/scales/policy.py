"""A contextual bandit. An action pays for lying near the context, and for being unlike its rivals.

Training is told only the reward of the action that it draws. `task.temperature` sets how widely
it explores.
"""

import numpy as np

from attn_research import Choice, array_base, override
from attn_research.layers import NoPositions

ACTIONS, FEATURES = 8, 3


def draw(count: int, seed: int) -> dict[str, np.ndarray]:
    random = np.random.default_rng(seed)
    context, actions = (random.normal(size=(count, n, FEATURES)) for n in (1, ACTIONS))
    fit = np.tanh((context * actions).sum(-1))
    novelty = np.tanh(np.linalg.norm(actions - actions.mean(1, keepdims=True), axis=-1) / 2)
    inputs = np.concatenate([np.broadcast_to(context, actions.shape), actions], axis=-1)
    return {
        "inputs": inputs.astype(np.float32),
        "labels": ((1 + fit) / 2 * novelty).astype(np.float32),
    }


def splits() -> dict[str, dict[str, np.ndarray]]:
    return {"train": draw(128_000, 0), "dev": draw(5000, 1), "test": draw(5000, 2)}


task = Choice(readout="each", temperature=0.5)
base = override(
    array_base(task, source=__file__, steps=1000, batch_tokens=64 * ACTIONS),
    {"model.positions": NoPositions()},  # a set has no order
)
