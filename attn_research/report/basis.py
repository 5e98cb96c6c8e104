"""Whether two rows' figures may be compared."""

from typing import Any

from attn_research.core.specs.serialise import ABSENT, differences, display
from attn_research.runs.record import DATA_HASHES, Record
from attn_research.runs.sweep_folder.outline import Outline
from attn_research.trial.measures import MOST_BLOCKS, Measure

RATE_PATHS = ("optimizer.peak_rate", "optimizer.rate_scale", "optimizer.final_rate")
HOW_IT_RAN = (
    "seed",
    "start.source",
    "data.source",
    "data.columns",
    "data.header",
    "decode.batch_size",
    "train.microbatches",
    "train.remat",
    "train.profile",
    "train.log_every",
    "train.checkpoint_every",
    "train.evaluate_every",
)


def _differences(base: dict[str, Any], row: dict[str, Any]) -> list[tuple[str, Any, Any]]:
    found = list(differences(base, row))
    if any(ABSENT in sides or all(isinstance(x, list) for x in sides) for _, *sides in found):
        # An older record may lack a field. Only then are the defaults worth importing JAX for.
        from attn_research.runs.config import RunConfig

        return list(differences(base, row, kind=RunConfig))
    return found


def changed_fields(base: dict[str, Any], row: dict[str, Any], *, tuned: bool) -> dict[str, Any]:
    """The row's settings that decide a result and differ from the base's, but for tuned rates."""
    ignored = HOW_IT_RAN + RATE_PATHS * tuned
    return {path: new for path, _, new in _differences(base, row) if path not in ignored}


def _wherever(path: str, value: Any) -> Any:
    """The weights that a run starts from count by their digest, as they may move."""
    return value | {"source": None} if path == "start" and isinstance(value, dict) else value


def undeclared(outline: Outline, name: str, row: Record, base: Record) -> list[str]:
    """How a row differs from the sweep's baseline other than as declared, as one copied in may."""
    if (declared := outline.changes.get(name)) is None:
        return []
    found = changed_fields(base.config, row.config, tuned=bool(outline.tuned_from))
    theirs = {path: old for path, old, _ in _differences(base.config, row.config)}
    reasons = [
        f"{path} is {display(value)} where {outline.baseline} has {display(theirs[path])}"
        for path, value in found.items()
        if path not in declared or _wherever(path, value) != _wherever(path, declared[path])
    ]
    reasons += [
        f"{path} does not differ from {outline.baseline}'s"
        for path in declared
        if path not in found and path not in HOW_IT_RAN
    ]
    if not any(path.startswith(("data.", "task", "start")) for path in declared):
        differing = (what for key, what in DATA_HASHES.items() if row.data[key] != base.data[key])
        reasons += [f"its {what} is not {outline.baseline}'s" for what in differing]
    return reasons


def scored_alike(records: list[Record], measure: Measure, split: str) -> bool:
    """Perplexities need the same tokens, and any score the same text and scorer."""

    def basis(record: Record) -> list[Any]:
        moves = record.measured.get(f"{split}_{measure.key}", {}).get("without_block")
        counts = record.counts(split, measure.key) or moves
        signature = record.signatures.get(measure.key)
        return [
            record.data.get(f"{split}_hash"),
            record.data["tokenizer_hash"] if measure.per_token else None,
            counts and min(len(counts), MOST_BLOCKS),
            signature and signature.partition("|version")[0],
        ]

    # A diverged run has no counts or signature, and that is no disagreement.
    return all(len(set(parts) - {None}) <= 1 for parts in zip(*map(basis, records), strict=True))
