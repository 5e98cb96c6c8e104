"""The base config at each scale."""

import functools
from collections.abc import Iterator, Mapping

from attn_research import parts
from attn_research.arrays.sources import BUILT_IN
from attn_research.core.scripts import built_in_files, load_file
from attn_research.core.specs import override
from attn_research.layers.model_config import ModelConfig
from attn_research.layers.positions import Rotary
from attn_research.runs.config import RunConfig
from attn_research.text.data.config import DataConfig
from attn_research.text.objective import TrainConfig
from attn_research.text.tasks import LanguageModelling
from attn_research.training.optimizer import OptimizerConfig

_ON_TEXT = {
    "demo": RunConfig(
        model=ModelConfig(layers=3, d_model=32, d_ff=128, heads=8, d_k=4, d_v=4),
        data=DataConfig(source="synthetic", vocab_size=640),
        optimizer=OptimizerConfig(warmup_steps=280, cooldown=0.3),
        train=TrainConfig(steps=500, batch_tokens=270, checkpoint_every=500),
    ),
    "small": RunConfig(
        model=ModelConfig(layers=3, d_model=128, d_ff=512, heads=8, d_k=16, d_v=16),
        data=DataConfig(source="multi30k", vocab_size=4000),
        optimizer=OptimizerConfig(warmup_steps=400, cooldown=0.3),
        train=TrainConfig(steps=3200, batch_tokens=2000, checkpoint_every=400),
    ),
    "paper": RunConfig(data=DataConfig(source="wmt14", max_length=256)),
    # Made for verdicts: no text is seen twice, and nothing is decoded.
    "mini": RunConfig(
        task=LanguageModelling(context=64),
        model=ModelConfig(
            decoder_only=True, layers=3, d_model=64, d_ff=256, heads=2, d_k=32, d_v=32, dropout=0.0
        ),
        data=DataConfig(source="kyoto", pair="ja-en", vocab_size=2000),
        optimizer=OptimizerConfig(warmup_steps=100, peak_rate=6e-3, decay="cosine"),
        train=TrainConfig(steps=1500, batch_tokens=1024, label_smoothing=0.0, evaluate_every=500),
    ),
    # Made to agree with large models. docs/proxy.md gives the reason for each choice.
    "proxy": RunConfig(
        task=LanguageModelling(context=32),
        model=ModelConfig(
            decoder_only=True,
            layers=3,
            d_model=64,
            d_ff=176,
            heads=8,
            d_k=8,
            d_v=8,
            dropout=0.0,
            wiring=parts.PreNorm(),
            normaliser=parts.RMSNorm(),
            feed_forward=parts.PositionWise("silu", gated=True),
            positions=Rotary(),
            tie_output=False,
            initialisation=parts.SmallInit(),
        ),
        data=DataConfig(source="docstrings", pair="ja-en", vocab_size=2048, start_token=True),
        optimizer=OptimizerConfig(
            warmup_steps=120,
            peak_rate=5.5e-3,
            decay="constant",
            cooldown=0.6,
            beta2=0.99,
            weight_decay=0.1,
            clip_norm=1.0,
        ),
        train=TrainConfig(
            steps=4000,
            batch_tokens=768,
            label_smoothing=0.0,
            short_budget=0.25,
            evaluate_every=2000,
            checkpoint_every=2000,
        ),
    ),
}


@functools.cache
def _on_arrays(name: str) -> RunConfig:
    """Its file names itself as the data, so that a copy reads its own."""
    return override(
        load_file(built_in_files("scales")[name]).base, {"data.source": BUILT_IN + name}
    )


class _Scales(Mapping[str, RunConfig]):
    """A scale on arrays is a file in experiments/scales, which is run when it is first used."""

    def __getitem__(self, name: str) -> RunConfig:
        return _ON_TEXT[name] if name in _ON_TEXT else _on_arrays(name)

    def __iter__(self) -> Iterator[str]:
        return iter([*_ON_TEXT, *built_in_files("scales")])

    def __len__(self) -> int:
        return len([*iter(self)])


SCALES: Mapping[str, RunConfig] = _Scales()
"""The base config at each scale.

On text they are `demo`, `small`, `paper`, `mini` and `proxy`. On arrays they are `audio`,
`beams`, `images`, `policy`, `probes`, `proteins`, `sensors` and `series`.

Examples:
    >>> SCALES["paper"].model.d_model
    512
"""
