"""An edited idea never reuses old results, and a renamed one keeps them."""

import copy
import copyreg
import shutil
import subprocess
import sys
import types

import cloudpickle
import jax
import pytest

from attn_research import SCALES, UserError, load_run, override, train
from attn_research.core.scripts import load_file
from attn_research.core.specs import to_json
from attn_research.core.specs.reach import reach_of
from attn_research.core.specs.source import current_reach, one_version
from attn_research.runs import edits, identity
from attn_research.sweeps.portability import pickled
from attn_research.testing import probe
from attn_research.training import program
from tests.support import ROOT, SMALL_LANGUAGE_MODEL, environment, record_of

MINE = '''
import argparse, functools, threading, types
from dataclasses import dataclass
from pathlib import Path
import flax.linen as nn, jax, jax.numpy as jnp, numpy as np
import own_package.ops
from attn_research.layers import Positions

SPACE, FLAGS = types.SimpleNamespace(gain=1.25), argparse.Namespace(gain=1.5, out="here")
STEPS, FILE, KEY = range(3), Path(__file__).parent / "gain.txt", jax.random.key(7)
INIT, RANDOM, LOCK = nn.initializers.normal(0.02), np.random.default_rng(11), threading.Lock()
first, second = jnp.sin, jnp.cos
up, down = (lambda x: x + 4), (lambda x: x - 5)
CALLS = []

class Holder:
    def __init__(self, gain):
        self.gain = gain
    @property
    def offset(self):
        return 6
    def apply(self, x):
        return x * self.gain + self.offset

HOLDER = Holder(1.75)

@jax.custom_jvp
def straight(x):
    return jnp.round(x)

@straight.defjvp
def rule(primals, tangents):
    return straight(*primals), 0.5 * tangents[0]

def doubled(function):
    @functools.wraps(function)
    def wrapper(x):
        return 2.5 * function(x)
    return wrapper

bent = doubled(jnp.tanh)
through = jax.custom_jvp(jnp.ceil)
through.defjvps(lambda tangent, *_: 0.875 * tangent)

@jax.jit
def helper(value, *, amount):
    """Scales."""
    return value * amount * SPACE.gain

@dataclass(frozen=True)
class Mine(Positions):
    def init(self, key, sizes):
        return {"shift": INIT(key, (sizes.d_model,))}

    def _noise(self):
        return jax.random.normal(KEY) + RANDOM.bit_generator.seed_seq.entropy

    def embed(self, params, x, positions):
        from own_package.late import late
        with LOCK:
            CALLS.append(1)
        total = helper(x, amount=FLAGS.gain * len(STEPS) * float(FILE.read_text()))
        total = up(first(total)) * down(second(total)) + HOLDER.apply(x) + straight(x) + bent(x)
        total += through(x)
        if x.shape[1] > 500:
            total = total / 9
        return late(own_package.ops.f(total)) + params["shift"] + self._noise()
'''
FILES = {
    "mine.py": MINE,
    "own_package/__init__.py": "",
    "own_package/ops.py": "def f(x):\n    return x * 0.125\n",
    "own_package/late.py": "def late(x):\n    return x * 0.375\n",
    "gain.txt": "0.625",
}
EDITS = [
    ("gain=1.25", "gain=1.26"),
    ("gain=1.5", "gain=1.6"),
    ("range(3)", "range(4)"),
    ("gain.txt", "other.txt"),
    ("key(7)", "key(8)"),
    ("Holder(1.75)", "Holder(1.76)"),
    ("self.gain + self", "self.gain - self"),
    ("return 6", "return 7"),
    ("0.875", "0.876"),
    ("0.125", "0.126"),
    ("0.375", "0.376"),
    ("normal(0.02)", "normal(0.03)"),
    ("default_rng(11)", "default_rng(12)"),
    ("jnp.round", "jnp.floor"),
    ("0.5 * tangents", "0.6 * tangents"),
    ("2.5 * function", "2.6 * function"),
    ("jnp.tanh", "jnp.tan"),
    ("jnp.sin, jnp.cos", "jnp.cos, jnp.sin"),
    ("up, down =", "down, up ="),
    ("x - 5", "x - 6"),
    ("total / 9", "total / 8"),
]
RENAMES = [
    ("total", "result"),
    ("helper", "scaled"),
    ("amount", "by"),
    ("Mine", "Ours"),
    ("_noise", "_offset"),
    ("Holder", "Box"),
    ("SPACE", "OPTIONS"),
    ('"""Scales."""', '"""Multiplies."""  # by two numbers\n'),
    ('out="here"', 'out="there"'),
    ("CALLS = []", "\n\nCALLS = []\nUNUSED = 1"),
]


