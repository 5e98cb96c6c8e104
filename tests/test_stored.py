"""What earlier releases stored opens, reports and resumes, through the public interface alone.

| In `tests/stored/` | Stored by |
|---|---|
| `format-1`, `own-part`, `flags/first-sweep` | the first release |
| `arrays` | the third |
| `format-2`, the rest of `flags` | the second, which also wrote the tables of `first-sweep` |

In `flags`, the fields `pre_norm`, `norm`, `activation` and `gated` chose among the paper's parts.
"""

import importlib.util
import json
import shutil
import sys

import pytest

from attn_research import (
    SCALES,
    UserError,
    compare,
    evaluate_run,
    load_run,
    override,
    run_sweep,
    train,
    write_report,
)
from attn_research.cli.main import main
from tests.support import ROOT, SMALL_LANGUAGE_MODEL, record_of, table

STORED = ROOT / "tests/stored"
FIRST_RUN = {
    "model.layers": 1,
    "model.d_model": 4,
    "model.d_ff": 4,
    "model.heads": 2,
    "model.d_k": 2,
    "model.d_v": 2,
    "data.source": "format-1/text",
    "data.vocab_size": 320,
    "optimizer.warmup_steps": 100,
    "train.steps": 6,
    "train.batch_tokens": 150,
    "train.log_every": 3,
    "decode.extra_length": 4,
}
# A run's unfinished folder, and the folder in which the same release finished it.
RUNS = {
    "first": ("format-1/unfinished", "format-1/sweep/runs/base/seed-0"),
    "first, own part": ("own-part/unfinished", "own-part/finished"),
    "muon": ("flags/muon/unfinished", "flags/muon/finished"),
    "own part": ("flags/own/unfinished", "flags/own/finished"),
}
SHEETS = ("results.csv", "differences.csv", "tuning.csv", "sizes.csv")
OWN = {"first, own part": ("own-part/variant.py", "Sharp"), "own part": ("flags/mine.py", "Loud")}


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """A copy to work in, as the paths in the records are relative to it."""
    folder = shutil.copytree(STORED, tmp_path / "stored")
    monkeypatch.chdir(folder)
    # Rendering the plots would take most of a report's time.
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, to, **__: to.write(b"<svg/>"))
    return folder


