"""`pre_norm`, `norm`, `activation` and `gated` are another way to write parts."""

import dataclasses
from dataclasses import dataclass

import flax.linen as nn
import numpy as np
import pytest

from attn_research import ModelConfig, RunConfig, UserError, override
from attn_research.core.specs import from_json, parse_settings, to_json
from attn_research.layers import Block, BlockConfig
from attn_research.parts import (
    FFN,
    Activated,
    DynamicTanh,
    Experts,
    LayerOverride,
    PositionWise,
    PostNorm,
    PreNorm,
    RMSNorm,
    Sandwich,
    SquaredReLU,
)
from attn_research.runs.migration.config import migrated, with_stored_changes
from tests.support import assert_close

GELU, SWIGLU = PositionWise("gelu"), PositionWise("silu", gated=True)


@dataclass(frozen=True)
class Reads(FFN):
    def build(self, layer):
        return lambda x: getattr(nn, layer.config.activation)(x)


@dataclass(frozen=True)
class Delegates(FFN):
    def build(self, layer):
        return PositionWise().build(layer)


@dataclass(frozen=True)
class Doubles(FFN):
    def build(self, layer):
        return lambda x: 2 * x


def in_turn(*networks):
    return tuple(LayerOverride(feed_forward=network) for network in networks)


def every_way(base, changes):
    yield dataclasses.replace(base, **changes)
    yield override(base, changes)
    if base == ModelConfig():
        yield ModelConfig(**changes)


@pytest.mark.parametrize(
    ("base", "changes", "expected"),
    [
        ({}, {"pre_norm": True, "norm": "rms"}, {"wiring": PreNorm(), "normaliser": RMSNorm()}),
        ({}, {"activation": "silu", "gated": True}, {"feed_forward": SWIGLU}),
        ({}, {"wiring": None, "pre_norm": True}, {"wiring": PreNorm()}),
        ({}, {"wiring": Sandwich(), "pre_norm": False}, {"wiring": Sandwich()}),
        ({}, {"normaliser": DynamicTanh(), "norm": "layer"}, {"normaliser": DynamicTanh()}),
        ({}, {"feed_forward": GELU, "gated": True}, {"feed_forward": PositionWise("gelu", True)}),
        ({"pre_norm": True}, {"pre_norm": False}, {}),
        ({"pre_norm": True}, {"wiring": None}, {}),
        ({"pre_norm": True}, {"wiring": Sandwich()}, {"wiring": Sandwich()}),
        ({"wiring": Sandwich()}, {"pre_norm": True}, {"wiring": PreNorm()}),
        ({"feed_forward": SWIGLU}, {"feed_forward": GELU}, {"feed_forward": GELU}),
        ({"feed_forward": SWIGLU}, {"feed_forward": PositionWise()}, {}),
        (
            {"pattern": in_turn(Experts(expert=SWIGLU), SquaredReLU(), None)},
            {"activation": "gelu", "gated": False},
            {"feed_forward": GELU, "pattern": in_turn(Experts(expert=GELU), SquaredReLU(), None)},
        ),
        (
            {},
            {"feed_forward": Reads(), "gated": True},
            {"feed_forward": Activated(Reads(), gated=True)},
        ),
        ({"feed_forward": Reads(), "gated": True}, {"gated": False}, {"feed_forward": Reads()}),
        # A network that sets neither keeps those of the base that it reads.
        (
            {"feed_forward": GELU},
            {"feed_forward": Experts()},
            {"feed_forward": Experts(expert=GELU)},
        ),
        (
            {"feed_forward": GELU},
            {"feed_forward": Experts(), "gated": True},
            {"feed_forward": Experts(expert=PositionWise("gelu", True))},
        ),
        ({"feed_forward": SWIGLU}, {"feed_forward": Doubles()}, {"feed_forward": Doubles()}),
        (
            {"feed_forward": SWIGLU},
            {"pattern": in_turn(Reads(), Delegates())},
            {
                "feed_forward": SWIGLU,
                "pattern": in_turn(
                    Activated(Reads(), "silu"), Activated(Delegates(), "silu", True)
                ),
            },
        ),
    ],
)
def test_shorthand_gives_the_config_that_its_parts_give(base, changes, expected):
    for config in every_way(ModelConfig(**base), changes):
        assert config == ModelConfig(**expected) == dataclasses.replace(config)
        assert to_json(config) == to_json(ModelConfig(**expected))
        assert (
            from_json(ModelConfig, to_json(config), variants=[Reads, Delegates, Doubles]) == config
        )
        for name in changes.keys() & {"pre_norm", "norm", "activation", "gated"}:
            assert getattr(config, name) == changes[name]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"pre_norm": True, "wiring": PostNorm()}, "pre_norm is True, but wiring"),
        ({"pre_norm": False, "wiring": PreNorm()}, "pre_norm is False, but wiring"),
        ({"norm": "rms", "normaliser": DynamicTanh()}, "norm is rms, but normaliser"),
        ({"activation": "silu", "feed_forward": GELU}, "activation is silu, but a network"),
        ({"gated": False, "pattern": in_turn(SWIGLU)}, "gated is False, but a network"),
        ({"gated": True, "pattern": in_turn(SquaredReLU())}, "gated has no effect"),
        ({"norm": "batch"}, "batch"),
    ],
)
def test_neither_a_shorthand_nor_its_slot_is_dropped(changes, message):
    with pytest.raises(ValueError, match=message):
        ModelConfig(**changes)
    with pytest.raises(UserError, match=message):
        override(ModelConfig(), changes)


def test_none_as_typed_is_the_papers_part():
    settings = ["model.wiring=Sandwich", "model.activation=gelu", "optimizer.method=Muon"]
    config = override(RunConfig(), parse_settings(settings))
    assert config.model == ModelConfig(wiring=Sandwich(), feed_forward=GELU)
    empty = parse_settings(
        ["model.wiring=none", "model.feed_forward=None", "optimizer.method=none"]
    )
    assert override(config, empty) == RunConfig()
    with pytest.raises(UserError, match="NoPositions"):  # which is what that would seem to mean
        override(config, parse_settings(["model.positions=none"]))


def test_a_users_network_computes_with_the_activation_that_it_is_given():
    x = np.float32([[[-1, 0, 1, 2]]])
    config = BlockConfig(d_model=4, feed_forward=Reads(), activation="silu")
    assert_close(Block(config=config).bind({}).feed_forward(x), x / (1 + np.exp(-x)))
    handed_on = dataclasses.replace(config, feed_forward=Delegates())
    assert Block(config=handed_on).bind({}).feed_forward.activation == "silu"


def test_stored_flags_become_the_parts_that_the_shorthand_gives():
    def declared(**changes):
        pattern = in_turn(Experts(expert=Reads()), SquaredReLU(), None)
        return to_json(RunConfig(model=ModelConfig(pattern=pattern, **changes)))

    flags = {"pre_norm": True, "norm": "rms", "activation": "silu", "gated": True}
    empty = dict.fromkeys(["mixer", "feed_forward", "normaliser", "wiring", "output"])
    stored = declared()
    stored["model"] |= flags | empty
    assert (base := migrated(stored)) == declared(**flags)
    changes = {"model.pre_norm": False, "model.activation": "gelu"}
    assert with_stored_changes(base, changes) == declared(norm="rms", activation="gelu", gated=True)
