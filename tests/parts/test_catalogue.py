"""Each change of the catalogue does what its name says, on the paper's block and on today's."""

import dataclasses
import json
import re

import pytest

from attn_research import SCALES, UserError, load_sweep, override, parts
from attn_research.cli.main import main
from attn_research.layers import ALiBi, NoPositions, RelativeBuckets, Rotary, Window
from attn_research.parts import PositionWise
from attn_research.parts.catalogue import CATALOGUE
from attn_research.sweeps.comparison import selection_of
from attn_research.sweeps.selection import Trial
from attn_research.testing.check import check_config
from experiments.today import base as today
from tests.support import ROOT

BASES = {"paper": SCALES["mini"], "today": today}
SCALE = {"paper": "mini", "today": f"{ROOT / 'experiments/today.py'}:base"}
HAD = {
    "paper": [],
    "today": ["pre-norm", "rms-norm", "swiglu", "rotary", "no-biases", "muon", "llama"],
}
SWIGLU = PositionWise("silu", gated=True)
LOCAL = parts.LayerOverride(mask=Window(16)), parts.LayerOverride()
LLAMA = {"wiring": parts.PreNorm(), "normaliser": parts.RMSNorm(), "feed_forward": SWIGLU}
# All that differs from the base afterwards. A field without a section is the model's.
MEANS = {
    "pre-norm": {"wiring": parts.PreNorm()},
    "rms-norm": {"normaliser": parts.RMSNorm()},
    "dynamic-tanh": {"wiring": parts.PreNorm(), "normaliser": parts.DynamicTanh()},
    "sandwich-norm": {"wiring": parts.Sandwich()},
    "sublayer-norm": {"wiring": parts.SublayerNorm()},
    "parallel-block": {"wiring": parts.Parallel()},
    "rezero": {"wiring": parts.ReZero(), "normaliser": parts.LayerNorm()},
    "deepnorm": {"wiring": parts.DeepNorm(), "initialisation": parts.DeepNormInit()},
    "depth-scaled-init": {"initialisation": parts.DepthScaled()},
    "gelu": {"feed_forward": PositionWise("gelu", gated=False)},
    "swiglu": {"feed_forward": SWIGLU},
    "geglu": {"feed_forward": PositionWise("gelu_tanh", gated=True)},
    "squared-relu": {"feed_forward": parts.SquaredReLU()},
    "moe": {"feed_forward": parts.Experts(expert=PositionWise())},
    "rotary": {"positions": Rotary()},
    "alibi": {"positions": ALiBi()},
    "t5-bias": {"positions": RelativeBuckets()},
    "no-positions": {"positions": NoPositions()},
    "qk-norm": {"attention": (parts.QKNorm(),)},
    "gqa": {"kv_heads": 1},
    "latent-attention": {"mixer": parts.LatentAttention()},
    "gated-attention": {"attention": (parts.OutputGate(),)},
    "differential": {"decoder_kernel": parts.Differential()},
    "sinks": {"attention": (parts.Sinks(),)},
    "soft-caps": {"attention": (parts.SoftCap(),), "output": parts.LogitCap()},
    "local-global": {"pattern": LOCAL},
    "value-residual": {"attention": (parts.ValueResidual(),)},
    "delta-net": {"mixer": parts.GatedDeltaNet()},
    "no-biases": {"biases": False},
    "untied": {"tie_output": False},
    "z-loss": {"train.loss": parts.ZLoss()},
    "adamw": {"optimizer.method": parts.Adam(), "optimizer.weight_decay": 0.1},
    "muon": {"optimizer.method": parts.Muon()},
    "wsd": {"optimizer.decay": "constant", "optimizer.cooldown": 0.2},
    "llama": LLAMA | {"positions": Rotary(), "biases": False},
}
TODAY = {
    "moe": {"feed_forward": parts.Experts(expert=SWIGLU)},
    "delta-net": {"mixer": parts.GatedDeltaNet(), "positions": NoPositions()},
}


def changed(base, fields):
    return override(base, {x if "." in x else f"model.{x}": value for x, value in fields.items()})


def compared(change, base="paper", settings=None):
    return selection_of([change], SCALE[base], settings or {}, Trial(), "").runs[change][0]


@pytest.mark.parametrize("base", BASES)
def test_each_change_does_what_its_name_says_or_is_named_as_had(base, caplog):
    means = MEANS | (TODAY if base == "today" else {})
    expected = {x: changed(BASES[base], means[x]) for x in CATALOGUE if x not in HAD[base]}
    sweep = dataclasses.replace(load_sweep("modern"), base=BASES[base])
    assert sweep.configs(None, scale=None, settings=None) == {"base": BASES[base], **expected}
    assert re.findall(r"the base already has (\S+),", caplog.text) == HAD[base]
    for name, config in expected.items():
        assert compared(name, base) == config
        check_config(config)  # which refuses a setting that its parts do not read
    for name in HAD[base]:
        with pytest.raises(UserError, match=f"^the base already has {name}$"):
            compared(name, base)


def test_the_catalogue_plans_on_todays_block(capsys):
    block = (
        "pre_norm=true norm=rms activation=silu gated=true positions=Rotary biases=false layers=2"
    )
    settings = [*(f"model.{x}" for x in block.split()), "optimizer.method=Muon"]
    assert main(["plan", "modern", "--json", "--set", *settings]) == 0
    params = {row["row"]: row["params"] for row in json.loads(capsys.readouterr().out)}
    assert params.keys() == {"base", *CATALOGUE} - {*HAD["today"]}
    assert params["base"] - params["gelu"] == 2 * 64 * 256  # a gate in each layer


@pytest.mark.parametrize(
    ("change", "settings", "fields"),
    [
        ("swiglu+moe", {}, {"feed_forward": parts.Experts(expert=SWIGLU)}),
        ("moe+swiglu", {}, {"feed_forward": parts.Experts(expert=SWIGLU)}),
        ("gelu+model.gated=true", {}, {"feed_forward": PositionWise("gelu", gated=True)}),
        (
            "moe+model.activation=silu",
            {"model.activation": "gelu", "model.gated": True},
            {"feed_forward": parts.Experts(expert=SWIGLU)},
        ),
        ("pre-norm+dynamic-tanh", {}, MEANS["dynamic-tanh"]),
        ("qk-norm+sinks", {}, {"attention": (parts.QKNorm(), parts.Sinks())}),
        (
            "sinks",
            {"model.attention": parts.QKNorm()},
            {"attention": (parts.QKNorm(), parts.Sinks())},
        ),
        ("gqa+model.heads=12", {}, {"heads": 12, "kv_heads": 3}),
        ("gqa", {"model.heads": 14}, {"kv_heads": 2}),
        ("rotary+untied", {"model.positions": Rotary()}, {"tie_output": False}),
    ],
)
def test_changes_join(change, settings, fields):
    assert compared(change, "paper", settings) == changed(
        override(BASES["paper"], settings), fields
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("gelu+swiglu", "sets model.feed_forward twice"),
        ("swiglu+model.activation=gelu", "activation is gelu, but"),
        ("pre-norm+model.pre_norm=false", "pre_norm is False, but"),
        ("rezero+rms-norm", "sets model.normaliser twice"),
        ("delta-net+alibi", "sets model.positions twice"),
        ("qk-norm+latent-attention", "sets model.attention twice"),
        ("muon+adamw", "sets optimizer.method twice"),
    ],
)
@pytest.mark.parametrize("base", BASES)
def test_changes_that_conflict_are_refused(change, message, base):
    with pytest.raises(UserError, match=message):
        compared(change, base)
