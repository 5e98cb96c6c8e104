"""Tuning, matching, rounds and ladders, with runs whose loss follows a known formula."""

import dataclasses
import functools
import logging
import lzma
import math
import re
import shutil
import zlib
from types import SimpleNamespace

import numpy as np
import pytest

from attn_research import SCALES, Sweep, UserError, override, write_report
from attn_research.layers import Rotary, Window
from attn_research.layers.params import abstract_params, count_params
from attn_research.layers.transformer import Transformer
from attn_research.report import failure_plots, findings, formats, notes, spreadsheets, write
from attn_research.report.failure_plots import failures
from attn_research.report.summary import read_report
from attn_research.runs import identity
from attn_research.runs.record import Record
from attn_research.runs.sweep_folder import archive
from attn_research.runs.sweep_folder.layout import SPARE
from attn_research.runs.tracking import Tracked
from attn_research.sweeps import sizing, tuning
from attn_research.sweeps.comparison import selection_of
from attn_research.sweeps.folder import SweepFolder
from attn_research.sweeps.groups import Grouping
from attn_research.sweeps.launch import launch
from attn_research.sweeps.schedule import JobQueue, Scheduler
from attn_research.sweeps.selection import Selection, Trial
from attn_research.trial.measures import Measure
from tests.support import table

FAIR = Trial(tune=True, match="params", max_seeds=8)
NOT_SHOWN = r"base64,[^\"]+|: none"
POWER = 0.05  # the loss is FLOPs to the minus this


def formula(job):
    """Post-norm is best at 0.006 and diverges at 0.02; pre-norm is 0.1 better, at 0.024."""
    model, rate = job.config.model, job.config.optimizer.peak_rate
    if rate > (0.1 if model.pre_norm else 0.02):
        return None
    noise = np.random.default_rng(zlib.crc32(job.name.encode())).normal()
    loss = 3 + 0.1 * math.log2(rate / (0.024 if model.pre_norm else 0.006)) ** 2
    return loss - 0.1 * model.pre_norm + noise * (0.03 if model.norm == "rms" else 0.0005)


def language_model(job, loss):
    results = {"status": "diverged", "error": "not finite"}
    if loss is not None:
        metrics = {"dev_loss": loss, "dev_ppl": math.exp(loss)}
        results = {"status": "done", "metrics": metrics, "sentences": {"ppl": [[loss, 1]] * 4}}
    record = identity.new_record(job.config, job.dataset)
    data = record.data | {"train_tokens": 10**9}  # as if the corpus were large
    return dataclasses.replace(record, data=data, checks={"causality": "all"}, **results)


class Killed(Exception):
    pass


@dataclasses.dataclass
class Pretend:
    """An executor that writes each record at once, the last job first."""

    loss: object = formula
    limit: float = math.inf
    fails: str = "no job"
    record: object = language_model
    cores = 2
    grouping = Grouping()

    def check(self, mesh, configs):
        self.ran, self.jobs = [], {}

    def run(self, queue, out):
        waiting = queue.new_jobs()
        while waiting:
            if len(self.ran) == self.limit:
                raise Killed
            job = waiting.pop()
            assert queue.at_a_time[job.program]
            self.ran.append(job.name)
            self.jobs[job.name], record = job, self.record(job, self.loss(job))
            if job.name == self.fails:
                record = dataclasses.replace(self.record(job, None), status="failed")
            job.folder.mkdir(parents=True, exist_ok=True)
            record.write(job.folder)
            queue.ended(job, seconds=120.0, at_once=2)
            waiting += queue.new_jobs()


@pytest.fixture
def trial(corpus, tmp_path):
    def run(*changes, out=tmp_path, executor=None, trial=FAIR, **settings):
        data = {"data.source": str(corpus), "data.pair": "en-de", "data.vocab_size": 400}
        selection = selection_of(changes, "mini", data | settings, trial, "attn compare --out x")
        launch(selection, out, executor := executor or Pretend())
        return executor.ran

    return run


