"""Arrays through the real loop, folders, trial and commands."""

import dataclasses
import functools
import shutil
from dataclasses import dataclass

import filelock
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from attn_research import (
    SCALES,
    Choice,
    Classification,
    Forecasting,
    Regression,
    Sweep,
    UserError,
    evaluate_run,
    load_run,
    override,
    run_sweep,
    train,
    write_report,
)
from attn_research.analysis import inspect_example
from attn_research.cli.main import main
from attn_research.layers import Blockwise, MultiHeadAttention, NoPositions, Places, Plain
from attn_research.parts import FFN, DistanceBias
from attn_research.parts.catalogue import CATALOGUE
from attn_research.runs.record import Record
from attn_research.runs.scoring import score_test_set
from attn_research.runs.train import Assignment, train_together
from attn_research.sweeps.opposed import with_opposites
from attn_research.testing.check import check_config
from attn_research.training import dispatch
from attn_research.training.mesh import Layout
from attn_research.training.program import traced
from tests.arrays.support import blobs, config_of, saved
from tests.support import assert_close, logged, record_of, table

DEV = blobs(200, 1)


@pytest.fixture(scope="module")
def base(common):
    with filelock.FileLock(common / "blobs.lock"):
        if not (common / "blobs").exists():
            saved(common / "blobs", train=blobs(900, 0), dev=DEV, test=blobs(90, 2))
    return config_of(common / "blobs")


@pytest.fixture(scope="module")
def alone(common, base):
    with filelock.FileLock(common / "blobs.lock"):
        train(base, out=common / "blobs-run", mesh="data=1")
    return common / "blobs-run"


def test_the_record_has_the_scores_of_the_saved_models_predictions(alone):
    model, record = load_run(alone, mesh="data=1"), record_of(alone)
    logs = model.predict(DEV["inputs"], lengths=DEV["lengths"])
    accuracy, loss = (
        (logs.argmax(1) == DEV["labels"]).mean(),
        -logs[range(200), DEV["labels"]].mean(),
    )
    assert accuracy > 0.9
    wanted = {"dev_loss": loss, "dev_ppl": np.exp(loss), "dev_accuracy": 100 * accuracy}
    assert record["metrics"] == pytest.approx(wanted)
    assert evaluate_run(alone, mesh="data=1")["dev_loss"] == record["metrics"]["dev_loss"]
    assert record["params"] == sum(x.size for x in jax.tree.leaves(model.params))
    # Each position has the input, four projections, its keys and values, and the network.
    products = 5 * (3 * 16 + 4 * 16 * 16 + 2 * 5 * 16 + 2 * 16 * 16) + 16 * 2
    assert (record["tokens"], record["flops"]) == (60 * 30, 60 * 30 * 6 * products)
    assert record["checks"]["isolation"].startswith("other examples, padded positions")
    with pytest.raises(UserError, match="needs an array named lengths"):
        model.predict(DEV["inputs"])


@pytest.mark.parametrize(
    "mesh", ["data=2,fsdp=2,tensor=2", pytest.param("pmap", marks=pytest.mark.slow)]
)
def test_a_mesh_gives_the_run_of_one_device(alone, base, tmp_path, mesh):
    train(base, out=tmp_path, mesh=mesh)
    assert_close(logged(tmp_path, "loss", "labels"), logged(alone, "loss", "labels"), 2e-3)
    assert record_of(tmp_path)["metrics"] == pytest.approx(record_of(alone)["metrics"], rel=1e-2)


@pytest.mark.slow
def test_lanes_are_their_runs_alone(alone, base, tmp_path, monkeypatch):
    monkeypatch.setattr(dispatch, "steps_at_once", lambda *_: 5)
    runs = [Assignment(override(base, {"seed": n}), tmp_path / str(n), print) for n in (0, 1)]
    train_together(runs, base.task.prepare(base), Layout.of("data=1"), 2)
    assert record_of(tmp_path / "0")["environments"][-1]["lanes"] == 2
    assert_close(logged(tmp_path / "0", "loss"), logged(alone, "loss"), 2e-3)
    assert logged(tmp_path / "1", "loss") != logged(alone, "loss")


def test_a_sweep_is_judged_beside_its_baselines_and_on_the_test_set(base, tmp_path):
    sweep = Sweep(base=base, rows={"slow": {"optimizer.peak_rate": 1e-5}}, seeds=2)
    report = run_sweep(sweep, out=tmp_path, workers=0, mesh="data=1")
    found = {x["metric"]: float(x["difference"]) for x in table(tmp_path / "differences.csv")}
    assert found["ppl"] > 20 and found["accuracy"] < -20
    text = " ".join(str(report).split())
    assert "the classes' frequencies (perplexity 2" in text and "a linear model (" in text
    assert "token" not in text and " text" not in text
    write_report(tmp_path, split="test")
    record, model = (
        record_of(tmp_path / "runs/base/seed-0"),
        load_run(tmp_path / "runs/base/seed-0"),
    )
    test = blobs(90, 2)
    right = model.predict(test["inputs"], lengths=test["lengths"]).argmax(1) == test["labels"]
    assert record["metrics"]["test_accuracy"] == pytest.approx(100 * right.mean())


