"""What studies of 25 million to 15 billion parameters found for each change.

Models collected and checked these figures. docs/reference/published.md has the sources and limits.
"""

from typing import Literal, NamedTuple


class Published(NamedTuple):
    """Effects on perplexity, in percent. `median` is that of each source's own median.

    The medians are the key that `proxy` is scored on, so they stay as they were before it ran.
    """

    low: float
    median: float
    high: float
    half: Literal["choose", "check"]  # `proxy` was designed on the first half alone
    sources: str
    against: str = "the model without it"


PUBLISHED = {
    "swiglu": Published(-8.6, -5.3, -4.0, "choose", "Narang 2021; Shazeer 2020; Gu 2025", "ReLU"),
    "geglu": Published(-8.6, -5.1, -4.3, "check", "Narang 2021; Shazeer 2020; Gu 2025", "ReLU"),
    "gelu": Published(
        -3.0, -0.7, 0.2, "choose", "Narang 2021; Shazeer 2020; So 2021; Gu 2025", "ReLU"
    ),
    "muon": Published(
        -6.4, -3.2, -0.4, "choose", "Wen 2025; Marin; modded-nanogpt; Pavlichenko 2026", "AdamW"
    ),
    "wsd": Published(-1.6, -0.8, 1.0, "check", "Apertus 2025; Smol playbook", "a cosine schedule"),
    "moe": Published(
        -16.4,
        -10.6,
        -1.9,
        "check",
        "Narang 2021; Dai 2024; Pavlichenko 2026",
        "a dense network of equal FLOPs",
    ),
    "value-residual": Published(
        -4.1, -2.0, -1.2, "choose", "Zhou 2024; modded-nanogpt; Pavlichenko 2026"
    ),
    "qk-norm": Published(-2.3, -1.3, 1.1, "choose", "Marin; Pavlichenko 2026"),
    "gated-attention": Published(
        -4.4, -2.2, 0.7, "choose", "Bondarenko 2023; Qiu 2025; nanochat; Pavlichenko 2026"
    ),
    "differential": Published(-2.5, -1.2, -0.4, "choose", "Ye 2024; Pavlichenko 2026"),
    "sinks": Published(-1.0, -0.2, 0.3, "choose", "Gu 2025; Xiao 2024; Marin; Pavlichenko 2026"),
    "soft-caps": Published(-0.5, -0.3, 0.3, "check", "modded-nanogpt; Pavlichenko 2026"),
    "z-loss": Published(-0.6, -0.3, 0.2, "check", "Marin; Smol playbook"),
    "mqa": Published(
        1.0,
        2.2,
        5.2,
        "choose",
        "autoresearch; Smol playbook; Pavlichenko 2026; Shazeer 2019",
        "a key and value for each head",
    ),
    "delta-net-hybrid": Published(
        -13.3, -9.9, -6.6, "check", "Yang 2025; Pavlichenko 2026", "attention in every layer"
    ),
    "rotary": Published(-1.0, -0.5, 0.1, "choose", "Press 2022; Gu 2025", "sinusoids"),
    "alibi": Published(-7.2, -3.0, 1.5, "choose", "Press 2022; Haviv 2022; Gu 2025", "sinusoids"),
    "t5-bias": Published(-6.4, -4.6, -2.0, "check", "Narang 2021; Press 2022", "sinusoids"),
    "no-positions": Published(0.9, 4.5, 7.3, "check", "Haviv 2022; Gu 2025", "sinusoids"),
    "rms-norm": Published(-1.7, -0.6, 0.2, "check", "Narang 2021; Pavlichenko 2026", "LayerNorm"),
    "no-biases": Published(-0.4, 0.0, 0.4, "choose", "Pavlichenko 2026", "biases"),
    "parallel-block": Published(
        1.5, 2.7, 5.9, "choose", "Marin; autoresearch; Pavlichenko 2026", "pre-norm"
    ),
    "dynamic-tanh": Published(0.0, 3.7, 6.4, "check", "Pavlichenko 2026; Zhu 2025", "a norm"),
    "untied": Published(
        -0.4, 1.3, 4.7, "choose", "Narang 2021; Smol playbook; Pavlichenko 2026", "tied embeddings"
    ),
    "embedding-shortcut": Published(-3.2, -1.5, -0.9, "check", "modded-nanogpt; nanochat"),
    "hyper-connections": Published(-4.7, -3.6, -2.6, "check", "Pavlichenko 2026; Zhu 2024"),
    "kv-conv": Published(-2.0, -1.4, -1.4, "check", "Pavlichenko 2026"),
    "multi-token-prediction": Published(-0.8, 0.0, 0.0, "check", "nanochat; Pavlichenko 2026"),
    "soap": Published(-6.3, -4.9, -0.4, "check", "Wen 2025; modded-nanogpt", "AdamW"),
    "lion": Published(0.2, 1.2, 2.0, "check", "Wen 2025", "AdamW"),
}