def test_a_tuned_rate_scales_the_whole_schedule():
    config = override(SCALES["mini"], {"optimizer.rate_scale": 2, "optimizer.final_rate": 0.0012})
    optimizer = tuning.at_rate(config, 0.003).optimizer
    assert (optimizer.peak(64), optimizer.final_rate) == (0.003, 0.0003)


def test_each_row_is_matched_tuned_and_seeded_until_it_is_decided(trial, tmp_path, caplog):
    with caplog.at_level(logging.INFO, "attn_research"):
        ran = trial("pre-norm", "swiglu", "rms-norm")
    cost, first, *_ = (text for text in caplog.messages if "18 to 44" in text)
    assert cost.endswith("min on 2 cores")
    # 17 to 43 runs of 105 s, two at a time, and 15 s for each of three more programs.
    assert first.endswith("about 15 to 38 min left")
    assert caplog.messages[-1].startswith(f"[{len(ran)}/{len(ran)}]")
    report = write_report(tmp_path)
    tuned, results = table(tmp_path / "tuning.csv"), table(tmp_path / "results.csv")
    chosen = {line["row"]: line["peak_rate"] for line in tuned if line["chosen"] == "True"}
    assert (chosen["base"], chosen["pre-norm"], chosen["swiglu"]) == ("0.006", "0.024", "0.006")
    assert {x["peak_rate"] for x in results if x["row"] == "pre-norm"} == {"0.024"}
    assert not {line["seed"] for line in tuned} & {line["seed"] for line in results}
    assert len(ran) == len(set(ran)) == len(tuned) + len(results)
    params = [int(line["params"]) for line in results]
    assert max(params) < 1.01 * min(params)
    assert {row.name: len(row.runs) for row in report.rows} == {
        "base": 8,
        "pre-norm": 3,
        "swiglu": 3,
        "rms-norm": 8,
    }
    lines = table(tmp_path / "differences.csv")
    assert [line["verdict"] for line in lines] == ["better", "equal", "no clear difference"]
    assert float(lines[0]["low"]) < 100 * math.expm1(-0.1) < float(lines[0]["high"])
    better, equal, undecided = findings.sentences(report)
    assert better.startswith("pre-norm is better than base: −9.5% in perplexity")
    assert "tuned peak rates of 0.024 against 0.006" in better
    assert equal.startswith("swiglu equals base within ±1.0%")
    assert f"an effect under {float(lines[2]['detectable']):.1f}%" in undecided
    assert "attn compare rms-norm --out x --max-seeds 12" in str(report)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "swiglu from 256 to 170" in page
    assert "a worse rate on both sides" in page
    assert (tmp_path / "rates.pdf").exists()
    # 0.1 × (¼, 0, ¼) over the three rates.
    lost = [float(line["rate_sensitivity"]) for line in table(tmp_path / "rows.csv")]
    assert lost[:3] == pytest.approx([100 * math.expm1(0.05 / 3)] * 3, abs=0.2)


def test_the_conclusion_does_not_depend_on_the_first_rate(trial, tmp_path):
    for rate in (0.0015, 0.024):
        trial("pre-norm", out=tmp_path / str(rate), **{"optimizer.peak_rate": rate})
        write_report(tmp_path / str(rate))
    low, high = (table(folder / "results.csv") for folder in tmp_path.iterdir())
    assert low == high


def test_a_trial_killed_after_any_run_goes_on_to_the_same_runs(trial, tmp_path):
    whole, ran = trial("pre-norm", "rms-norm", out=tmp_path / "whole"), []
    for _ in whole[1:]:
        with pytest.raises(Killed):
            trial(
                "pre-norm", "rms-norm", out=tmp_path / "killed", executor=(one := Pretend(limit=1))
            )
        ran += one.ran
    assert sorted(ran + trial("pre-norm", "rms-norm", out=tmp_path / "killed")) == sorted(whole)


