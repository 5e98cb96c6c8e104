"""Each change of the catalogue does what its name says, on the paper's block and on today's."""

import dataclasses
import json
import re

import jax
import numpy as np
import pytest
from flax import traverse_util

from attn_research import SCALES, UserError, load_sweep, override, parts
from attn_research.cli.main import main
from attn_research.layers import ALiBi, NoPositions, RelativeBuckets, Rotary, Window
from attn_research.layers.params import init_params
from attn_research.layers.transformer import Transformer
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
DELTA_NET = parts.LayerOverride(mixer=parts.GatedDeltaNet())


def switch(network):
    return parts.Experts(expert=network, balance=0.005, group=1024)


def canon(wiring, network):
    return {
        "wiring": parts.ConvolvedInputs(wiring),
        "attention": (parts.ConvolvedHeads(with_queries=True),),
        "feed_forward": parts.ConvolvedHidden(network),
    }


# All that differs from the base afterwards. A field without a section is the model's.
MEANS = {
    "pre-norm": {"wiring": parts.PreNorm()},
    "rms-norm": {"normaliser": parts.RMSNorm()},
    "dynamic-tanh": {
        "wiring": parts.PreNorm(),
        "normaliser": parts.DynamicTanh(1.0, 1.0),
        "learn_embedding_scale": True,
    },
    "sandwich-norm": {"wiring": parts.Sandwich()},
    "sublayer-norm": {
        "wiring": parts.SublayerNorm(),
        "attention": (parts.QKNorm(across_heads=True),),
    },
    "parallel-block": {"wiring": parts.Parallel()},
    "rezero": {"wiring": parts.ReZero(), "normaliser": parts.LayerNorm(), "tie_output": False},
    "deepnorm": {
        "wiring": parts.DeepNorm(),
        "initialisation": parts.DeepNormInit(),
        "tie_output": False,
    },
    "depth-scaled-init": {"initialisation": parts.DepthScaled()},
    "gelu": {"feed_forward": PositionWise("gelu", gated=False)},
    "swiglu": {"feed_forward": SWIGLU},
    "geglu": {"feed_forward": PositionWise("gelu_tanh", gated=True)},
    "squared-relu": {"feed_forward": parts.SquaredReLU()},
    "moe": {"feed_forward": switch(PositionWise())},
    "rotary": {"positions": Rotary()},
    "alibi": {"positions": ALiBi()},
    "t5-bias": {"positions": RelativeBuckets()},
    "no-positions": {"positions": NoPositions()},
    "qk-norm": {"attention": (parts.QKNorm(),)},
    "gqa": {"kv_heads": 1},
    "latent-attention": {"mixer": parts.LatentAttention(on_top=True), "positions": Rotary()},
    "mqa": {"kv_heads": 1},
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
    "soap": {"optimizer.method": parts.SOAP()},
    "lion": {"optimizer.method": parts.Lion(), "optimizer.beta1": 0.95},
    "schedule-free": {"optimizer.method": parts.ScheduleFree(), "optimizer.decay": "constant"},
    "hyper-connections": {"wiring": parts.HyperConnections()},
    "embedding-shortcut": {"stacking": parts.EmbeddingShortcut()},
    "looped": {"stacking": parts.Looped(2)},
    "canon": canon(parts.PostNorm(), PositionWise()),
    "kv-conv": {"attention": (parts.ConvolvedHeads(),)},
    "delta-net-hybrid": {"pattern": (DELTA_NET, DELTA_NET, parts.LayerOverride())},
    "multi-token-prediction": {"extra_heads": (parts.MultiTokenPrediction(),)},
    "llama": LLAMA | {"positions": Rotary(), "biases": False},
}
TODAY = {
    "canon": canon(parts.PreNorm(), SWIGLU),
    "moe": {"feed_forward": switch(SWIGLU)},
    "delta-net": {"mixer": parts.GatedDeltaNet(), "positions": NoPositions()},
}


def changed(base, fields):
    return override(base, {x if "." in x else f"model.{x}": value for x, value in fields.items()})


def compared(change, base="paper", settings=None):
    return selection_of([change], SCALE[base], settings or {}, Trial(), "").config(change)


