"""What many tests share."""

import csv
import dataclasses
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest

from attn_research import ModelConfig, OptimizerConfig, TrainConfig
from attn_research.layers.params import abstract_params
from attn_research.layers.transformer import Transformer
from attn_research.text.data import synthetic
from attn_research.text.data.store import Sequences
from attn_research.text.objective import NextToken
from attn_research.text.tasks.pairs import assemble
from attn_research.training.step import Recipe
from tests.compiling import QUICK

ROOT = Path(__file__).parent.parent
# The manual, without the pages of the API, which are made from the docstrings.
_API = {f"reference/{x}" for x in ("index", "main", "layers", "parts", "analysis", "testing")}
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
PAGES = [x for x in PAGES if f"{x.parent.name}/{x.stem}" not in _API]
ATTN = [sys.executable, "-m", "attn_research"]
VOCAB = 23
MODEL = ModelConfig(layers=2, d_model=12, d_ff=20, heads=3, d_k=4, d_v=4, dropout=0.0)
# Twelve steps cross the edge of an epoch of the `corpus` fixture.
TINY = {
    "model.layers": 1,
    "model.d_model": 16,
    "model.d_ff": 16,
    "model.heads": 2,
    "data.vocab_size": 400,
    "optimizer.warmup_steps": 100,
    "train.steps": 12,
    "train.batch_tokens": 150,
    "train.checkpoint_every": 4,
    "train.log_every": 3,
    "train.evaluate_every": 6,
    "decode.extra_length": 4,
}
# Long enough to be stopped midway. The step count is part of a program, so tests share this one.
LONG = TINY | {
    "train.steps": 200,
    "train.checkpoint_every": 40,
    "train.log_every": 1,
    "train.evaluate_every": 200,
}
SMALL_LANGUAGE_MODEL = {
    "model.layers": 1,
    "model.d_model": 16,
    "model.d_ff": 32,
    "model.d_k": 8,
    "model.d_v": 8,
    "task.context": 16,
    "data.pair": "en-de",
    "data.vocab_size": 400,
    "optimizer.warmup_steps": 3,
    "optimizer.peak_rate": 0.05,
    "train.steps": 12,
    "train.batch_tokens": 128,
}
_grammar = synthetic._Grammar()
PAIRS = list(dict.fromkeys(_grammar.sentence() for _ in range(600)))


def flags(settings):
    return ["--set", *(f"{key}={value}" for key, value in settings.items())]


def write_pairs(folder, **splits):
    folder.mkdir(parents=True, exist_ok=True)
    for split, pairs in splits.items():
        for language, lines in zip(("en", "de"), zip(*pairs, strict=True), strict=True):
            (folder / f"{split}.{language}").write_bytes("".join(f"{x}\n" for x in lines).encode())
    return folder


def real_data(name):
    folder = os.environ.get("ATTN_CORPORA")
    if not folder or not Path(folder, name).exists():
        pytest.skip(f"set ATTN_CORPORA to a folder that holds {name}")
    return Path(folder, name).resolve()


def environment(**extra):
    """A user's, with one device. `XLA_FLAGS=""` gives the usual compiler settings too."""
    kept = {k: v for k, v in os.environ.items() if k != "PYTEST_CURRENT_TEST"}
    return kept | {"PYTHONPATH": str(ROOT), "XLA_FLAGS": QUICK} | extra


def attn(*arguments, input=None, status=0, env=None, ulimit=None, **options):
    limited = ["bash", "-c", f'ulimit {ulimit} && exec "$@"', "-"] if ulimit else []
    done = subprocess.run(
        [*limited, *ATTN, *map(str, arguments)],
        input=input,
        capture_output=True,
        encoding="utf-8",
        env=environment(**(env or {})),
        timeout=900,
        **options,
    )
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def start(*arguments, env=None, **options):
    command = [*ATTN, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    return subprocess.Popen(command, env=environment(**(env or {})), **pipes, **options)


def wait_until(condition, *processes, seconds=300):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        for process in processes:
            assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def table(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


def cells(path):
    def value(text):
        try:
            return float(text)
        except ValueError:
            return text

    return [value(cell) for row in csv.reader(path.read_text("utf-8").splitlines()) for cell in row]


def record_of(folder):
    return json.loads((folder / "record.json").read_text())


def logged(folder, *keys):
    lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [[line.get(key) for key in keys] for line in lines]


def weights_of(folder):
    from attn_research import load_run

    return jax.device_get(load_run(folder, mesh="data=1").params)


def randomised(tree, seed=0, scale=0.3):
    random = np.random.default_rng(seed)
    return jax.tree.map(lambda x: random.normal(0, scale, x.shape).astype(np.float32), tree)


def random_model(vocab=VOCAB, **changes):
    model = Transformer(config=dataclasses.replace(MODEL, **changes), vocab_size=vocab)
    params = jax.tree.map_with_path(
        lambda path, x: x + (path[-1].key in ("scale", "alpha")), randomised(abstract_params(model))
    )
    return model, params


def recipe_of(model, train=None, optimizer=None, tuned_for_cpu=False):
    train = train or TrainConfig()
    return Recipe(NextToken(model, train, tuned_for_cpu), train, optimizer or OptimizerConfig())


def random_sides(source_lengths, target_lengths, seed=0):
    random = np.random.default_rng(seed)
    return [
        Sequences.of([random.integers(4, VOCAB, n - 1).tolist() for n in lengths], eos=3)
        for lengths in (source_lengths, target_lengths)
    ]


def batch_of(sides, rows, lengths, joined=False):
    return assemble(*sides, np.array(rows), lengths, joined)


def assert_close(actual, expected, tolerance=1e-5):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    pairs = zip(jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True)
    for (path, found), wanted in pairs:
        assert np.isfinite(found).all(), path
        np.testing.assert_allclose(found, wanted, tolerance, tolerance, err_msg=str(path))