class InWaves(Pretend):
    def run(self, queue, out):
        self.waves = []
        while jobs := queue.new_jobs():
            self.waves.append(len(jobs))
            once = iter([list(jobs)])
            same = {"ended": queue.ended, "at_a_time": queue.at_a_time}
            super().run(SimpleNamespace(new_jobs=functools.partial(next, once, []), **same), out)


def in_lanes(monkeypatch, lanes):
    monkeypatch.setattr(Pretend, "grouping", SimpleNamespace(lanes=lambda *_: lanes, workers=1))


def tables(folder):
    report = read_report([folder])
    sheets = spreadsheets.results, spreadsheets.differences, spreadsheets.tuning
    return [formats.markdown(report), *(sheet(report) for sheet in sheets)]


def test_spare_runs_save_waits_and_change_no_result(trial, tmp_path, monkeypatch):
    changes, budget = ("pre-norm", "swiglu", "rms-norm"), dataclasses.replace(FAIR, max_seeds=12)
    needed = trial(*changes, out=tmp_path / "one", executor=(one := InWaves()), trial=budget)
    in_lanes(monkeypatch, 12)
    ran = trial(*changes, out=tmp_path / "many", executor=(many := InWaves()), trial=budget)
    assert set(ran) > set(needed)
    assert len(many.waves) <= 3
    assert len(one.waves) > 6
    assert tables(tmp_path / "one") == tables(tmp_path / "many")

    # Killed among spare runs, and taken up by a launcher that offers none.
    with pytest.raises(Killed):
        trial(
            *changes, out=tmp_path / "killed", executor=(first := Pretend(limit=40)), trial=budget
        )
    in_lanes(monkeypatch, 1)
    rest = trial(*changes, out=tmp_path / "killed", trial=budget)
    assert set(rest) == set(needed) - set(first.ran)
    assert tables(tmp_path / "killed") == tables(tmp_path / "one")


@pytest.mark.parametrize("workers", [2, 8])
def test_spare_runs_fill_idle_workers_and_change_no_result(workers, trial, tmp_path, monkeypatch):
    def rounds(executor):
        return sum(math.ceil(runs / workers) for runs in executor.waves)

    needed = trial("pre-norm", out=tmp_path / "one", executor=(one := InWaves()))
    monkeypatch.setattr(Pretend, "grouping", Grouping(workers=workers))
    ran = trial("pre-norm", out=tmp_path / "many", executor=(many := InWaves()))
    assert set(ran) > set(needed)
    assert rounds(many) < rounds(one)
    assert tables(tmp_path / "one") == tables(tmp_path / "many")


def test_the_time_left_allows_for_runs_under_way_and_for_idle_workers(config, tmp_path, caplog):
    selection = Selection(Sweep(rows={}, base=config), seeds=4)
    (folder := SweepFolder(selection, tmp_path, 1.0, {})).outline.write(tmp_path)
    jobs = (queue := JobQueue([Scheduler(folder, None)])).new_jobs()
    with caplog.at_level(logging.INFO, "attn_research"):
        for job, beside, spent in zip(jobs, jobs[1:], (480, 120, 360), strict=False):
            job.folder.mkdir(parents=True)
            language_model(job, 3.0).write(job.folder)
            seconds = 600 + 15 * (job is jobs[0])  # the first also compiles
            queue.ended(job, seconds=seconds, at_once=2, under_way=[(beside, spent)])
    # Each run takes 10 minutes: (30 - 8) / 2, then (20 - 2) / 2, and the last has no partner.
    assert re.findall(r"about (\d+) min left", caplog.text) == ["11", "9", "4"]


def test_a_launcher_reads_each_record_once(trial, monkeypatch):
    reads = []
    existing = identity.existing_record
    monkeypatch.setattr(identity, "existing_record", lambda *x: reads.append(x) or existing(*x))
    ran = trial("pre-norm", "rms-norm", trial=dataclasses.replace(FAIR, sizes=(2,)))
    assert len(reads) <= 2 * len(ran)  # before it is trained, and after


