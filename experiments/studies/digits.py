"""A vision Transformer with a class token, on scikit-learn's 8 × 8 digits (Alpaydin and Kaynak)."""

import numpy as np
from jax import Array
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier

from attn_research.layers import NoPositions

from .common import Findings, attention_of, command, fit

SHOWN = 10


def split_digits() -> list[np.ndarray]:
    """Training images, test images, and the labels of each."""
    images, labels = load_digits(return_X_y=True)
    return train_test_split(images / 16, labels, test_size=0.25, stratify=labels, random_state=0)


def learn(placed: bool, steps: int) -> tuple[np.ndarray, Array]:
    """Each seed's test accuracy, and where the first seed's class token looks in the last layer."""
    images, test, labels, answers = split_digits()
    training = {"inputs": images.reshape(-1, 8, 8), "labels": labels}
    changes = {"train.batch_tokens": 32 * 16} | (
        {} if placed else {"model.positions": NoPositions()}
    )
    models = fit(
        training, {"inputs": (test := test.reshape(-1, 8, 8)), "labels": answers}, steps, changes
    )[0]
    accuracy = [(model.predict(test).argmax(-1) == answers).mean() for model in models]
    return np.array(accuracy), attention_of(models[0], test)[-1, :, :, 0, 1:].mean(1)


def study(steps: int = 2000) -> tuple[Findings, Figure]:
    images, test, labels, answers = split_digits()
    accuracy, looks = learn(True, steps)
    findings = {"Transformer": accuracy, "without positions": learn(False, steps)[0]}
    peers = {"logistic regression": LogisticRegression(max_iter=1000)}
    for name, peer in (peers | {"nearest neighbour": KNeighborsClassifier(1)}).items():
        findings[name] = peer.fit(images, labels).score(test, answers)

    figure = Figure(figsize=(10.8, 2.7), layout="constrained")
    figure.suptitle("test digits, and where the class token looks in the last layer")
    for digit, (above, below) in enumerate(figure.subplots(2, SHOWN).T):
        first = int(np.argmax(answers == digit))
        above.imshow(test[first].reshape(8, 8), cmap="Greys")
        below.imshow(looks[first].reshape(4, 4), cmap="Blues", vmin=0)
    for plot in figure.axes:
        plot.set(xticks=[], yticks=[])
    return findings, figure


if __name__ == "__main__":
    command(study)
