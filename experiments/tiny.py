"""Transformer-Tiny of Wu et al. 2021, "Good for Misconceived Reasons", as published."""

from attn_research import (
    DataConfig,
    DecodeConfig,
    ModelConfig,
    OptimizerConfig,
    Row,
    RunConfig,
    Sweep,
    TrainConfig,
    Translation,
)

# The published update is 8,192 tokens with their padding. Batching this corpus by length, in two
# halves of 4,096 and with our tokenizer, gives 64 updates an epoch.
REAL_TOKENS, EPOCH = 6850, 64

base = RunConfig(
    task=Translation(tokenised=True),
    data=DataConfig(source="multi30k-tok", vocab_size=10_000, max_length=51),  # the longest pair
    model=ModelConfig(layers=4, d_model=128, d_ff=256, heads=4, d_k=32, d_v=32, dropout=0.3),
    optimizer=OptimizerConfig(warmup_steps=2000, peak_rate=0.005),
    train=TrainConfig(
        steps=8000,
        batch_tokens=REAL_TOKENS,
        average_last=10,
        average_every=EPOCH,
        checkpoint_every=200,
    ),
    decode=DecodeConfig(beam=5, alpha=1.0, length_offset=0.0),
    score_test=True,
)

sweep = Sweep(
    title="Transformer-Tiny on Multi30k",
    published_on="Multi30k en-de test 2016, lowercased and tokenised",
    base=base,
    rows={"base": Row({}, published={"BLEU": 41.02})},
)