def regression(measure, chance):
    """Makes records as a workload with no tokens would. `formula` gives the loss."""

    def record(job, loss):
        data = {"name": "a line", "examples": {"dev": 64}}
        data |= {key: job.dataset.facts[key] for key in ("train_hash", "dev_hash")}
        fields = {"main_metric": measure.key, "chance": chance, "tokens": 0, "data": data}
        fields |= {"diagnostics": {"step": [1, 2], "loss": [2, 1]}, "status": "diverged"}
        if loss is not None:
            value = 90 - 50 * (loss - 3) if measure.higher_is_better else loss - 8
            described = {"measure": dataclasses.asdict(measure), "without_block": [0.0] * 4}
            fields |= {
                "status": "done",
                "metrics": {f"dev_{measure.key}": math.exp(value) if measure.is_log else value},
                "measured": {f"dev_{measure.key}": described},
                "curve": [[1, 2, 2], [2, 1, 1]],
            }
        return dataclasses.replace(identity.new_record(job.config, job.dataset), **fields)

    return record


MSE = Measure(key="mse", label="MSE", name="MSE", higher_is_better=False, tie=0.01, unit="percent")
HITS = Measure(key="hits", label="hits", name="hits", higher_is_better=True, tie=0.5)


@pytest.mark.parametrize(
    ("measure", "chance", "gain", "lost"),
    [(MSE, None, 100 * math.expm1(-0.1), 100 * math.expm1(0.05 / 3)), (HITS, 10.0, 5, 2.5 / 3)],
    ids=["mse", "hits"],
)
def test_a_workload_with_no_tokens_is_tuned_judged_and_rendered(
    trial, tmp_path, monkeypatch, measure, chance, gain, lost
):
    def loss(job):
        found = formula(job)
        return found and found - 0.2 * math.log(job.config.train.steps / 1500)

    def existing(folder, config, store):
        """The real one would ask for the tokenizer of the config, which stands in for another."""
        return Record.read(folder) if (folder / "record.json").exists() else None

    monkeypatch.setattr(identity, "existing_record", existing)
    executor = Pretend(loss, record=regression(measure, chance))
    ladder = dataclasses.replace(FAIR, sizes=(2,))
    trial("pre-norm", out=(whole := tmp_path / "whole"), executor=executor, trial=ladder)
    report = write_report(whole, out=tmp_path, records=True)
    [line], rows = table(tmp_path / "differences.csv"), table(tmp_path / "rows.csv")
    assert (line["metric"], line["verdict"], line["seeds"]) == (measure.key, "better", "3")
    assert float(line["difference"]) == pytest.approx(gain, 0.02)
    assert [row["peak_rate"] for row in rows] == ["0.006", "0.024"]
    assert [float(row["rate_sensitivity"]) for row in rows] == pytest.approx([lost] * 2, 0.03)
    assert 1 < float(table(tmp_path / "sizes.csv")[2]["compute_saved_low"]) < 4
    assert all(x[f"dev_{measure.key}"] for x in table(tmp_path / "tuning.csv"))
    files = ("report.md", "report.html", "table.tex", "results.csv", "rates.svg", "sizes.svg")
    for text in (str(report), *((tmp_path / name).read_text("utf-8") for name in files)):
        assert not re.search(
            r"(?i)\b(perplexity|ppl|tokens?|nats|None)\b", re.sub(NOT_SHOWN, "", text)
        )
        assert measure.key in text.lower()
    assert formats.markdown(read_report([tmp_path])) == formats.markdown(read_report([whole]))

    # Its first seed diverges and its second collapses; then no run at all has a score.
    for seed, loss in enumerate([None, 4.0]):
        job = executor.jobs[f"pre-norm seed {seed}"]
        executor.record(job, loss).write(job.folder)
    report = read_report([whole])
    assert report.rows[1].differences[measure.key].verdict == "unstable"
    assert f"seed 1, collapsed: its {measure.name} is" in str(notes.notes(report))
    assert failure_plots.diagnostics(report) is not None
    for job in executor.jobs.values():
        executor.record(job, None).write(job.folder)
    assert "has no finished run" in formats.markdown(read_report([whole]))


