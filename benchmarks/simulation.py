"""Made-up runs whose truth is known, with the shapes and the noise of real runs at `mini`.

tests/tools/pool.py made the two files that this reads.
"""

import functools
import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Float

from attn_research.text.metrics.measures import PPL
from attn_research.trial import Plan, RunKey, RunResult, next_runs
from attn_research.trial.dials import RATE, Dial
from attn_research.trial.intervals import Score
from attn_research.trial.search import CLIFF

FIRST_RATE, BEST_LOSS, TRIVIAL = 0.006, 3.27, 5.5
PRIOR = {PPL.key: 0.008}  # what `mini` ships with
_KEPT = Path(__file__).parent.parent / "tests/report"
_TWICE_AS_NOISY = 0.055  # so far past its best, the pool's base has twice its noise
Blocks = Float[np.ndarray, "*seeds blocks"]


class Curve(NamedTuple):
    """The loss against steps of √2 from the best rate: a lopsided bowl, and then a cliff."""

    depth: float
    lean: float
    edge: float = math.inf

    def at(self, step: float) -> float:
        bowl = self.depth * (math.expm1(self.lean * step) - self.lean * step) / self.lean**2
        return bowl if step <= self.edge else math.inf

    @property
    def best(self) -> float:
        return min(0, self.edge)


@functools.cache
def curves() -> list[Curve]:
    """Fitted to real searches. A cliff is halfway from the last sound rate to the next."""
    found = []
    for points in json.loads((_KEPT / "curves.json").read_text()):
        sound = [(step, loss) for step, loss in points if step < 0 or loss < CLIFF]

        def errors(guess: list[float], sound: list[tuple[int, float]] = sound) -> list[float]:
            level, centre, depth, lean = guess
            misses = [level + Curve(depth, lean).at(x - centre) - loss for x, loss in sound]
            return [*misses, 0.005 * (lean - 0.3)]  # three points leave the lean open

        _, centre, depth, lean = scipy.optimize.least_squares(errors, [0, 0, 0.05, 0.3]).x
        fallen = min((step for step, _ in points[len(sound) :]), default=math.inf)
        found.append(Curve(depth, lean, (sound[-1][0] + fallen) / 2 - centre))
    return found


@functools.cache
def _pool() -> tuple[Blocks, Blocks, Blocks]:
    """By block: what two rows share of each seed, each one's own luck, and how they differ."""
    pool = json.loads((_KEPT / "pool.json").read_text())
    base, other = (np.array(pool["losses"][x]) / pool["tokens"] for x in ("base", "steady"))
    both, apart = (base + other) / 2, other - base
    luck, suits = (apart - apart.mean(0)) / math.sqrt(2), apart.mean(0) - apart.mean()
    return both - both.mean(0), luck, suits


@dataclass(frozen=True)
class Truth:
    curve: Curve
    best_step: float  # from the first rate
    gain: float = 0.0  # in percent of perplexity, with both rows at their best rates
    noise: float = 1.0  # of its differences from a usual row, as a multiple of the usual

    @property
    def effect(self) -> float:
        return math.log1p(-self.gain / 100)


@dataclass
class World:
    """Gives each run of these rows its result, and keeps them as a folder would."""

    rows: dict[str, Truth]
    random: np.random.Generator
    results: dict[RunKey, RunResult] = field(default_factory=dict)

    def __post_init__(self) -> None:
        shared, _, suits = _pool()
        self._shared = functools.cache(lambda seed: shared[self.random.integers(len(shared))])
        # A real change suits some text better. The held-out text is one sample of all such text.
        self._suits = functools.cache(
            lambda row, on_test: self.random.choice(suits, len(suits)) * bool(self.rows[row].gain)
        )

    def plan(self, *rows: str, **options: object) -> Plan:
        dials = {row: [Dial(RATE, FIRST_RATE)] for row in self.rows}
        fields: dict = {"measures": [PPL], "max_seeds": 12, "dials": dials, **options}
        return Plan(rows=["base", *rows], baseline="base", **fields)

    def carry_out(self, plan: Plan) -> int:
        """Returns how many runs that took."""
        before = len(self.results)
        while runs := next_runs(plan, self.results):
            self.results |= {run: self._result(run, bool(plan.batches)) for run in runs}
        return len(self.results) - before

    def _result(self, run: RunKey, is_screen: bool) -> RunResult:
        truth, lucks = self.rows[run.row], _pool()[1]
        step = 2 * math.log2(dict(run.settings)[RATE] / FIRST_RATE) - truth.best_step
        lost = truth.curve.at(step + truth.curve.best) - truth.curve.at(truth.curve.best)
        if lost == math.inf:
            return RunResult("diverged")
        noise = math.sqrt(2 * truth.noise**2 - 1) * (
            1 + min(1, lost / _TWICE_AS_NOISY) * (step > 0)
        )
        # A blend of two real seeds, or two seeds of a row would often have the very same luck.
        turn, two = self.random.uniform(0, 2 * math.pi), self.random.integers(len(lucks), size=2)
        blocks = noise * (np.array([math.cos(turn), math.sin(turn)]) @ lucks[two])
        blocks += self._shared(run.seed) + self._suits(run.row, is_screen and not run.tuning)
        loss = min(TRIVIAL, BEST_LOSS + truth.effect + lost + blocks.mean())
        score = Score(loss, (blocks.mean() - blocks) / (len(blocks) - 1))
        return RunResult("done", loss, {PPL.key: score}, trivial=TRIVIAL)
