"""What causality costs: reversal and palindromes, and the heads that copy and then reverse."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from matplotlib.figure import Figure

from attn_research.layers import Bidirectional, Causal, Mask

from .common import Findings, Network, command, cross_entropy, fit, held_out, panels

SYMBOLS, LENGTH, HALF = 8, 12, 6
Task = Callable[[Array, int], tuple[Array, Array]]  # inputs, and a label for every position


def reversal(key: Array, count: int) -> tuple[Array, Array]:
    x = jax.random.randint(key, (count, LENGTH), 0, SYMBOLS)
    return x, x[:, ::-1]


def palindrome(key: Array, count: int) -> tuple[Array, Array]:
    """Half are palindromes, and the others are random."""
    x = jax.random.randint(key, (count, LENGTH), 0, SYMBOLS)
    x = x.at[::2, HALF:].set(x[::2, :HALF][:, ::-1])
    return x, jnp.broadcast_to((x == x[:, ::-1]).all(1, keepdims=True), x.shape).astype(int)


def copy_then_reverse(key: Array, count: int) -> tuple[Array, Array]:
    x = jax.random.randint(key, (count, HALF), 0, SYMBOLS)
    text = jnp.concatenate([x, x, x[:, ::-1]], axis=1)
    return text[:, :-1], text[:, 1:]


TASKS = (reversal, palindrome)


def learn(task: Task, mask: Mask, steps: int, layers: int = 2) -> tuple[np.ndarray, np.ndarray]:
    """For each seed, the accuracy at each position and the mean attention weights."""
    network, (x, labels) = (
        Network(outputs=SYMBOLS, mask=mask, layers=layers),
        task(held_out(), 2000),
    )

    def loss(variables: dict, key: Array) -> Array:
        x, labels = task(key, 32)
        return cross_entropy(network.run(variables, jax.nn.one_hot(x, SYMBOLS))[0], labels)

    x, apply = jax.nn.one_hot(x, SYMBOLS), jax.jit(network.run)
    results = [apply(variables, x) for variables in fit(network, x, loss, steps)[0]]
    accuracy = [(logits.argmax(-1) == labels).mean(0) for logits, _ in results]
    return np.array(accuracy), np.array([weights.mean(1) for _, weights in results])


def study(steps: int = 800) -> tuple[Findings, Figure]:
    findings, (figure, axes) = {}, panels(3)
    for plot, task in zip(axes, TASKS, strict=False):
        for mask in (Bidirectional(), Causal()):
            accuracy, name = learn(task, mask, steps)[0], type(mask).__name__.lower()
            plot.plot(accuracy.mean(0), marker="o", label=name)
            for where, at in (("first half", slice(HALF)), ("last position", slice(-1, None))):
                findings[f"{task.__name__}, {name}, {where}"] = accuracy[:, at].mean(1)
        plot.set(title=task.__name__, xlabel="position read", ylabel="accuracy", ylim=(0, 1.05))
        plot.legend()

    accuracy, weights = learn(copy_then_reverse, Causal(), steps, layers=1)
    symbol = np.r_[:HALF, :HALF, HALF - 1 : -1 : -1]  # which of the six each place holds
    holds_answer = symbol[1:, None] == symbol[None, :-1]
    findings["copy then reverse, accuracy"] = accuracy[:, HALF - 1 :].mean(1)
    on_answer = (weights[:, 0] * holds_answer).sum(-1)
    findings["each head's weight on the answer, copying"] = on_answer[..., HALF - 1 : -HALF].mean(
        -1
    )
    findings["each head's weight on the answer, reversing"] = on_answer[..., -HALF:].mean(-1)
    axes[2].imshow(weights[0, 0].mean(0), cmap="Blues")
    axes[2].set(title="copy then reverse: mean of heads", xlabel="key", ylabel="query")
    axes[2].set(xticks=range(0, 17, HALF), yticks=range(0, 17, HALF))
    return findings, figure


if __name__ == "__main__":
    command(study)
