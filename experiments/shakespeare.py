"""A character-level language model in nanoGPT's CPU setting. Give the text with --data."""

from attn_research import (
    DataConfig,
    LanguageModelling,
    ModelConfig,
    OptimizerConfig,
    RunConfig,
    Sweep,
    TrainConfig,
)
from attn_research.layers import ALiBi, Learned, Rotary, Sinusoidal

base = RunConfig(
    task=LanguageModelling(context=64),
    data=DataConfig(source="tfds:tiny_shakespeare", unit="character"),
    model=ModelConfig(
        decoder_only=True,
        layers=4,
        d_model=128,
        d_ff=512,
        heads=4,
        d_k=32,
        d_v=32,
        dropout=0.0,
        pre_norm=True,
        activation="gelu",
        biases=False,
        positions=Learned(64),
    ),
    optimizer=OptimizerConfig(
        warmup_steps=100,
        peak_rate=1e-3,
        decay="cosine",
        final_rate=1e-4,
        beta2=0.99,
        epsilon=1e-8,
        weight_decay=0.1,
        clip_norm=1.0,
    ),
    train=TrainConfig(steps=2000, batch_tokens=12 * 64, label_smoothing=0.0, checkpoint_every=500),
)

sweep = Sweep(
    title="Positions in a character-level language model",
    base=base,
    rows={
        "sinusoidal": {"model.positions": Sinusoidal()},
        "rotary": {"model.positions": Rotary()},
        "alibi": {"model.positions": ALiBi()},
    },
)