def test_a_test_score_does_not_outlive_its_test_set(alone, base, tmp_path):
    data, run = (
        shutil.copytree(base.data.source, tmp_path / "data"),
        shutil.copytree(alone, tmp_path / "run"),
    )
    score_test_set(run, [])
    before = record_of(run)["metrics"]["test_accuracy"]
    saved(data, test=(test := blobs(90, 2)) | {"labels": 1 - test["labels"]})
    assert "test_accuracy" not in train(override(base, {"data.source": str(data)}), out=run).metrics
    assert evaluate_run(run, split="test")["test_accuracy"] == pytest.approx(100 - before)


def test_repeating_a_run_runs_no_file_that_only_its_record_names(alone, tmp_path, capsys):
    record = Record.read(alone)
    record.config["data"]["source"] = str(tmp_path / "theirs.py")
    record.write(tmp_path)
    assert main(["train", "--repeat", str(tmp_path), "--out", str(tmp_path / "again")]) == 2
    assert "name it with --data" in capsys.readouterr().err


def test_inspection_shows_an_example_without_its_padding(alone, tmp_path, capsys):
    seen = inspect_example(load_run(alone), DEV["inputs"][0], lengths=3)
    assert seen.weights["encoder"].shape == (1, 2, 3, 3)
    np.testing.assert_allclose(seen.weights["encoder"].sum(-1), 1, rtol=1e-5)
    assert main(["inspect", str(alone), "--example", "3", "--out", str(tmp_path / "a.html")]) == 0
    for command in (["generate", "--prompt", "a"], ["export", "--out", str(tmp_path / "b")]):
        assert main([command[0], str(alone), *command[1:]]) == 2
        assert "trained on arrays" in capsys.readouterr().err


@pytest.mark.slow
def test_the_scale_images_takes_a_users_own_and_maps_the_class_token(tmp_path):
    def draw(count):
        """The class is the corner that is lit."""
        random = np.random.default_rng(count)
        images, labels = (
            random.integers(60, size=(count, 10, 9, 3), dtype=np.uint8),
            np.arange(count) % 2,
        )
        images[labels == 0, :3, :3] += 150
        images[labels == 1, -3:, -3:] += 150
        return {"inputs": images, "labels": labels}

    data, run = saved(tmp_path / "data", train=draw(200), dev=draw(40)), str(tmp_path / "run")
    short = ["--set", "train.steps=60", "optimizer.warmup_steps=5", "--mesh", "data=1"]
    assert main(["train", "--scale", "images", "--data", str(data), "--out", run, *short]) == 0
    assert record_of(tmp_path / "run")["metrics"]["dev_accuracy"] == 100
    assert main(["inspect", run, "--out", str(tmp_path / "map.svg")]) == 0
    drawn = (tmp_path / "map.svg").read_text()
    assert "class token" in drawn and tmp_path.name not in drawn


@pytest.mark.slow
def test_a_forecast_continues_a_wave_in_its_own_units(tmp_path):
    wave = 500 + 40 * np.sin(np.arange(600) * 2 * np.pi / 11.3)
    np.savetxt(tmp_path / "wave.csv", wave)
    task = Forecasting(context=16, horizon=4, patches=4)
    config = config_of(tmp_path / "wave.csv", task, model__decoder_only=True, train__steps=150)
    record = train(config, out=tmp_path / "run", mesh="data=1")
    assert record.metrics["dev_mse"] < 0.02 * record.data["baselines"]["the last value"]["dev_mse"]
    assert "later positions" in record.checks["isolation"]
    np.testing.assert_allclose(
        load_run(tmp_path / "run").predict(wave[None, -20:-4])[0], wave[-4:], atol=8
    )


def test_a_bandit_is_told_one_reward_which_it_draws_by_its_temperature(tmp_path):
    rewards = {
        "inputs": np.random.default_rng(0).normal(size=(4000, 3)),
        "labels": np.ones((4000, 3)),
    }
    task = Choice(readout="each", temperature=0.5)
    batch = task.batch(rewards, task.describe({"train": rewards}))
    outputs = jnp.tile(jnp.array([0.2, 1.0, -0.3])[:, None], (4000, 1, 1))
    told = jax.grad(task.loss)(outputs, batch, jax.random.key(0), None, {})[..., 0] != 0
    assert (told.sum(1) == 1).all()
    np.testing.assert_allclose(told.mean(0), jax.nn.softmax(outputs[0, :, 0] / 0.5), atol=0.02)


