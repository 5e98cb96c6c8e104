"""What each built-in change is set against, and how it is matched."""

import dataclasses
import operator
from collections.abc import Iterable, Mapping
from typing import Any

from attn_research import parts
from attn_research.core.errors import UserError, require
from attn_research.core.specs import override
from attn_research.core.specs.overrides import FromBase
from attn_research.layers import Sinusoidal
from attn_research.parts.catalogue import CATALOGUE
from attn_research.report.published import PUBLISHED
from attn_research.runs.config import RunConfig
from attn_research.sweeps.declaration import Row
from attn_research.sweeps.grids import Changes


def _relu(model: Any) -> parts.FFN:
    own, relu = model.feed_forward, parts.PositionWise()
    return dataclasses.replace(own, expert=relu) if isinstance(own, parts.Experts) else relu


_OPPOSITES: dict[str, Changes] = {
    "relu": {"model.feed_forward": FromBase(_relu)},
    "sinusoids": {"model.positions": Sinusoidal()},
    "adam": {"optimizer.method": parts.Adam()},
    "cosine": {"optimizer.decay": "cosine", "optimizer.cooldown": 0.0},
    **{name: CATALOGUE[name] for name in ("pre-norm", "rotary", "untied")},
    "post-norm": {"model.wiring": parts.PostNorm()},
    "layer-norm": {"model.normaliser": parts.LayerNorm()},
    "biases": {"model.biases": True},
    "tied": {"model.tie_output": True},
    "dense": {"model.feed_forward": FromBase(lambda model: model.feed_forward.expert)},
}
# These are set against what their papers set them against, whatever the base has.
_ALWAYS = {
    **dict.fromkeys(["gelu", "swiglu", "geglu", "squared-relu"], "relu"),
    **dict.fromkeys(["rotary", "alibi", "t5-bias", "no-positions"], "sinusoids"),
    **dict.fromkeys(["muon", "soap", "lion"], "adam"),
    **dict.fromkeys(["parallel-block", "dynamic-tanh", "hyper-connections"], "pre-norm"),
    **dict.fromkeys(["rezero", "deepnorm"], "untied"),
    "latent-attention": "rotary",
    "wsd": "cosine",
}
# Any other is set against the base; or if the base has it, against the base without it.
_WITHOUT = {
    "pre-norm": "post-norm",
    "rms-norm": "layer-norm",
    "no-biases": "biases",
    "untied": "tied",
    "moe": "dense",
}
_MATCHED_ON = {
    # Their point is to have other parameters for the same compute.
    "moe": "flops",
    "looped": "flops",
    "multi-token-prediction": "none",  # its extra head is thrown away after training
}


def has(base: RunConfig, changes: Changes) -> bool:
    try:
        return override(base, changes) == base
    except UserError:  # they may fit once the rest of their row is made
        return False


def opposite(change: str, base: RunConfig) -> tuple[str, Changes] | None:
    """Of a built-in change: its name and its changes. None if it is the base itself."""
    # Weights that a run starts from were trained in the base, so another model would be unfair.
    if not (has(base, CATALOGUE[change]) or (change in _ALWAYS and base.start is None)):
        return None
    if name := (_ALWAYS | _WITHOUT).get(change):
        return name, _OPPOSITES[name]
    return f"without {change}", _undone(change, base)


def _undone(change: str, base: RunConfig) -> Changes:
    """Each slot that the change fills holds the paper's part again."""
    paper, changes = RunConfig(), CATALOGUE[change]
    undone = {path: operator.attrgetter(path)(paper) for path in changes}
    if "model.attention" in changes:
        added = override(paper, {"model.attention": changes["model.attention"]}).model.attention
        kept = (x for x in base.model.attention if type(x) not in map(type, added))
        undone["model.attention"] = tuple(kept)
    return undone


def with_opposites(
    name: str, changes: Changes, pieces: Iterable[str], base: RunConfig
) -> dict[str, Row]:
    """A row that joins those pieces, and the row that it is set against if it needs one."""
    built_in = [piece for piece in pieces if piece in CATALOGUE]
    found = dict(filter(None, (opposite(piece, base) for piece in built_in)))
    if len(found) > 1:
        found = {label: each for label, each in found.items() if not has(base, each)}
    match = next((_MATCHED_ON[piece] for piece in built_in if piece in _MATCHED_ON), "params")
    if not found:
        return {name: Row(changes, match=match)}
    against, joined = "+".join(found), {x: y for each in found.values() for x, y in each.items()}
    return {
        name: Row(changes, against=against, match=match),
        against: Row(joined, judged=False, match=match),
    }


def joined_rows(groups: Iterable[Mapping[str, Row]]) -> dict[str, Row]:
    """Changes may share the row that they are set against, and may have asked for it too."""
    rows: dict[str, Row] = {}
    for name, row in (item for group in groups for item in group.items()):
        earlier = rows.setdefault(name, row)
        require(
            earlier.changes == row.changes,
            f"a built-in change is set against a row named {name}; give yours another name",
        )
        rows[name] = row if row.judged else earlier
    return rows


def is_published_change(name: str, row: Row) -> bool:
    """Whether large studies have measured this very comparison."""
    as_listed = name in PUBLISHED and row.changes == CATALOGUE.get(name)
    return as_listed and (name not in _ALWAYS or row.against == _ALWAYS[name])