def test_a_spare_run_is_tracked_once_it_is_needed(config, tmp_path):
    selection = Selection(Sweep(rows={}, base=config), seeds=2, trial=Trial(max_seeds=8))
    (folder := SweepFolder(selection, tmp_path, 1.0, {})).outline.write(tmp_path)
    queue = JobQueue([Scheduler(folder, None, lanes=8)])
    needed, spare = queue.tracked("trial"), next(tmp_path.glob(f"runs/base/*/{SPARE}"))
    assert (len(needed), len(queue.jobs)) == (3, 8)
    assert needed[0] == Tracked(tmp_path / "runs/base/seed-0", "base seed 0", "base", "trial")
    spare.unlink()
    assert {run.folder for run in set(queue.tracked("trial")) - set(needed)} == {spare.parent}


def test_condensed_records_give_the_same_tables_and_the_sweep_goes_on_from_them(
    trial, tmp_path, monkeypatch
):
    monkeypatch.setattr(write, "_write", lambda report, target: None)  # plots are slow
    whole, small = tmp_path / "whole", tmp_path / "small"
    ladder = dataclasses.replace(FAIR, sizes=(2,))
    trial("pre-norm", "rms-norm", out=whole, trial=ladder)
    text = str(write_report(whole, out=small, records=True))
    assert not list(small.rglob("record.json"))
    assert str(write_report(small, out=tmp_path / "again")) == text
    assert tables(whole)[:2] == tables(small)[:2]
    with pytest.raises(UserError, match="has run folders"):
        write_report(whole, records=True)
    shutil.rmtree(whole / "runs/pre-norm/seed-2")
    with pytest.raises(UserError, match="holds records that these do not"):
        write_report(whole, out=small, records=True)
    packed = (small / archive.FILE).read_bytes()
    for content, message in {
        packed[:-20]: "is damaged",
        lzma.compress(lzma.decompress(packed).replace(b'"runs/base/', b'"runs/../')): "no run's",
        lzma.compress(b'{"format": 2}'): "newer format",
    }.items():
        (small / archive.FILE).write_bytes(content)
        with pytest.raises(UserError, match=message):
            write_report(small)
    (small / archive.FILE).write_bytes(packed)
    assert trial("pre-norm", "rms-norm", out=small, trial=ladder) == []
    assert str(write_report(small)) == text


def test_a_second_idea_reuses_the_base_and_a_larger_budget_adds_only_seeds(trial, tmp_path):
    trial("rms-norm")
    assert all(name.startswith("pre-norm") for name in trial("pre-norm"))
    assert trial("pre-norm", "rms-norm") == []
    more = trial("rms-norm", trial=dataclasses.replace(FAIR, max_seeds=10))
    assert sorted(more) == [f"{row} seed {n}" for row in ("base", "rms-norm") for n in (8, 9)]
    assert [row.name for row in write_report(tmp_path).rows] == ["base", "rms-norm", "pre-norm"]


def test_a_failed_run_holds_up_only_its_row_and_is_tried_again(trial):
    ran = trial("pre-norm", "rms-norm", executor=Pretend(fails="pre-norm at rate 0.006"))
    assert "rms-norm seed 7" in ran
    assert "pre-norm seed 0" not in ran
    assert trial("pre-norm", "rms-norm")[0] == "pre-norm at rate 0.006"


def test_a_row_that_diverges_on_any_seed_is_unstable_however_good_the_rest(trial, tmp_path):
    def loss(job):
        return (
            None
            if not job.name.startswith("base") and job.config.seed in range(1, 7)
            else formula(job)
        )

    trial("pre-norm", executor=Pretend(loss))
    [sentence] = findings.sentences(write_report(tmp_path))
    assert sentence.startswith("pre-norm is unstable: 2 of 3 seeds diverged.")
    [line] = table(tmp_path / "differences.csv")
    assert (line["verdict"], line["caveat"]) == ("unstable", "2 of 3 seeds diverged")