@pytest.fixture
def written(tmp_path, monkeypatch):
    """Loads the files, with some replacements, as a new process would."""
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "own_package").mkdir()

    def forget():
        for name in [name for name in sys.modules if name.startswith("own_package")]:
            del sys.modules[name]

    def load(*replacements):
        assert all(any(old in text for text in FILES.values()) for old, _ in replacements)
        for name, text in FILES.items():
            for old, new in replacements:
                text = text.replace(old, new)
            (tmp_path / name).write_text(text)
        forget()
        return load_file(tmp_path / "mine.py")

    yield load
    forget()


@pytest.fixture
def config(corpus):
    return override(SCALES["mini"], SMALL_LANGUAGE_MODEL | {"data.source": str(corpus)})


def with_part(config, part):
    return override(config, {"model.positions": part})


def test_every_edit_is_noticed_without_a_trace_and_no_rename_is(written):
    original = reach_of(written().Mine)
    for edit in EDITS:
        assert reach_of(written(edit).Mine) != original, edit
    assert reach_of(written(*RENAMES).Ours) == original


def test_the_code_counts_as_it_was_loaded(written, tmp_path):
    original, loaded = reach_of(written().Mine), written().Mine
    (tmp_path / "mine.py").write_text(f"# a note\n{MINE}")
    assert reach_of(loaded) == original
    loaded = written().Mine
    (tmp_path / "mine.py").write_text(MINE.replace("total / 9", "total / 8"))
    assert reach_of(loaded) != reach_of(written(("total / 9", "total / 8")).Mine)


def test_the_trace_alone_sees_values_and_derivative_rules_but_no_names(written, config):
    def traced(part):
        model = with_part(config, part).model
        return probe.digests(probe.Slots(model=model))[0]

    original = traced(written().Mine())
    assert traced(written(*RENAMES).Ours()) == original
    for edit in [("0.5 * tangents", "0.6 * tangents"), ("normal(0.02)", "normal(0.03)")]:
        assert traced(written(edit).Mine()) != original, edit


