import dataclasses
import json
from typing import Any

import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

from attn_research import SCALES, RunConfig, UserError, override, times
from attn_research.core.scripts import load_file
from attn_research.core.specs import differences, fingerprint, from_json, parse_settings, to_json
from attn_research.core.specs.fields import own_classes
from attn_research.core.specs.serialise import display
from attn_research.layers import Causal, Learned, Mask, NoPositions, Rotary, Window

BASE = SCALES["demo"]
CHANGES = st.fixed_dictionaries(
    {},
    optional={
        "model.heads": st.integers(1, 64),
        "model.dropout": st.floats(0, 0.9),
        "model.pre_norm": st.booleans(),
        "model.positions": st.sampled_from([NoPositions(), Rotary(500.0)]) | st.builds(Learned),
        "model.encoder_mask": st.builds(Window, st.integers(1, 9)),
        "optimizer.clip_norm": st.none() | st.floats(0.1, 9),
        "data.pair": st.sampled_from(["de-en", "en-de"]),
    },
)


def typed(*settings):
    return override(BASE, parse_settings(settings))


@given(CHANGES)
def test_overrides_set_what_they_name_by_value_or_as_text_and_survive_json(changes):
    config, expected = override(BASE, changes), BASE
    for path, value in changes.items():
        section, name = path.split(".")
        changed = dataclasses.replace(getattr(expected, section), **{name: value})
        expected = dataclasses.replace(expected, **{section: changed})
    assert config == expected == typed(*(f"{path}={value}" for path, value in changes.items()))
    assert from_json(RunConfig, json.loads(json.dumps(to_json(config)))) == config


@given(CHANGES, CHANGES)
def test_fingerprints_differ_exactly_when_configs_do(first, second):
    first, second = override(BASE, first), override(BASE, second)
    assert (fingerprint(first) == fingerprint(second)) == (first == second)


def test_how_a_run_is_carried_out_is_no_part_of_its_fingerprint():
    same = typed("data.source=/elsewhere", "train.checkpoint_every=7", "train.remat=true")
    assert fingerprint(same) == fingerprint(BASE) != fingerprint(typed("task.tokenised=true"))


def test_variants_and_numbers_as_typed():
    assert typed("model.decoder_mask=Causal()&Window(8)").model.decoder_mask == Causal() & Window(8)
    assert typed(
        "model.positions=learned", "model.positions.max_length=9"
    ).model.positions == Learned(9)
    assert typed("train.steps=1e3").train.steps == 1000


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("model.droput=0.1", "did you mean 'model.dropout'"),
        ("model.label_smoothing=0", "did you mean 'train.label_smoothing'"),
        ("model.positions=rotory", "did you mean 'Rotary'"),
        ("model.heads=2.5", "whole number"),
        ("model.dropout=nan", "finite number"),
        ("model.pre_norm=yes", "true or false"),
        ("model.heads=open('x')", "cannot read"),
        ("model.heads", "KEY=VALUE"),
    ],
)
def test_a_bad_setting_is_refused(setting, message):
    with pytest.raises(UserError, match=message):
        typed(setting)


def test_times_is_never_rounded():
    assert override(BASE, {"model.layers": times(2 / 6)}).model.layers == 1
    with pytest.raises(UserError, match="not a whole number"):
        override(BASE, {"model.layers": times(1 / 2)})


def test_a_variants_fingerprint_follows_its_code_and_what_that_refers_to(tmp_path):
    source = """
from dataclasses import dataclass
from attn_research.layers import Mask
REACH = 3
def near(query, key):
    return query - key < REACH
@dataclass(frozen=True)
class Mine(Mask):
    def allows(self, query, key):
        return near(query, key)
"""

    def of(text):
        (tmp_path / "mine.py").write_text(text)
        mask = load_file(tmp_path / "mine.py").Mine()
        return fingerprint(override(BASE, {"model.encoder_mask": mask}))

    assert of(source) == of(source.replace("REACH = 3", "REACH = 3  # note\nUNUSED = 1"))
    edits = [("= 3", "= 4"), ("key <", "key <="), ("return near", "return ~near"), ("", "")]
    assert len({of(source.replace(*edit)) for edit in edits}) == 4


def built_in(kind):
    """Stands in for the package's parts, so that every shape of field is covered."""
    kind.__module__ = "attn_research.stand_in"
    return dataclasses.dataclass(frozen=True)(kind)


class Change:
    __module__ = "attn_research.stand_in"


@built_in
class Norm(Change):
    pass


@built_in
class Cap(Change):
    at: float = 50.0


@built_in
class Layer:
    mask: Mask | None = None
    changes: tuple[Change, ...] | None = None


@built_in
class Slots:
    one: Change | None = None
    changes: tuple[Change, ...] = ()
    pattern: tuple[Layer, ...] = ()


@dataclasses.dataclass(frozen=True)
class Holder(Change):
    held: Any = None
    numbers: tuple[float, ...] = (1, 2)


@pytest.mark.parametrize(
    ("path", "text", "value"),
    [
        ("changes", "(Norm(),Cap(30))", (Norm(), Cap(30.0))),
        ("changes", "norm", (Norm(),)),
        ("changes", "()", ()),
        ("one", "Cap", Cap()),
        ("one", "none", None),
        ("pattern", "Layer(mask=Window(16)),Layer()", (Layer(Window(16)), Layer())),
        (
            "pattern",
            "(Layer(none,Norm),Layer(changes=()))",
            (Layer(None, (Norm(),)), Layer(None, ())),
        ),
    ],
)
def test_tuples_and_optional_parts_are_typed_stored_and_shown(path, text, value):
    config = override(Slots(), parse_settings([f"{path}={text}"]))
    assert config == Slots(**{path: value})
    stored = json.loads(json.dumps(to_json(config)))
    assert from_json(Slots, stored) == config
    assert override(Slots(), parse_settings([f"{path}={display(stored[path])}"])) == config
    assert (fingerprint(config) == fingerprint(Slots())) == (not value)


def test_a_users_part_is_found_in_a_tuple_and_may_hold_a_built_in_one():
    config = override(Slots(), {"pattern": [Layer(changes=(Holder(Window(2)),))]})
    assert list(own_classes(config)) == [Holder]
    assert from_json(Slots, to_json(config), variants=[Holder]) == config
    assert json.dumps(to_json(Holder())["numbers"]) == "[1, 2]"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"changes": (Norm(), Window(2))}, r"changes\[1\] must be a Change"),
        ({"one": Norm}, r"write Norm\(\)"),
        ({"one": optax.sgd(0.1)}, "not an Optax transformation.*`build`"),
        ({"one": Holder(optax.sgd(0.1))}, "one.held holds an Optax transformation"),
        ({"one": Holder(len)}, "one.held holds a function"),
    ],
)
def test_what_a_slot_cannot_hold_is_named(changes, message):
    with pytest.raises(UserError, match=message):
        to_json(override(Slots(), changes))


def test_differences_go_into_parts_of_one_type_and_name_a_field_that_one_side_lacks():
    capped, more = (to_json(Slots(one=Cap(at))) for at in (1.0, 2.0))
    assert list(differences(capped, more)) == [("one.at", 1.0, 2.0)]
    assert [path for path, *_ in differences(capped, to_json(Slots(one=Norm())))] == ["one"]
    assert list(differences({"gone": 1}, {})) == [("gone", 1, "(absent)")]
