"""Three probes of a sequence model. Choose one as in `--data scale:probes:copying`."""

import itertools
from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from attn_research import Classification, array_base, override
from attn_research.layers import Rotary

Splits = dict[str, dict[str, np.ndarray]]
LENGTH, SYMBOLS, PAIRS, NO_LABEL = 24, 16, 8, -1


def drawn(draw: Callable[[Generator, int], tuple[np.ndarray, np.ndarray]]) -> Splits:
    sizes = {"train": 96_000, "dev": 1000, "test": 1000}
    found = {x: draw(np.random.default_rng(n), sizes[x]) for n, x in enumerate(sizes)}
    return {
        name: {"inputs": x.astype(np.int8), "labels": y.astype(np.int8)}
        for name, (x, y) in found.items()
    }


def splits() -> Splits:
    """Recall with many queries (Arora et al. 2023): keys with their values, then each key again."""

    def draw(random: Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        keys = random.random((count, SYMBOLS)).argsort(1)[:, :PAIRS]
        values, asked = (
            random.integers(SYMBOLS, size=keys.shape),
            random.random(keys.shape).argsort(1),
        )
        pairs = np.stack([keys, SYMBOLS + values], axis=-1).reshape(count, -1)
        queries, answers = (np.take_along_axis(x, asked, 1) for x in (keys, values))
        return np.hstack([pairs, queries]), np.hstack([np.full_like(pairs, NO_LABEL), answers])

    return drawn(draw)


def copying() -> Splits:
    """Selective copying (Gu and Dao 2023): four symbols among blanks, to be given back in order."""

    def draw(random: Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        symbols = random.integers(SYMBOLS, size=(count, 4))
        places = np.sort(random.random((count, LENGTH - 4)).argsort(1)[:, :4])
        inputs, labels = np.full((count, LENGTH), SYMBOLS), np.full((count, LENGTH), NO_LABEL)
        np.put_along_axis(inputs, places, symbols, 1)
        inputs[:, -4:], labels[:, -4:] = SYMBOLS + 1, symbols
        return inputs, labels

    return drawn(draw)


def tracking() -> Splits:
    """Tracking a state (Merrill et al. 2024): which of three shuffled cups holds the ball."""

    def draw(random: Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        shuffles = np.array(list(itertools.permutations(range(3))))
        moves = random.integers(len(shuffles), size=(LENGTH, count))
        cups = itertools.accumulate(moves, lambda cup, x: shuffles[x, cup], initial=0 * moves[0])
        return moves.T, np.transpose(list(cups)[1:])

    return drawn(draw)


task = Classification(readout="each", probe=True)
base = override(
    array_base(task, source=__file__, steps=3000, batch_tokens=32 * LENGTH),
    {"model.decoder_only": True, "model.positions": Rotary(), "model.scale_embeddings": True},
)