@pytest.mark.parametrize("base", BASES)
def test_each_change_does_what_its_name_says_or_is_named_as_had(base, caplog):
    means = MEANS | (TODAY if base == "today" else {})
    expected = {x: changed(BASES[base], means[x]) for x in CATALOGUE if x not in HAD[base]}
    sweep = dataclasses.replace(load_sweep("modern"), base=BASES[base])
    distinct = {x: config for x, config in expected.items() if x != "mqa"}  # of two heads, as gqa
    assert sweep.configs(None, scale=None, settings=None) == {"base": BASES[base], **distinct}
    assert re.findall(r"the base already has (\S+),", caplog.text) == HAD[base]
    for name, config in expected.items():
        assert compared(name, base) == config
        check_config(config)  # which refuses a setting that its parts do not read
    for name in HAD[base]:
        assert compared(name, base) == BASES[base]


def test_small_first_weights_are_multiples_of_the_usual_ones():
    def drawn(part):
        config = dataclasses.replace(SCALES["proxy"].model, layers=1, initialisation=part)
        params = init_params(Transformer(config=config, vocab_size=8), jax.random.key(0))
        return traverse_util.flatten_dict(params, sep="/")

    small = drawn(parts.SmallInit(matrices=0.5, embeddings=0.25))
    for path, usual in drawn(None).items():
        factor = {"embedding": 0.25, "output": 0.25, "kernel": 0.5}.get(path.split("/")[-1], 1)
        np.testing.assert_allclose(small[path], factor * usual, rtol=1e-6)


def test_differential_attention_changes_both_stacks():
    model = override(SCALES["small"], CATALOGUE["differential"]).model
    assert (
        model.encoder_kernel == model.decoder_kernel == parts.Differential() != model.cross_kernel
    )


def test_the_catalogue_plans_on_todays_block(capsys):
    block = (
        "pre_norm=true norm=rms activation=silu gated=true positions=Rotary biases=false layers=2"
    )
    settings = [*(f"model.{x}" for x in block.split()), "optimizer.method=Muon"]
    assert main(["plan", "modern", "--json", "--set", *settings]) == 0
    params = {row["row"]: row["params"] for row in json.loads(capsys.readouterr().out)}
    assert params.keys() == {"base", *CATALOGUE} - {*HAD["today"], "mqa"}
    assert params["base"] - params["gelu"] == 2 * 64 * 256  # a gate in each layer


@pytest.mark.parametrize(
    ("change", "settings", "fields"),
    [
        ("swiglu+moe", {}, {"feed_forward": switch(SWIGLU)}),
        ("moe+swiglu", {}, {"feed_forward": switch(SWIGLU)}),
        ("gelu+model.gated=true", {}, {"feed_forward": PositionWise("gelu", gated=True)}),
        (
            "moe+model.activation=silu",
            {"model.activation": "gelu", "model.gated": True},
            {"feed_forward": switch(SWIGLU)},
        ),
        ("pre-norm+dynamic-tanh", {}, MEANS["dynamic-tanh"]),
        ("qk-norm+sinks", {}, {"attention": (parts.QKNorm(), parts.Sinks())}),
        (
            "sinks",
            {"model.attention": parts.QKNorm()},
            {"attention": (parts.QKNorm(), parts.Sinks())},
        ),
        ("gqa+model.heads=12", {}, {"heads": 12, "kv_heads": 3}),
        ("canon+swiglu", {}, canon(parts.PostNorm(), SWIGLU)),
        (
            "kv-conv",
            {"model.attention": parts.QKNorm()},
            {"attention": (parts.ConvolvedHeads(), parts.QKNorm())},
        ),
        ("delta-net-hybrid", {"model.layers": 8}, {"pattern": (*[DELTA_NET] * 3, LOCAL[1])}),
        (
            "dynamic-tanh",
            {"model.d_model": 4096},
            MEANS["dynamic-tanh"] | {"normaliser": parts.DynamicTanh(0.2, attention_alpha=0.8)},
        ),
        ("mqa", {"model.heads": 14}, {"kv_heads": 1}),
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


def test_dynamic_tanh_undoes_only_the_small_embeddings_of_its_base():
    config = override(SCALES["proxy"], CATALOGUE["dynamic-tanh"])
    assert config.model.initialisation == parts.SmallInit(matrices=0.4, embeddings=1.0)