def test_a_rate_beside_a_cliff_is_named(trial, tmp_path):
    def loss(job):
        return (
            None
            if not job.name.startswith("base") and job.config.optimizer.peak_rate > 0.007
            else formula(job)
        )

    trial("rotary", executor=Pretend(loss))
    warnings = [note for note in notes.notes(read_report([tmp_path])) if "cliff" in note]
    assert [note.split(". ")[0] for note in warnings] == [
        "The chosen rate is beside a cliff, as the next does far worse: rotary at 0.00849"
    ]


def test_of_the_tuning_runs_the_lowest_rate_that_failed_is_shown(trial, tmp_path):
    def loss(job):
        """Far too low and far too high are equally bad, but only one is a failure."""
        rate = job.config.optimizer.peak_rate
        above = None if job.config.model.pre_norm else 4.0
        return {0.00424: 4.0, 0.006: 3.0, 0.00849: above}.get(rate, 3.0)

    trial("pre-norm", executor=Pretend(loss))
    for path in tmp_path.rglob("record.json"):
        record = Record.read(path.parent)
        dataclasses.replace(record, diagnostics={"step": [1], "loss": [5]}).write(path.parent)
    report = read_report([tmp_path])
    found = [(each.row, each.run, each.record.status) for each in failures(report)]
    assert found == [("pre-norm", "rate 0.00849", "diverged"), ("base", "rate 0.00849", "done")]
    uniform = math.log(report.baseline.record.data["vocab_size"])
    expected = [2 / 3, (1 + uniform - 3) / 3]
    assert [each.sensitivity for each in report.searches.values()] == pytest.approx(expected)


def test_a_ladder_gives_a_known_saving_and_says_where_it_extrapolates(trial, tmp_path):
    def loss(job):
        noise = 1e-4 * np.random.default_rng(zlib.crc32(job.name.encode())).normal()
        return 12 * (job.flops * (1.5 if job.config.model.pre_norm else 1)) ** -POWER + noise

    ladder = Trial(max_seeds=3, sizes=(0.25, 1, 4))
    trial("pre-norm", executor=Pretend(loss), trial=ladder)
    assert "extrapolated" in str(write_report(tmp_path))
    lines = table(tmp_path / "sizes.csv")
    assert [int(x["tokens"]) for x in lines[:3]] == [384_000, 1_536_000, 6_144_000]
    assert [x["extrapolated"] for x in lines[3:]] == ["False", "False", "True"]
    for line in lines[3:]:
        low, saved, high = (float(line[f"compute_saved{x}"]) for x in ("_low", "", "_high"))
        assert 1.45 < low < 1.5 < high < 1.55
        assert saved == pytest.approx(1.5, 0.01)
    assert (tmp_path / "sizes.svg").exists()
    assert "size 4" in (tmp_path / "sizes/4/report.md").read_text("utf-8")
    shutil.rmtree(tmp_path / "runs")
    with pytest.raises(UserError, match="sizes/0.25/runs/base/seed-0 holds another run"):
        trial("pre-norm", trial=Trial(max_seeds=3), **{"model.heads": 4})


def test_no_saving_is_given_where_the_base_does_not_improve_with_size(trial, tmp_path):
    trial("rotary", executor=Pretend(lambda job: 3.0), trial=Trial(max_seeds=3, sizes=(2,)))
    write_report(tmp_path)
    assert {line["compute_saved"] for line in table(tmp_path / "sizes.csv")} == {""}


@pytest.mark.parametrize("scale", ["mini", "small"])
@pytest.mark.parametrize(
    "changes",
    [{"model.gated": True}, {"model.heads": 1}, {"model.gated": True, "model.biases": False}],
)
def test_matched_rows_have_the_bases_parameters_by_a_full_count(scale, changes):
    base = SCALES[scale]
    row = sizing.matched(override(base, changes), base, "params")
    ours, theirs = (
        count_params(abstract_params(Transformer(config=x.model, vocab_size=base.data.vocab_size)))[
            0
        ]
        for x in (row, base)
    )
    assert ours == row.task.cost(row).params
    assert row.model.d_ff != base.model.d_ff
    assert ours == pytest.approx(theirs, 0.005)