@pytest.fixture
def load(stored, monkeypatch):
    def load(file):
        spec = importlib.util.spec_from_file_location((stored / file).stem, stored / file)
        monkeypatch.setitem(sys.modules, spec.name, module := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(module)
        return module

    return load


def declared(run, load):
    """A run's config as its user wrote it, and their classes."""
    own = [getattr(load(OWN[run][0]), OWN[run][1])] if run in OWN else []
    if run.startswith("first"):
        kernel = {"model.cross_kernel": own[0]()} if own else {}
        return override(SCALES["demo"], FIRST_RUN | kernel), own
    if run == "muon":
        return load("flags/declared.py").muon, own
    changes = {"model.feed_forward": own[0](), "model.activation": "gelu"}
    return override(load("flags/declared.py").small, changes), own


def launch(name, load):
    """Gives a folder the command that made it."""
    options = {"out": name, "workers": 0}
    if name == "format-2":
        settings = SMALL_LANGUAGE_MODEL | {"data.source": "format-1/text"}
        return compare(
            "swiglu", scale="mini", settings=settings, max_seeds=2, sizes=[0.25], **options
        )
    if name.startswith("flags/trial"):
        settings = load("flags/declared.py").SMALL
        changes = "flags/mine.py:Loud", "swiglu"
        return compare(*changes, scale="mini", settings=settings, max_seeds=3, **options)
    file = "flags/first.py" if name == "flags/first-sweep" else "flags/declared.py"
    return run_sweep(load(file).sweep, **options)


def contents(folder):
    return {x.relative_to(folder): x.read_bytes() for x in folder.rglob("*") if x.is_file()}


JUDGED = """low high verdict confidence detectable within_margin borrowed_noise rate_sensitivity
compute_saved compute_saved_low compute_saved_high extrapolated""".split()  # noqa: SIM905


def figures(path):
    """Each cell by its line and column, less the config's columns and those of today's method."""

    def value(text):
        try:
            return float(text)
        except ValueError:
            return text

    found = {}
    for number, line in enumerate(table(path)):
        # A seed that has collapsed is now left out of its row's figures.
        is_unstable = "unstable" in line.get("verdict", "") + line.get("caveat", "")
        judged = (*JUDGED, *("seeds", "difference", "loss") * is_unstable)
        kept = (x for x in line if "." not in x and x not in judged)
        found |= {(number, name): value(line[name]) for name in kept}
    return found


def assert_same_tables(folder, released, tolerance=1e-6, but=()):
    sheets = [name for name in SHEETS if (released / name).exists()]
    assert "results.csv" in sheets
    for name in sheets:
        found, expected = figures(folder / name), figures(released / name)
        expected = {
            cell: x if isinstance(x, str) else pytest.approx(x, tolerance)
            for cell, x in expected.items()
            if cell[1] not in but
            and (cell in found or cell[1] not in ("seeds", "difference", "loss"))
        }
        assert len(table(folder / name)) == len(table(released / name)), name
        assert {x: found.get(x) for x in expected} == expected, name


@pytest.mark.parametrize(
    "name",
    [
        "format-1/sweep",
        "format-2",
        "flags/first-sweep",
        "flags/sweep",
        "flags/trial/finished",
        "flags/trial/condensed",
    ],
)
def test_a_sweep_gives_its_tables_and_is_left_as_it_was(name, stored):
    assert main(["report", name, "--out", "report"]) == 0
    assert_same_tables(stored / "report", STORED / name)
    assert contents(stored / name) == contents(STORED / name)


@pytest.mark.parametrize(
    "name",
    [
        "format-2",
        "flags/first-sweep",
        "flags/sweep",
        "flags/trial/finished",
        "flags/trial/condensed",
    ],
)
def test_a_finished_sweep_trains_nothing_anew(name, stored, load):
    launch(name, load)
    assert not list((stored / name).rglob("metrics.jsonl"))
    assert_same_tables(stored / name, STORED / name)


@pytest.mark.slow
def test_a_killed_trial_trains_what_it_lacks_and_ends_as_it_would_have(stored, load):
    folder, finished = stored / "flags/trial/unfinished", STORED / "flags/trial/finished"

    def runs(place, status):
        found = (x.parent for x in place.rglob("record.json"))
        return {x.relative_to(place) for x in found if record_of(x)["status"] == status}

    lacking = runs(finished, "done") - runs(folder, "done")
    assert runs(folder, "running") < lacking
    write_report(folder, out="so-far")
    launch("flags/trial/unfinished", load)
    assert {x.parent.relative_to(folder) for x in folder.rglob("metrics.jsonl")} == lacking
    assert_same_tables(folder, finished, 1e-2, but=["train_seconds"])


def runs_with_slow(*slow):
    return [pytest.param(run, marks=[pytest.mark.slow] * (run in slow)) for run in RUNS]


@pytest.mark.parametrize("run", runs_with_slow("first, own part"))
def test_a_finished_run_gives_its_scores_and_is_left_as_it_was(run, stored, load):
    (config, own), folder = declared(run, load), stored / RUNS[run][1]
    record = record_of(folder)
    found = evaluate_run(folder, variants=own, mesh="data=1")
    assert {x: found[x] for x in record["metrics"]} == pytest.approx(record["metrics"], 1e-4)
    assert contents(folder) == contents(STORED / RUNS[run][1])
    again = train(config, out=folder, mesh="data=1")
    assert (again.metrics, again.train_seconds) == (record["metrics"], record["train_seconds"])


@pytest.mark.slow
def test_a_finished_run_gives_its_translations(stored, load):
    folder, own = stored / "own-part/finished", declared("first, own part", load)[1]
    sources = [source for source, _ in json.loads((folder / "dev.json").read_text())["examples"]]
    found = load_run(folder, variants=own, mesh="data=1").translate(sources)
    assert found == (folder / "dev.output.txt").read_text("utf-8").splitlines()


@pytest.mark.parametrize("run", runs_with_slow("first, own part", "own part"))
def test_a_checkpoint_resumes_to_the_loss_of_its_release(run, stored, load):
    unfinished, finished = RUNS[run]
    record = train(declared(run, load)[0], out=unfinished, mesh="data=1")
    expected = record_of(stored / finished)["metrics"]["dev_loss"]
    assert record.metrics["dev_loss"] == pytest.approx(expected, rel=1e-4)
    # A line holds the speed of its steps, so it would differ if they had been trained again.
    before, after = ((x / unfinished / "metrics.jsonl").read_text() for x in (STORED, stored))
    assert after.splitlines()[0] == before.splitlines()[0]


def test_a_record_alone_says_what_to_train(stored):
    """Its config is read, and recognised as that of the run which it came from."""
    for folder, code in [
        ("format-1/sweep/runs/base/seed-0", []),
        ("flags/muon/finished", []),
        ("flags/own/finished", ["--code", "flags/mine.py"]),
    ]:
        words = ["--repeat", folder, "--out", folder, "--data", "format-1/text", *code]
        assert main(["train", *words]) == 0
        seconds = (record_of(x / folder)["train_seconds"] for x in (STORED, stored))
        assert len(set(seconds)) == 1


def edit(file, old, new):
    text = file.read_text("utf-8")
    assert old in text
    file.write_text(text.replace(old, new), "utf-8")


@pytest.mark.parametrize(
    ("run", "old", "new"),
    [
        ("own part", "gain=1.5", "gain=2.5"),
        ("own part", "(x) * SETTINGS", "(x) / SETTINGS"),
        ("own part", "dense(config.d_ff)(x)", "dense(config.d_ff)(-x)"),
        ("first, own part", "jnp.exp(", "jnp.exp2("),
    ],
)
def test_the_runs_of_an_edited_part_are_refused(run, old, new, stored, load):
    edit(stored / OWN[run][0], old, new)
    config, _ = declared(run, load)
    for folder in RUNS[run]:
        with pytest.raises(UserError, match="has been edited"):
            train(config, out=folder, mesh="data=1")
        assert record_of(stored / folder) == record_of(STORED / folder)


@pytest.mark.parametrize("name", ["flags/trial/unfinished", "flags/trial/condensed"])
def test_the_trial_of_an_edited_part_is_refused(name, stored, load):
    edit(stored / "flags/mine.py", "gain=1.5", "gain=2.5")
    with pytest.raises(UserError, match="has been edited"):
        launch(name, load)
    assert not list((stored / name).rglob("metrics.jsonl"))


@pytest.mark.parametrize(
    ("run", "change", "named"),
    [
        ("muon", {"model.pre_norm": False}, "wiring|pre_norm"),
        ("muon", {"model.norm": "layer"}, "norm"),
        ("muon", {"model.gated": False}, "gated"),
        ("own part", {"model.activation": "silu"}, "activation"),
    ],
)
def test_a_run_is_not_taken_for_one_with_another_flag(run, change, named, stored, load):
    with pytest.raises(UserError, match=f"holds another run: .*({named})"):
        train(override(declared(run, load)[0], change), out=RUNS[run][1], mesh="data=1")


def test_a_run_on_arrays_opens_and_is_the_run_that_its_config_and_data_still_give(stored):
    metrics = record_of(stored / "arrays/run")["metrics"]
    assert evaluate_run("arrays/run", mesh="data=1")["dev_mse"] == pytest.approx(metrics["dev_mse"])
    assert main(["train", "--repeat", "arrays/run", "--out", "again", "--mesh", "data=1"]) == 0
    assert (
        record_of(stored / "again")["data"]["train_hash"]
        == record_of(stored / "arrays/run")["data"]["train_hash"]
    )
    assert record_of(stored / "again")["metrics"] == pytest.approx(metrics, rel=1e-4)
