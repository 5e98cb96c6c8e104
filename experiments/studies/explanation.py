"""Attention, saliency and occlusion where the cause is known: the label follows a marker."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from matplotlib.figure import Figure

from attn_research import ArrayModel, Classification
from attn_research.analysis import gradient_saliency, occlusion

from .common import Findings, attention_of, command, fit, held_out, outputs_of, panels

SYMBOLS, LENGTH = 6, 10
METHODS = ("first layer's attention", "last layer's attention", "saliency", "occlusion")


def draw(key: Array, count: int) -> tuple[Array, Array, Array]:
    """One-hot symbols, the label, and where it stands."""
    symbols, place = jax.random.split(key)
    x = jax.random.randint(symbols, (count, LENGTH), 0, SYMBOLS)
    rows, answer = jnp.arange(count), jax.random.randint(place, (count,), 1, LENGTH)
    return jax.nn.one_hot(x.at[rows, answer - 1].set(SYMBOLS), SYMBOLS + 1), x[rows, answer], answer


def explain(model: ArrayModel, x: Array) -> tuple[np.ndarray, Array]:
    """The predictions, and each method's score for each input position."""
    chosen, batch = model.predict(x).argmax(-1), model.batch(x)
    places = jax.tree.map(lambda each: each[:1], batch.places)

    def attribute(example: Array, label: Array) -> tuple[Array, Array]:
        def evidence(example: Array) -> Array:
            logits = outputs_of(model, example[None], places)[0, 0]
            return logits[label] - logits.mean()

        return gradient_saliency(evidence, example), occlusion(evidence, example)

    first, last = attention_of(model, x)[:, :, :, 0, 1:].mean(2)
    return chosen, jnp.stack([first, last, *jax.jit(jax.vmap(attribute))(batch.inputs, chosen)])


def study(steps: int = 1000) -> tuple[Findings, Figure]:
    (inputs, given, _), (x, labels, answer) = (
        draw(jax.random.key(0), 64 * steps),
        draw(held_out(), 1000),
    )
    changes = {"task": Classification(readout="class_token"), "train.batch_tokens": 64 * LENGTH}
    models = fit(
        {"inputs": inputs, "labels": given}, {"inputs": x, "labels": labels}, steps, changes
    )[0]
    explained = (explain(model, x) for model in models)
    predictions, scores = map(np.array, zip(*explained, strict=True))
    offsets = scores.argmax(-1) - np.asarray(answer)
    on_answer, on_marker = (offsets == 0).mean(-1), (offsets == -1).mean(-1)
    findings = {"accuracy": (predictions == np.asarray(labels)).mean(1)}
    for number, method in enumerate(METHODS):
        findings[f"{method} ranks the answer first"] = on_answer[:, number]
        findings[f"{method} ranks the marker first"] = on_marker[:, number]

    figure, (bars, example) = panels(2)
    figure.set_figwidth(10)
    bars.barh(METHODS, on_answer.mean(0), label="the answer")
    bars.barh(METHODS, on_marker.mean(0), left=on_answer.mean(0), label="the marker")
    bars.set(title="what each method ranks first", xlabel="share of examples", xlim=(0, 1))
    bars.invert_yaxis()
    bars.legend()
    shown = scores[0, :, 0] / scores[0, :, 0].max(-1, keepdims=True)
    example.imshow(shown, cmap="Blues", vmin=0, aspect="auto")
    example.set_xticks(range(LENGTH), ["abcdef→"[n] for n in x[0].argmax(-1)])
    example.set(title="one example, in the same order", yticks=[])
    return findings, figure


if __name__ == "__main__":
    command(study)