def test_matching_flops_and_what_is_not_matched():
    def d_ff(changes, match="params"):
        row = sizing.matched(override(SCALES["mini"], changes), SCALES["mini"], match)
        return row and row.model.d_ff

    assert d_ff({"model.gated": True}, "flops") == round(256 * 2 / 3)
    assert d_ff({"model.tie_output": False}, "flops") == d_ff({"model.layers": 6}) == 256
    assert d_ff({"model.tie_output": False}) is None


def test_changes_are_read_as_typed(tmp_path):
    (tmp_path / "a=b.py").write_text(
        "from attn_research.layers import Rotary, Window\n"
        "local, deep = Window(8), {'model.layers': 5}\n"
    )
    file = tmp_path / "a=b.py"
    expected = {
        "swiglu+model.temperature=1e+1": {"activation": "silu", "gated": True, "temperature": 10},
        f"{file}:local + {file}:deep": {"decoder_mask": Window(8), "layers": 5},
        f"{file}:Rotary+pre-norm": {"positions": Rotary(), "pre_norm": True},
    }
    runs = selection_of([*expected, {"mine": Window(3)}], "mini", {}, FAIR, "").runs
    for name, fields in (expected | {"mine": {"decoder_mask": Window(3)}}).items():
        assert runs[name][0].model == dataclasses.replace(SCALES["mini"].model, **fields)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (["swigul"], "did you mean 'swiglu'"),
        (["model.pre_norm"], "needs a value"),
        (["model.prenorm=true"], "did you mean 'model.pre_norm'"),
        (["idea.py"], "idea.py:NAME"),
        (["swiglu+"], "a change is empty"),
        (["swiglu", "swiglu"], "given twice"),
        (["model.heads=1+model.heads=4"], "sets model.heads twice"),
        (["pre-norm", "model.pre_norm=true"], "same as row pre-norm"),
        (["optimizer.peak_rate=0.01"], "only in its learning rate"),
        (["decode.beam=2"], "changes nothing that its model uses"),
        (["data.pair=fr-de"], "the model and the tokens of row base"),
        ([Window(3)], "a dict that names it"),
        ([{"mine": 3}], "mine: 3 is not an instance"),
        ([], "at least one change"),
    ],
)
def test_a_mistaken_change_is_refused_before_anything_is_written(trial, tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        trial(*changes)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trial": Trial(match="params")}, "whose rates were tuned"),
        ({"optimizer.peak_rate": 0.012}, "was tuned from a rate of 0.006"),
        ({"train.steps": 9}, "train.steps was 1500 and is now 9"),
        ({"trial": dataclasses.replace(FAIR, match=None)}, "holds rows with --match params"),
    ],
)
def test_a_folder_holds_one_kind_of_trial(trial, options, message):
    trial("swiglu")
    with pytest.raises(UserError, match=message):
        trial("rotary", **options)


def test_any_sweep_can_be_tuned_and_its_baseline_comes_with_it(config, tmp_path):
    rows = {"pre": {"model.pre_norm": True}, "other": {"model.heads": 1}}
    sweep = Sweep(base=override(config, {"optimizer.peak_rate": 0.012}), rows=rows)
    selection = Selection(sweep, rows=["pre"], seeds=2, trial=Trial(tune=True))
    with pytest.raises(UserError, match="--shard cannot go with --tune"):
        launch(selection, tmp_path, Pretend(), shard="0/2")
    launch(selection, tmp_path, Pretend())
    found = [(row.name, row.record.peak_rate, len(row.runs)) for row in write_report(tmp_path).rows]
    assert found == [("base", 0.006, 2), ("pre", 0.024, 2)]