def test_the_datas_own_mask_and_distances_are_numpys_in_every_tile():
    random = np.random.default_rng(0)
    x, mask = random.normal(size=(2, 7, 8)).astype(np.float32), random.random((2, 7, 7)) < 0.6
    pairs = {
        "mask": mask | np.eye(7, dtype=bool),
        "distances": 5 * random.random((2, 7, 7), np.float32),
    }
    places = Places.of(x).replace(pairs=pairs, columns=np.tile(np.arange(7), (2, 1)))
    sizes = {"d_model": 8, "heads": 2, "d_k": 4, "d_v": 4, "biases": False}
    plain = MultiHeadAttention(
        **sizes, changes=(DistanceBias(farthest=4, knots=5),), kernel=Plain()
    )
    variables = jax.jit(plain.init)(jax.random.key(0), x, places)
    own = jax.device_get(variables["params"])
    q, k, v = ((x @ own[name]["kernel"]).reshape(2, 7, 2, 4) for name in ("query", "key", "value"))
    heights = own["change_0"]["heights"].reshape(5, 2).T
    bias = np.stack([np.interp(pairs["distances"], range(5), each) for each in heights], axis=1)
    weights = np.exp(np.einsum("bqhd,bkhd->bhqk", q, k) / 2 + bias) * pairs["mask"][:, None]
    heads = np.einsum("bhqk,bkhd->bqhd", weights / weights.sum(-1, keepdims=True), v)
    gradients = []
    for layer in plain, plain.clone(kernel=Blockwise(3)):

        def total(variables, layer=layer):
            return jnp.square(y := layer.apply(variables, x, places)).sum(), y

        gradient, y = jax.jit(jax.grad(total, has_aux=True))(variables)
        np.testing.assert_allclose(y, heads.reshape(2, 7, 8) @ own["out"]["kernel"], atol=1e-5)
        gradients.append(gradient)
    assert_close(*gradients, 1e-4)


@dataclass(frozen=True)
class Spreading(FFN):
    axis: int
    masked: bool = True

    def build(self, layer):
        def spread(x, places):
            real = (places.segments[..., None] != 0) | (not self.masked)
            return x + (x * real).mean(self.axis, keepdims=True)

        return spread


@pytest.mark.parametrize(
    ("part", "changes", "message"),
    [
        (Spreading(0), {}, "leak from other examples"),
        (Spreading(1, masked=False), {}, "leak from padded positions"),
        (Spreading(1), {"model.decoder_only": True}, "leak from later positions"),
    ],
)
def test_a_part_that_reads_what_it_must_not_is_refused(base, part, changes, message):
    with pytest.raises(UserError, match=message):
        check_config(override(base, {"model.feed_forward": part, **changes}))


def test_a_part_that_looks_both_ways_is_sound_in_an_encoder(base):
    assert "padded" in check_config(override(base, {"model.feed_forward": Spreading(1)}))


@pytest.mark.slow
def test_a_built_in_change_that_passes_the_datas_mask_gets_no_score(tmp_path):
    def draw(count):
        return blobs(count, count) | {"mask": np.ones((count, 5, 5), bool)}

    config = config_of(saved(tmp_path / "data", train=draw(50), dev=draw(20)), Regression())
    with pytest.raises(UserError, match="leak from positions that the data's mask hides"):
        train(override(config, CATALOGUE["kv-conv"]), out=tmp_path / "run", mesh="data=1")
    assert record_of(tmp_path / "run")["status"] == "failed"


@pytest.mark.slow
def test_every_change_alters_what_is_computed_or_is_refused_by_name(base):
    base = override(base, {"model.layers": 2, "model.heads": 8})
    store, refused = base.task.prepare(base), set()

    @functools.cache
    def forward(model):
        network, batch = base.task.network(model, store.description), base.task.sample(store)
        return traced(
            lambda: network.init_with_output(jax.random.key(0), batch.inputs, batch.places)
        )[0]

    def program(config):
        return forward(config.model), config.model.initialisation, config.optimizer, config.train

    for name, changes in CATALOGUE.items():
        try:
            rows = [
                override(base, x.changes)
                for x in with_opposites(name, changes, [name], base).values()
            ]
        except UserError as error:
            assert "has no meaning" in str(error)
            refused.add(name)
        else:
            assert program(rows[0]) != program([*rows, base][1]), name
    assert refused == {"untied", "multi-token-prediction"}


def test_every_scale_on_arrays_is_named_and_holds_no_path():
    tasks = {name: x.task for name, x in SCALES.items() if x.data.source == f"scale:{name}"}
    assert {*tasks} == {
        "audio",
        "beams",
        "images",
        "policy",
        "probes",
        "proteins",
        "sensors",
        "series",
    }
    assert dataclasses.replace(tasks["probes"], probe=False) == Classification(readout="each")
    assert SCALES["sensors"].model.positions == NoPositions()
