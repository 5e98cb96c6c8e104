"""Optimisers and schedules against Optax, NumPy and `transformers`."""

import jax
import numpy as np
import optax
import pytest

from attn_research import OptimizerConfig, parts
from attn_research.training.config import LoopConfig
from attn_research.training.optimizer import Rates, learning_rate, make_optimizer
from attn_research.training.step import Recipe
from attn_research.training.workload import Sums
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


def trained(optimizer, gradients=GRADIENTS, params=PARAMS):
    state, update = optimizer.init(params), jax.jit(optimizer.update)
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


def test_muon_finds_the_matrices_in_a_users_arrays():
    shapes = {"kernel": (6, 2, 3), "stack": (2, 5, 6), "mix": (5, 6), "bias": (5, 6), "few": (4, 9)}
    params, gradient = (randomised({n: np.zeros(x) for n, x in shapes.items()}, n) for n in (0, 1))

    def as_kernels(tree):
        each = [tree["kernel"].reshape(6, 6), *tree["stack"], tree["mix"]]
        return [{"kernel": x} for x in each]

    muon, adam = ours(method=parts.Muon()), trained(ours(), [gradient], params)
    found = trained(muon, [gradient], params)
    assert_close(as_kernels(found), trained(muon, [as_kernels(gradient)], as_kernels(params)))
    assert_close([found["bias"], found["few"]], [adam["bias"], adam["few"]])
    assert_close(trained(ours(method=parts.Muon(only_kernels=True)), [gradient], params), adam)


def test_lion_is_the_papers_at_a_fifth_of_the_rate_and_five_times_the_decay():
    def lion(x, *gradients):
        momentum = 0
        for step, g in enumerate(gradients):
            x = x - rate(step) / 5 * (np.sign(0.9 * momentum + 0.1 * g) + 1.5 * x * (x.ndim > 1))
            momentum = 0.98 * momentum + 0.02 * g
        return x

    found = trained(ours(method=parts.Lion(), weight_decay=0.3))
    assert_close(found, jax.tree.map(lion, PARAMS, *GRADIENTS))


def test_soap_is_adamw_in_shampoos_eigenvectors():
    """Algorithms 3 and 4. The kernel is square, so that its first eigenvectors are unique."""

    def soap(path, x, first, *gradients):
        name, is_matrix = path[0].key, x.ndim > 1
        x, first, *gradients = (np.atleast_2d(np.float64(a)) for a in (x, first, *gradients))
        turned = {"kernel": (0, 1), "embedding": (1,), "bias": ()}[name]
        products = [0.02 * first @ first.T, 0.02 * first.T @ first]
        bases = [
            np.linalg.eigh(p)[1][:, ::-1] if side in turned else np.eye(len(p))
            for side, p in enumerate(products)
        ]
        x, mean, square = x - rate(0) * 0.3 * x * is_matrix, 0, 0
        for t, g in enumerate(gradients, 1):
            left, right = bases
            mean, square = 0.9 * mean + 0.1 * g, 0.98 * square + 0.02 * (left.T @ g @ right) ** 2
            adam = left.T @ mean @ right / (1 - 0.9**t) / np.sqrt(square / (1 - 0.98**t))
            x = x - rate(t) * (left @ adam @ right.T + 0.3 * x * is_matrix)
            products = [0.98 * p + 0.02 * a @ a.T for p, a in zip(products, (g, g.T), strict=True)]
            for side in turned if t % 2 == 0 else ():
                order = np.argsort(-np.diag(bases[side].T @ products[side] @ bases[side]))
                bases[side] = np.linalg.qr(products[side] @ bases[side][:, order])[0]
                square = square.take(order, side)
        return x if is_matrix else x[0]

    shapes = {"kernel": np.zeros((4, 4)), "embedding": np.zeros((5, 4)), "bias": np.zeros(3)}
    params, *gradients = (randomised(shapes, seed) for seed in range(7))
    found = trained(ours(method=parts.SOAP(every=2), weight_decay=0.3), gradients, params)
    assert_close(found, jax.tree.map_with_path(soap, params, *gradients), 1e-4)


class Bowl:
    """An objective whose gradient is the weights less the batch."""

    def init(self, key):
        return {"w": np.ones((2, 3), np.float32)}

    def loss(self, params, batch, key, step, given):
        return Sums(((params["w"] - batch) ** 2).sum() / 2, np.float32(1), {}, {}, {})


@pytest.mark.parametrize("clip_norm", [None, 1e3])
def test_schedule_free_trains_at_one_point_and_a_runs_weights_are_its_average(clip_norm):
    settings = {"warmup_steps": 3, "decay": "constant", "weight_decay": 0.3, "clip_norm": clip_norm}
    loop = LoopConfig(steps=5, average_last=2, average_every=1)
    recipe = Recipe(Bowl(), loop, OptimizerConfig(method=parts.ScheduleFree(), **settings))
    state, update = recipe.initial_state(0), jax.jit(recipe.update, donate_argnums=0)
    x, z, square, total = np.ones((2, 3)), np.ones((2, 3)), 0, 0
    for t, batch in enumerate(randomised(np.zeros((5, 2, 3)), scale=2), 1):  # Algorithm 1
        y, size, before = 0.9 * x + 0.1 * z, 0.5 * min(1, t / 3), x
        square, total = 0.98 * square + 0.02 * (y - batch) ** 2, total + size**2
        z = z - size * ((y - batch) / np.sqrt(square / (1 - 0.98**t)) + 0.3 * y)
        x = x + size**2 / total * (z - x)
        state, _ = update(state, batch[None], Rates(0.5, 0.0))
        assert_close(np.array(state.params["w"]), x)
    assert_close(state.average["w"], (before + x) / 2)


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
