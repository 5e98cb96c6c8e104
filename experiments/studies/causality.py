"""What causality costs: reversal and palindromes, and the heads that copy and then reverse."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from matplotlib.figure import Figure

from attn_research import Classification

from .common import Findings, attention_of, command, fit, held_out, panels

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


def learn(task: Task, causal: bool, steps: int, layers: int = 2) -> tuple[np.ndarray, np.ndarray]:
    """For each seed, the accuracy at each position and the mean attention weights."""
    training, dev = (
        dict(zip(("inputs", "labels"), map(np.asarray, task(key, count)), strict=True))
        for key, count in ((jax.random.key(0), 32 * steps), (held_out(), 2000))
    )
    changes: Findings = {"task": Classification(readout="each"), "model.decoder_only": causal}
    changes |= {"model.layers": layers, "train.batch_tokens": dev["inputs"][:32].size}
    changes |= {"model.scale_embeddings": True}
    models = fit(training, dev, steps, changes)[0]
    accuracy = [(x.predict(dev["inputs"]).argmax(-1) == dev["labels"]).mean(0) for x in models]
    return np.array(accuracy), np.array([attention_of(x, dev["inputs"]).mean(1) for x in models])


def study(steps: int = 800) -> tuple[Findings, Figure]:
    findings, (figure, axes) = {}, panels(3)
    for plot, task in zip(axes, TASKS, strict=False):
        for name in ("bidirectional", "causal"):
            accuracy = learn(task, name == "causal", steps)[0]
            plot.plot(accuracy.mean(0), marker="o", label=name)
            for where, at in (("first half", slice(HALF)), ("last position", slice(-1, None))):
                findings[f"{task.__name__}, {name}, {where}"] = accuracy[:, at].mean(1)
        plot.set(title=task.__name__, xlabel="position read", ylabel="accuracy", ylim=(0, 1.05))
        plot.legend()

    accuracy, weights = learn(copy_then_reverse, True, steps, layers=1)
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
