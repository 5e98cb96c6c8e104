"""Associative recall: after pairs such as a3 k7 f1 and the key k, the answer is 7."""

from dataclasses import dataclass
from random import Random
from string import ascii_lowercase, digits

from attn_research import SCALES, DataConfig, GeneratedTask, HeldOut, Metric, Sweep, override
from attn_research.layers import NoPositions, Rotary, Window


@dataclass(frozen=True)
class ExactMatch(Metric):
    name = "exact_match"
    higher_is_better = True
    tie = 2.0  # points

    def counts(self, held_out: HeldOut) -> list[tuple[int, int]]:
        return [(100 * right, 1) for right in held_out.correct == held_out.tokens]


@dataclass(frozen=True)
class Recall(GeneratedTask):
    pairs: int = 6
    metrics = (ExactMatch(),)

    def example(self, random: Random) -> tuple[str, str]:
        table = {key: random.choice(digits) for key in random.sample(ascii_lowercase, self.pairs)}
        asked = random.choice(list(table))
        return "".join(key + value for key, value in table.items()) + asked, table[asked]


data = DataConfig(unit="character", vocab_size=300)
changes = {"task": Recall(), "data": data, "model.layers": 2, "train.batch_tokens": 128}
base = override(SCALES["mini"], changes)
sweep = Sweep(
    title="Recall",
    base=base,
    rows={
        "rotary": {"model.positions": Rotary()},
        "no-positions": {"model.positions": NoPositions()},
        "window": {"model.decoder_mask": Window(4)},
    },
)
