"""The fields of an old `record.json` or `sweep.json`, as today's files have them."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from attn_research.core.files import read_json
from attn_research.core.specs.serialise import CODE, TYPE
from attn_research.runs.migration.config import migrated, with_stored_changes
from attn_research.runs.migration.first_hash import MARK
from attn_research.runs.settings import (
    HOW_IT_RAN,
    Settings,
    changed_fields,
    map_parts,
    row_fingerprint,
)

Fields = dict[str, Any]
_SENTENCE_LENGTH = 32  # at which the FLOPs of a task with pairs were counted


def record(fields: Fields, version: int, folder: Path | None) -> Fields:
    if version > 1:
        return fields
    later = (
        folder and folder / "code.json"
    )  # held the hashes that were taken after the run had ended
    code = read_json(later, version=1) if later and later.exists() else dict(fields.get("code", {}))
    sources = code.pop("sources", {})

    def with_source(part: Settings, path: str) -> Settings:
        return part | {CODE: sources.get(path) or MARK + part[CODE]}

    stored = map_parts(with_source, fields["config"])
    config, optimizer = migrated(stored), stored["optimizer"]
    vocab_size = fields["data"].get("vocab_size") or stored["data"]["vocab_size"]
    context, asked = stored["task"].get("context") or 1, stored["train"]["batch_tokens"]
    tokens = stored["train"]["steps"] * max(1, round(asked / context)) * context  # in whole rows
    per_token = fields.get("flops_per_token") or _flops_per_token(stored, vocab_size)
    reads_source_too = stored["model"]["decoder_only"] and "context" not in stored["task"]
    papers_rate = (stored["model"]["d_model"] * optimizer["warmup_steps"]) ** -0.5
    return fields | {
        "config": config,
        "code": code,
        "fingerprint": row_fingerprint(config),
        "main_metric": "ppl",
        "chance": math.log(vocab_size),
        "peak_rate": optimizer["rate_scale"] * (optimizer["peak_rate"] or papers_rate),
        "tokens": tokens,
        "flops": per_token * (1 + reads_source_too) * tokens,
        "environments": [{"lanes": 1, "processor": ""} | x for x in fields.get("environments", [])],
        "notices": list(map(_with_singulars, fields.get("notices", []))),
    }


def _flops_per_token(config: Settings, vocab_size: int) -> float:
    """The first release had only the paper's parts, and counted by this formula."""
    model, keys = config["model"], config["task"].get("context") or _SENTENCE_LENGTH
    attention = model["heads"] * (model["d_k"] + model["d_v"]) * (2 * model["d_model"] + keys)
    feed_forward = (3 if model["gated"] else 2) * model["d_model"] * model["d_ff"]
    layer = attention + feed_forward if model["decoder_only"] else 3 * attention + 2 * feed_forward
    return 6.0 * (model["layers"] * layer + model["d_model"] * vocab_size)


def _with_singulars(notice: str) -> str:
    notice = re.sub(r"^1 (\w+) sentences are", r"1 \1 sentence is", notice)
    return notice.replace(": 1 pairs with a blank side were", ": 1 pair with a blank side was")


def _chosen_rate(judging: list[Any], tuning: list[Any]) -> float | None:
    """Those releases ended a search once the half steps beside its best rate had been tried."""
    losses = {x.peak_rate: x.metrics.get("dev_loss", math.inf) for x in tuning if x.finished}
    if judging or not losses:
        return judging[0].peak_rate if judging else None
    best = min(sorted(losses), key=losses.__getitem__)
    return best if sum(2 / 3 < rate / best < 3 / 2 for rate in losses) == 3 else None


def outline(fields: Fields, version: int, runs: Callable[[str, bool], list[Any]]) -> Fields:
    """`runs` gives the records that judge a row, or those that tune it."""
    if version > 2:
        return fields

    def config_of(row: str) -> Settings | None:
        return next((run.config for run in runs(row, False) or runs(row, True)), None)

    rates = {x: _chosen_rate(runs(x, False), runs(x, True)) for x in fields.get("tuned_from", ())}
    fields = fields | {"known_rates": {row: rate for row, rate in rates.items() if rate}}
    scale = f" --scale {fields['scale']}" * bool(fields["scale"])
    fields = {"command": f"attn sweep SWEEP{scale} --out FOLDER"} | fields
    if not fields.get("changes") or (base := config_of(fields["baseline"])) is None:
        return fields | {"changes": {}}  # the next launch declares them again

    def todays(name: str, changes: Settings) -> Settings:
        row = _with_code_of(config_of(name), with_stored_changes(base, changes))
        as_read = {path: value for path, value in changes.items() if path in HOW_IT_RAN}
        return changed_fields(base, row, tuned=bool(fields["tuned_from"])) | as_read

    return fields | {"changes": {row: todays(row, x) for row, x in fields["changes"].items()}}


def _with_code_of(trained: Settings | None, declared: Settings) -> Settings:
    """A `sweep.json` had only the first release's hashes, so today's come from the row's runs."""
    found: dict[str, Settings] = {}
    map_parts(lambda part, path: found.setdefault(path, part), trained)

    def with_code(part: Settings, path: str) -> Settings:
        theirs = found.get(path, part)
        return part | {CODE: theirs[CODE]} if theirs[TYPE] == part[TYPE] else part

    return map_parts(with_code, declared)
