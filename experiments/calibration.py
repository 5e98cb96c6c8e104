"""Real trials whose truth is known: most of these rows are exactly as good as the base.

The base is a shorter `mini` on other text, so that hundreds of runs take hours and not days.
"""

from dataclasses import dataclass

import jax
import optax
from jaxtyping import PRNGKeyArray

from attn_research import SCALES, Sweep, override
from attn_research.layers.model_config import ModelConfig, Weight
from attn_research.parts import Adam, Initialisation, Optimizer
from attn_research.parts.catalogue import CATALOGUE
from attn_research.training.optimizer import OptimizerConfig


@dataclass(frozen=True)
class RandomSigns(Initialisation):
    """Other first weights from the same distribution, since that is symmetric about zero."""

    draw: int

    def initial(self, path: str, usual: Weight, key: PRNGKeyArray, config: ModelConfig) -> Weight:
        signs = jax.random.rademacher(jax.random.fold_in(key, self.draw), usual.shape)
        return usual * signs if usual.ndim > 1 else usual


@dataclass(frozen=True)
class ScaledWeights(Optimizer):
    """Adam on weights that the model multiplies by `factor`, so its best rate is divided by it."""

    factor: float

    def build(
        self, rate: optax.Schedule, config: OptimizerConfig
    ) -> list[optax.GradientTransformation]:
        return [*Adam().build(rate, config), optax.scale(self.factor)]


base = override(
    SCALES["mini"],
    {
        "data": SCALES["proxy"].data,
        "task.context": 32,
        "model.layers": 2,
        "model.d_model": 32,
        "model.d_ff": 128,
        "model.d_k": 16,
        "model.d_v": 16,
        "data.vocab_size": 1024,
        "optimizer.warmup_steps": 60,
        "train.steps": 800,
        "train.batch_tokens": 512,
        "train.evaluate_every": 800,
        "train.checkpoint_every": 800,
    },
)

PLACEBOS = {f"placebo-{n}": {"model.initialisation": RandomSigns(n)} for n in range(1, 21)}
RESCALED = {
    f"scaled-by-{factor}": {
        "model.initialisation": RandomSigns(100 + n),
        "optimizer.method": ScaledWeights(factor),
    }
    for n, factor in enumerate((0.3, 0.45, 0.6, 0.85, 1.2, 1.7, 2.4, 3.3))
}
_REAL = "gelu swiglu rotary t5-bias untied adamw muon value-residual wsd qk-norm"
CHANGES = {name: CATALOGUE[name] for name in _REAL.split()}

sweep = Sweep(
    title="Trials of rows that are truly equal, and of ten real changes",
    base={"short-mini": base},
    rows=RESCALED | PLACEBOS | CHANGES,
    as_compare=True,
)
