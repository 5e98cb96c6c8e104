"""What has been measured for a built-in base, and holds only for that base on that text."""

import dataclasses
from typing import NamedTuple

from attn_research.runs.config import RunConfig
from attn_research.runs.identity import row_fingerprint
from attn_research.runs.scales import SCALES
from attn_research.text.metrics.measures import PPL
from attn_research.training.workload import Dataset


class Shipped(NamedTuple):
    noise: dict[str, float]  # by measure: the usual SD of two rows' differences, seed by seed
    is_tuned: bool  # whether its settings need no search
    train_hash: str | None = None  # by which a copy of its text is known


_SHIPPED = {
    "proxy": Shipped({PPL.key: 0.008}, is_tuned=True),
    "mini": Shipped({PPL.key: 0.008}, is_tuned=False, train_hash="979fa6b5c10e3a43"),
}


def shipped_for(config: RunConfig, dataset: Dataset) -> Shipped:
    for scale, found in _SHIPPED.items():
        base = SCALES[scale]
        same_text = config.data.source == base.data.source
        if same_text or dataset.facts["train_hash"] == found.train_hash:
            plain = dataclasses.replace(config, score_test=False, metrics=())
            if row_fingerprint(plain) == row_fingerprint(base):
                return found
    return Shipped({}, is_tuned=False)
