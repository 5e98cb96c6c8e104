"""Forecasting ETTh1, 96 hours ahead, with a causal mask (Zhou et al. 2021; CC BY-ND 4.0)."""

import numpy as np

from attn_research import Forecasting, array_base, fetched, override, pinned

URL = (
    "https://raw.githubusercontent.com/zhouhaoyi/ETDataset/"
    "1d16c8f4f943005d613b5bc962e9eeb06058cf07/ETT-small/ETTh1.csv"
)
SHA256 = "f18de3ad269cef59bb07b5438d79bb3042d3be49bdeecf01c1cd6d29695ee066"
MONTH = 30 * 24


def splits() -> dict[str, dict[str, np.ndarray]]:
    """The usual 12, 4 and 4 months."""
    lines = pinned(fetched(URL, "ETTh1.csv").read_bytes(), SHA256).decode().splitlines()
    hours = np.loadtxt(lines, delimiter=",", skiprows=1, usecols=range(1, 8))
    train, dev, test, _ = np.split(hours, [12 * MONTH, 16 * MONTH, 20 * MONTH])
    return {"train": {"series": train}, "dev": {"series": dev}, "test": {"series": test}}


task = Forecasting(context=336, horizon=96, patches=14)
base = override(
    array_base(task, source=__file__, steps=1000, batch_tokens=64 * 14),
    {"model.decoder_only": True, "model.dropout": 0.2, "optimizer.peak_rate": 1e-3},
)
