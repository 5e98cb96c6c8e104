"""Optimisers and schedules against Optax, NumPy and `transformers`."""

import jax
import numpy as np
import optax
import pytest

from attn_research import OptimizerConfig, parts
from attn_research.training.optimizer import Rates, learning_rate, make_optimizer
from tests.support import assert_close, randomised

SHAPES = {"embedding": np.zeros((5, 4)), "out": {"kernel": np.zeros((4, 6)), "bias": np.zeros(6)}}
PARAMS = randomised(SHAPES)
GRADIENTS = [randomised(SHAPES, seed, scale) for seed, scale in enumerate((1.0, 0.01, 3.0), 1)]
ADAM = {"b1": 0.9, "b2": 0.98, "eps": 1e-9}


def rate(updates_so_far):
    return 0.1 / (updates_so_far + 1) ** 0.5


def ours(**settings):
    config = OptimizerConfig(warmup_steps=1, peak_rate=0.1, **settings)
    return make_optimizer(config, Rates.of(config, 4), steps=3)


def trained(optimizer, gradients=GRADIENTS):
    params, state, update = PARAMS, optimizer.init(PARAMS), jax.jit(optimizer.update)
    for gradient in gradients:
        change, state = update(gradient, state, params)
        params = jax.tree.map(np.add, params, change)
    return params


def test_weight_decay_is_adamw_on_all_but_vectors():
    decayed = {"embedding": True, "out": {"kernel": True, "bias": False}}
    expected = trained(optax.adamw(rate, **ADAM, weight_decay=0.3, mask=decayed))
    assert_close(trained(ours(weight_decay=0.3)), expected)


def test_clipping_shortens_the_whole_gradient_before_adam_sees_it():
    norms = [np.linalg.norm(np.hstack([*map(np.ravel, jax.tree.leaves(g))])) for g in GRADIENTS]
    assert norms[1] < 2 < norms[0]
    clipped = [
        jax.tree.map(lambda x, norm=norm: x * min(1, 2 / norm), gradient)
        for gradient, norm in zip(GRADIENTS, norms, strict=True)
    ]
    assert_close(trained(ours(clip_norm=2.0)), trained(optax.adam(rate, **ADAM), clipped))


def test_muon_orthogonalises_the_layers_matrices_and_leaves_the_rest_to_adamw():
    found = trained(ours(method=parts.Muon(0.9), weight_decay=0.3))
    kernel, momentum = np.float64(PARAMS["out"]["kernel"]), 0
    for step, gradient in enumerate((g["out"]["kernel"] for g in GRADIENTS), 1):
        momentum = 0.9 * momentum + 0.1 * gradient
        x = 0.9 * momentum / (1 - 0.9 ** (step + 1)) + 0.1 * gradient / (1 - 0.9**step)  # Nesterov
        u, s, v = np.linalg.svd(x / np.linalg.norm(x), full_matrices=False)
        for _ in range(5):  # Newton-Schulz acts on the singular values alone
            s = 3.4445 * s - 4.775 * s**3 + 2.0315 * s**5
        kernel = kernel - rate(step - 1) * (0.2 * 6**0.5 * (u * s) @ v + 0.3 * kernel)
    expected = trained(ours(weight_decay=0.3))
    expected["out"]["kernel"] = kernel
    assert_close(found, expected, 1e-4)
    alone = optax.contrib.muon(rate, beta=0.9, weight_decay=0.3, consistent_rms=0.2)
    assert_close(found["out"]["kernel"], trained(alone)["out"]["kernel"])


@pytest.mark.slow
def test_warmup_stable_decay_is_the_schedule_of_transformers():
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    config = OptimizerConfig(warmup_steps=10, peak_rate=1.0, decay="constant", cooldown=0.2)
    # Their steps count from 0, so the rate that would reach 0 is that of our step 101.
    [factor] = transformers.get_wsd_schedule(
        torch.optim.SGD([torch.zeros(1)]),
        **{"num_warmup_steps": 10, "num_decay_steps": 20, "num_training_steps": 101},
        decay_type="linear",
    ).lr_lambdas
    steps = np.arange(1, 101)
    found = learning_rate(config, Rates.of(config, 4), steps, steps=100)
    assert_close(found, np.array([factor(step) for step in steps]))
