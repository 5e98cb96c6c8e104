"""Which of a row's settings are tuned, and its config at the values that a search gives them."""

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from attn_research.core.errors import UserError, require
from attn_research.core.specs import override, to_json
from attn_research.core.specs.fields import specs_in
from attn_research.runs.config import RunConfig
from attn_research.runs.settings import HOW_IT_RAN, RATE_PATHS, setting
from attn_research.trial.dials import MOST_DOUBLINGS, RATE, Dial, Settings
from attn_research.trial.search import tuning_seed

# A row that has fewer dials than another spends the same budget on these.
_STAND_INS = ("beta2", "warmup_steps", "beta1", "weight_decay", "clip_norm", "epsilon")


def at_rate(config: RunConfig, rate: float) -> RunConfig:
    """The whole schedule is scaled, its final rate too."""
    final = config.optimizer.final_rate * rate / config.optimizer.peak(config.model.d_model)
    rates = {"peak_rate": rate, "rate_scale": 1.0, "final_rate": float(f"{final:.6g}")}
    return override(config, {f"optimizer.{name}": value for name, value in rates.items()})


def at_settings(config: RunConfig, settings: Settings) -> RunConfig:
    for path, value in settings:
        config = at_rate(config, value) if path == RATE else _with(config, path.split("."), value)
    return config


def tuning_run(config: RunConfig, settings: Settings) -> RunConfig:
    """It needs nothing but its loss."""
    changes = {"seed": tuning_seed(config.seed), "score_test": False, "metrics": ()}
    return override(at_settings(config, settings), changes | {"train.short_budget": None})


def _with(spec: Any, names: list[str], value: float) -> Any:
    if not names:
        return value
    if isinstance(spec, tuple):
        index = int(names[0])
        return (*spec[:index], _with(spec[index], names[1:], value), *spec[index + 1 :])
    return override(spec, {names[0]: _with(getattr(spec, names[0]), names[1:], value)})


def has(config: RunConfig, path: str) -> bool:
    return setting(to_json(config), path) is not None


def dials_for(
    rows: Mapping[str, RunConfig],
    baseline: str,
    asked: Sequence[str],
    had: Mapping[str, list[Dial]],
    base_is_tuned: bool,
) -> tuple[dict[str, list[Dial]], bool]:
    """Each row's dials besides its rate, and whether the baseline needs a search.

    Every row gets as many as the one with the most. Those that have runs keep what they `had`.
    """
    asked = [path for path in asked if path not in (RATE, *RATE_PATHS)]
    paths = {row: _own_paths(config, rows[baseline], asked) for row, config in rows.items()}
    for path in asked:
        require(
            any(x == path or x.endswith(f".{path}") for own in paths.values() for x in own),
            f"--tune {path} names no number that a row has. Give a config path such as "
            "optimizer.beta2, or a field of a part that a change brings",
        )
    stored = [each.name for each in had.get(baseline, ())]
    if needs_search := bool(paths[baseline] or stored) or not base_is_tuned:
        count = max(len(stored), *map(len, paths.values()))
        paths = {row: _filled(rows[row], own, stored, count) for row, own in paths.items()}
    for row, dials in had.items():
        names = [each.name for each in dials]
        lacking = [path for path in paths[row] if path not in names]
        require(
            len(names) >= len(paths[row]) and not any(x.endswith(tuple(asked)) for x in lacking),
            f"row {row} has runs that were not tuned in {' or '.join(lacking)}, which a fair trial "
            "now needs; choose another --out",
        )
    found = {
        row: [_dial(rows[row], x) for x in own] for row, own in paths.items() if row not in had
    }
    return {**found, **had}, needs_search


def _own_paths(config: RunConfig, base: RunConfig, asked: Sequence[str]) -> list[str]:
    """The `asked` paths that a row has, and the fields that its new parts want tuned.

    A name with no dot is a field of one of those parts.
    """
    paths, bases = [x for x in asked if "." in x and has(config, x)], dict(specs_in(base))
    for place, part in specs_in(config):
        if type(part) is not type(bases.get(place)):
            fields, wanted = [x.name for x in dataclasses.fields(part)], getattr(part, "tune", ())
            for name in (wanted := [wanted] if isinstance(wanted, str) else wanted):
                require(
                    name in fields, f"{type(part).__name__}.tune has {name!r}, which is no field"
                )
            prefix = re.sub(r"\[(\d+)\]", r".\1", place)
            paths += [f"{prefix}.{name}" for name in fields if name in (*asked, *wanted)]
    return list(dict.fromkeys(paths))


def _filled(config: RunConfig, paths: list[str], first: list[str], count: int) -> list[str]:
    if len(paths) >= count:
        return paths
    stored, others = to_json(config), (*first, *(f"optimizer.{x}" for x in _STAND_INS))
    return list(dict.fromkeys([*paths, *(x for x in others if setting(stored, x))]))[:count]


def _dial(config: RunConfig, path: str) -> Dial:
    first = setting(to_json(config), path)
    require(
        type(first) in (int, float) and first != 0 and path not in HOW_IT_RAN,
        f"{path} is {first!r}, which cannot be tuned: a search doubles and halves a number that "
        "training depends on. If it is 0, give it a first value with --set",
    )
    found = Dial(path, first, whole=isinstance(first, int))

    def valid(direction: int) -> Iterator[RunConfig]:
        for step in range(direction, direction * (MOST_DOUBLINGS + 1), direction):
            if (value := found.at(step)) * first <= 0 or value == found.at(step - direction):
                return
            try:
                yield at_settings(config, ((path, value),))
            except UserError:
                return

    below, above = list(valid(-1)), list(valid(1))
    require(
        not found.whole
        or all(x.task.cost(x) == config.task.cost(config) for x in below[:1] + above[:1]),
        f"{path} sets the size or the budget, so tuning it would only buy more. Compare its values",
    )
    return dataclasses.replace(found, lowest=-len(below), highest=len(above))