@pytest.mark.slow
def test_a_run_survives_renames_and_upgrades_and_no_edit(
    written, config, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(identity, "check_config", lambda *_: None)  # tested elsewhere, and slow
    module, out = written(), tmp_path / "run"
    mine = with_part(config, module.Mine())
    first = train(mine, out=out, mesh="data=1")
    assert module.CALLS
    assert train(mine, out=out, mesh="data=1") == first  # its own list of calls is no edit

    module.SPACE.gain = 3.0  # as in a notebook, under a jitted helper
    with pytest.raises(UserError, match="code of model.positions has been edited"):
        train(mine, out=out, mesh="data=1")
    with pytest.raises(UserError, match="has changed since"):
        load_run(out, variants=[module.Mine])
    second = train(mine, out=tmp_path / "second", mesh="data=1")
    assert second.curve[0][1] != first.curve[0][1]
    # A fresh load with that value traces the program that the second run had.
    fresh = with_part(config, written(("gain=1.25", "gain=3.0")).Mine())
    assert edits.code_of(fresh)["programs"] == second.code["programs"]

    with pytest.raises(UserError, match="a file.* has changed: it computes something else"):
        train(with_part(config, written(("0.625", "0.626")).Mine()), out=out, mesh="data=1")

    renamed = with_part(config, written(*RENAMES).Ours())
    assert load_run(out, variants=[type(renamed.model.positions)]).model.config == renamed.model
    assert train(renamed, out=out, mesh="data=1").train_seconds == first.train_seconds
    assert record_of(out)["fingerprint"] == identity.row_fingerprint(renamed)
    assert "unnoticed" not in caplog.text

    monkeypatch.setattr(program, "tracer_digest", lambda: "after an upgrade")
    monkeypatch.setattr(probe, "inference_digest", lambda *_: "traced otherwise")
    with pytest.raises(UserError, match="has been edited"):
        train(
            with_part(config, written(("0.125", "0.126"), *RENAMES).Ours()), out=out, mesh="data=1"
        )
    with pytest.raises(UserError, match="weights now give a dev loss of"):  # as no hash shows
        train(with_part(config, written(("0.625", "6.25")).Mine()), out=out, mesh="data=1")
    bare = shutil.copytree(out, tmp_path / "bare", ignore=shutil.ignore_patterns("weights"))
    assert train(with_part(config, written().Mine()), out=out, mesh="data=1").status == "done"
    assert "other library versions" not in caplog.text
    train(with_part(config, written().Mine()), out=bare, mesh="data=1")
    assert "other library versions" in caplog.text
    with pytest.raises(UserError, match="computes something else"):
        train(with_part(config, written(("0.625", "0.626")).Mine()), out=out, mesh="data=1")


def test_a_derivative_rule_can_be_sent_to_a_worker():
    assert jax.custom_vjp not in copyreg.dispatch_table
    rounded = jax.custom_vjp(lambda x: jax.numpy.round(x))
    rounded.defvjp(lambda x: (jax.numpy.round(x), None), lambda _, gradient: (3 * gradient,))
    assert jax.grad(cloudpickle.loads(pickled(rounded)))(0.2) == 3


def test_a_worker_sees_the_launchers_code_or_refuses(written, tmp_path):
    kind = written((", threading.Lock()", ", None"), ("with LOCK", "if True")).Mine
    worker = "import pickle, sys; from attn_research.core.specs.source import current_reach; "
    worker += "print(current_reach(pickle.load(sys.stdin.buffer)))"
    with one_version():
        current_reach(kind)
        message = cloudpickle.dumps(kind)
    expected = str(reach_of(kind))

    def answer():
        env = environment(PYTHONPATH=f"{ROOT}:{tmp_path}", PYTHONDONTWRITEBYTECODE="1")
        return subprocess.run(
            [sys.executable, "-c", worker], input=message, capture_output=True, env=env
        )

    (tmp_path / "mine.py").unlink()
    assert (done := answer()).stdout.decode().strip() == expected, done.stderr.decode()
    (tmp_path / "own_package/late.py").write_text("def late(x):\n    return x\n")
    assert b"another own_package.late.late than the sweep began with" in answer().stderr


def test_a_stored_part_is_known_though_its_built_in_base_has_gained_a_field(tmp_path):
    (tmp_path / "own.py").write_text(
        "import dataclasses\nfrom attn_research.parts import QKNorm\n"
        "@dataclasses.dataclass(frozen=True)\nclass Own(QKNorm):\n    gain: float = 2.0\n"
    )
    kind = load_file(tmp_path / "own.py").Own
    today = to_json(override(SCALES["mini"], {"model.attention": kind()}))
    stored = copy.deepcopy(today)
    del stored["model"]["attention"][0]["across_heads"]
    assert edits.as_now_named(types.SimpleNamespace(config=stored), [kind]) == today
    del stored["model"]["attention"][0]["gain"]
    assert edits.as_now_named(types.SimpleNamespace(config=stored), [kind]) == stored
