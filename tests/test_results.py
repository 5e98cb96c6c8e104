"""The published results follow from the committed records, and those from today's declarations."""

import math
import re
import shutil

import numpy as np
import pytest
from scipy import stats

from attn_research import LongContext, load_sweep, write_report
from attn_research.report import condense, ladder, spreadsheets, wording
from attn_research.report.claims import AGREES, DISAGREES, UNCLEAR, judge
from attn_research.report.findings import sentences
from attn_research.report.notes import notes
from attn_research.report.rates import peak_rate
from attn_research.report.summary import read_report
from attn_research.report.table import extras, results
from attn_research.runs.identity import row_fingerprint
from attn_research.runs.sweep_folder import archive
from attn_research.runs.sweep_folder.layout import size_folder
from attn_research.runs.sweep_folder.outline import Outline
from attn_research.runs.sweep_folder.reading import read_sweep
from attn_research.sweeps.sizing import matched, resized
from attn_research.sweeps.tuning import at_rate
from benchmarks import ingredients
from tests.support import ROOT, cells

RESULTS = ROOT / "experiments/results"
SWEEPS = {
    "alibi-8-heads": "modern",
    "compare-h100": "modern",
    "compare-mini": "modern",
    "ladder-mini": "modern",
    "long-context-mini": "modern",
    "modern-mini": "modern",
    "narang-mini": "narang",
    "repeat-mini": "modern",
    "table3-h100": "table3",
    "table3-multi30k": "table3",
    "tiny-multi30k": "tiny",
    "today-mini": "today",
}
SETTINGS = {
    "alibi-8-heads": {"model.heads": 8, "model.d_k": 8, "model.d_v": 8},
    "long-context-mini": {"metrics": (LongContext(2), LongContext(4))},
    "repeat-mini": {"seed": 100},
}


@pytest.fixture(scope="module")
def rebuilt(tmp_path_factory):
    """Each sweep's report and its new folder, from nothing but the outline and the records."""
    reports = {}
    for name in SWEEPS:
        source, folder = RESULTS / name, tmp_path_factory.mktemp(name)
        for path in [
            *source.rglob("sweep.json"),
            *source.rglob(archive.FILE),
            *source.glob("*/*/*/record.json"),
        ]:
            copy = folder / path.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy)
        reports[name] = write_report(folder), folder
    return reports


def test_no_committed_folder_goes_unchecked():
    assert {path.name for path in RESULTS.iterdir() if path.is_dir()} == set(SWEEPS)


@pytest.mark.parametrize(
    ("name", "size"),
    [(name, size) for name in SWEEPS for size in (1, *Outline.read(RESULTS / name).sizes)],
)
def test_the_records_are_finished_runs_of_what_is_declared_today(name, size):
    sweep, stored = load_sweep(SWEEPS[name]), read_sweep([size_folder(RESULTS / name, size)])
    outline = stored.outline
    for row, runs in stored.runs.items():
        config, base = (
            resized(sweep.config(x, scale=outline.scale or None, settings=SETTINGS.get(name)), size)
            for x in (row, outline.baseline)
        )
        if outline.match:
            config = matched(config, base, (base.data.vocab_size,) * 2, outline.match) or config
        if outline.tuned_from:
            config = at_rate(config, peak_rate(runs[0].record.config))
        declared = row_fingerprint(config)
        assert {(run.record.finished, run.record.fingerprint) for run in runs} == {(True, declared)}


@pytest.mark.parametrize("name", SWEEPS)
@pytest.mark.parametrize("file", ["results.csv", "differences.csv"])
def test_the_committed_tables_follow_from_the_records(rebuilt, name, file):
    assert cells(RESULTS / name / file) == pytest.approx(cells(rebuilt[name][1] / file))


def test_real_records_condensed_give_the_same_intervals_in_a_few_kilobytes_each(rebuilt, tmp_path):
    report, folder = rebuilt["table3-multi30k"]
    records = condense.condensed(report, tmp_path)
    condense.write_records(report, tmp_path, records)
    (tmp_path / "found.csv").write_text(spreadsheets.differences(read_report([tmp_path])).csv())
    assert cells(tmp_path / "found.csv") == pytest.approx(cells(folder / "differences.csv"))
    assert (tmp_path / archive.FILE).stat().st_size < 4000 * len(records)


def test_the_docs_quote_the_comparison_as_it_is_printed(rebuilt):
    report, readme = rebuilt["compare-mini"][0], (ROOT / "README.md").read_text("utf-8")
    shown = readme.split("```text\n")[1].split("```")[0].split("\n\n")
    assert shown[0] in str(report)
    assert [" ".join(shown[1].split())] == sentences(report)
    assert sentences(report)[0] in (ROOT / "docs/results.md").read_text("utf-8")


def test_the_docs_quote_transformer_tinys_record(rebuilt):
    [row] = rebuilt["tiny-multi30k"][0].rows
    dev, test = (f"{row.record.metrics[name]:.2f}" for name in ("dev_bleu", "test_bleu"))
    assert f"| {dev} | **{test}** |" in (ROOT / "docs/results.md").read_text("utf-8")
    assert f"{test} BLEU" in (ROOT / "README.md").read_text("utf-8")


def page_table(first_heading):
    """The cells of the results page's table that starts so, by heading."""
    text = (ROOT / "docs/results.md").read_text("utf-8")
    block = text[text.index(f"\n| {first_heading} |") + 1 :].split("\n\n")[0]
    headings, _, *lines = (
        [cell.strip() for cell in line.split("|")[1:-1]] for line in block.splitlines()
    )
    return dict(zip(headings, map(list, zip(*lines, strict=True)), strict=True))


def columns(report):
    return {(x.group, x.heading): x.cells for x in (*results(report), *extras(report))}


def by_row(report, heading):
    found = columns(report)
    return dict(zip(found["row", ""], found["ppl", heading], strict=True))


def test_the_docs_give_every_change_since_2017_as_the_report_does(rebuilt):
    report, page = rebuilt["modern-mini"][0], page_table("Change")
    found = columns(report)
    expected = {
        "Change": found["row", ""],
        "Seeds": found["run", "seeds"],
        "Peak rate": [f"{row.peak_rate:.3g}" for row in report.rows],
        "PPL": found["ppl", "dev PPL"],
        "Δ": found["ppl", "Δ"],
        "Interval": found["ppl", "interval"],
        "Verdict": found["ppl", "verdict"],
        "[Rate sensitivity](report.md#time-and-sensitivity)": found["cost", "rate sensitivity"],
    }
    shown = zip(*(page[heading] for heading in expected), strict=True)
    assert sorted(shown) == sorted(zip(*expected.values(), strict=True))


def test_the_docs_count_what_was_run_which_is_every_row(rebuilt):
    report, text = rebuilt["modern-mini"][0], (ROOT / "docs/results.md").read_text("utf-8")
    verdicts = by_row(report, "verdict")
    decided = sum(verdict in ("better", "worse", "equal") for verdict in verdicts.values())
    assert f"Of the {len(verdicts) - 1} changes, {decided} are decided." in text
    assert verdicts.keys() == {"base", *load_sweep("modern").rows}
    runs = [x for r in report.rows for x in (*r.done, *report.searches[r.name].records.values())]
    hours = sum(run.train_seconds for run in runs) / 3600
    assert f"{len(runs)} runs took {hours:.1f} hours" in text


@pytest.mark.parametrize("page", ["README.md", "docs/results.md"])
def test_effects_quoted_in_sentences_are_the_tables(rebuilt, page):
    text = (ROOT / page).read_text("utf-8")
    quoted = set(re.findall(r"`([\w-]+)`[a-z ]* \(([+−][\d.]+%)\)", text))
    assert quoted
    assert quoted <= by_row(rebuilt["modern-mini"][0], "Δ").items()


def test_the_docs_set_narangs_effects_beside_ours(rebuilt):
    report, page = rebuilt["modern-mini"][0], page_table("Published change")
    names = page["Published change"]
    changes, verdicts = by_row(report, "Δ"), by_row(report, "verdict")
    assert page["Here, on the paper's block"] == [f"{changes[x]}, {verdicts[x]}" for x in names]
    found = [by_row(rebuilt["narang-mini"][0], x) for x in ("Δ", "interval", "verdict")]
    assert page["Here, on their baseline"] == [
        "{} {}, {}".format(*(column[name] for column in found)) for name in names
    ]
    losses = {name: row.published["loss"] for name, row in load_sweep("narang").rows.items()}
    theirs = (100 * math.expm1(losses[name] - losses["base"]) for name in names)
    assert page["Narang et al."] == [f"{wording.signed(change)}%" for change in theirs]


def test_the_docs_quote_alibi_with_eight_heads(rebuilt):
    change, interval = (by_row(rebuilt["alibi-8-heads"][0], x)["alibi"] for x in ("Δ", "interval"))
    assert f"ALiBi wins: {change} {interval}" in (ROOT / "docs/results.md").read_text("utf-8")


def test_the_repeat_shares_no_seed_and_lies_inside_the_first_intervals(rebuilt):
    def swiglu(report):
        [row] = (row for row in report.rows if row.name == "swiglu")
        runs = (*row.done, *report.searches["swiglu"].records.values())
        return row.differences["ppl"], {run.config["seed"] for run in runs}

    repeat, seeds = swiglu(report := rebuilt["repeat-mini"][0])
    assert sentences(report)[0] in (ROOT / "docs/results.md").read_text("utf-8")
    for first, first_seeds in (swiglu(rebuilt[x][0]) for x in ("compare-mini", "modern-mini")):
        assert seeds.isdisjoint(first_seeds)
        assert abs(repeat.estimate - first.estimate) < first.margin


def test_the_docs_give_each_ingredient_of_todays_block(rebuilt, tmp_path, capsys):
    text = (ROOT / "docs/results.md").read_text("utf-8")
    ingredients.main(rebuilt["modern-mini"][1], rebuilt["today-mini"][1], tmp_path / "a.svg")
    assert capsys.readouterr().out in text
    assert "<svg" in (tmp_path / "a.svg").read_text("utf-8")
    ppl = by_row(rebuilt["today-mini"][0], "dev PPL")
    assert f"perplexity of {ppl['today']} against the paper's {ppl['2017']}" in text


def test_the_whole_less_its_parts_is_a_paired_t_interval_widened_for_the_dev_text(rebuilt):
    modern, today = rebuilt["modern-mini"][0], rebuilt["today-mini"][0]
    loss = {
        row.name: np.array([row.scores["ppl"][seed].value for seed in range(5)])
        for row in (*modern.rows, *today.rows)
        if len(row.done) >= 5
    }
    names = [x.removeprefix("without ") for x in loss if x.startswith("without ")]
    sums = {
        ingredients.FIRST: sum(loss[x] - loss["base"] for x in names),
        ingredients.LAST: sum(loss["today"] - loss[f"without {x}"] for x in names),
    }
    for way, found in ingredients.effects(modern, today).items():
        low, high = stats.ttest_rel(loss["today"] - loss["2017"], sums[way]).confidence_interval()
        assert found[ingredients.EXCESS].estimate == pytest.approx((low + high) / 2)
        assert 1 < found[ingredients.EXCESS].margin / ((high - low) / 2) < 1.1


def test_the_docs_give_each_size_and_count_the_verdicts_that_held(rebuilt):
    (report, folder), page = rebuilt["ladder-mini"], page_table("Size")
    assert cells(RESULTS / "ladder-mini/sizes.csv") == pytest.approx(cells(folder / "sizes.csv"))
    found = {column.heading: column.cells for column in ladder.columns(report)}
    lines = [dict(zip(found, line, strict=True)) for line in zip(*found.values(), strict=True)]
    sizes, held = report.ladder | {1: report}, {}
    for heading in list(page)[1:]:
        size = heading.split()[0]
        rows = {line[""]: line for line in lines if line["size"] == size}
        base = rows.pop("base")
        expected = {name: base[name] for name in ("parameters", "tokens", "training FLOPs")}
        expected["base's PPL"] = by_row(sizes[float(size)], "dev PPL")["base"]
        expected |= {name: "{Δ PPL} {interval}, {verdict}".format(**x) for name, x in rows.items()}
        assert dict(zip(page["Size"], page[heading], strict=True)) == expected
        verdicts = by_row(rebuilt["modern-mini"][0], "verdict")
        held[size] = sum(line["verdict"] == verdicts[name] for name, line in rows.items())
    assert (
        f"held in {held['2'] + held['0.25']} of 8 trials: {held['2']} of 4 at the larger size, "
        f"and {held['0.25']} of 4 at the smaller"
    ) in (ROOT / "docs/results.md").read_text("utf-8")


def test_the_docs_give_the_longer_contexts_as_the_report_does(rebuilt):
    found, page = columns(rebuilt["long-context-mini"][0]), page_table("Positions")
    assert (page["Positions"], page["Seeds"]) == (found["row", ""], found["run", "seeds"])
    assert page["PPL"] == found["ppl", "dev PPL"]
    for times in (2, 4):
        key = f"ppl_{times}x"
        assert page[f"At {times}×"] == found[key, f"dev PPL at {times}× context"]
        pairs = zip(found[key, "Δ"], found[key, "interval"], strict=True)
        assert page[f"Δ at {times}×"] == [" ".join(pair).strip() for pair in pairs]


def test_the_docs_give_every_row_of_table_3_as_the_report_does(rebuilt):
    report, page = rebuilt["table3-multi30k"][0], page_table("Row")
    found = columns(report)
    assert (page["Row"], page["Seeds"]) == (found["row", ""], found["run", "seeds"])
    for key, label in {"ppl": "PPL", "bleu": "BLEU"}.items():
        assert page[label] == found[key, f"dev {label}"]
        assert page[f"Paper's {label}"] == found["published", f"paper's {label}"]
        parts = (found[key, heading] for heading in ("Δ", "interval", "verdict"))
        assert page[f"Δ {label}"] == [
            f"**{change} {interval}**"
            if verdict in ("better", "worse")
            else f"{change} {interval}".strip()
            for change, interval, verdict in zip(*parts, strict=True)
        ]


def test_the_docs_judge_the_papers_conclusions_as_the_report_does(rebuilt):
    report, page = rebuilt["table3-multi30k"][0], page_table("The paper's conclusion")
    outcomes = {"holds": AGREES, "reverses": DISAGREES, "unclear": UNCLEAR}
    here = [outcomes[cell.partition(":")[0]] for cell in page["Here"]]
    assert list(zip(page["The paper's conclusion"], here, strict=True)) == judge(report)


def test_the_docs_quote_the_rank_correlation(rebuilt):
    [note] = [note for note in notes(rebuilt["table3-multi30k"][0]) if "Spearman" in note]
    assert note in (ROOT / "docs/results.md").read_text("utf-8")
    ppl, bleu = re.findall(r"[+−]\d\.\d\d", note)
    assert f"{ppl} in perplexity and {bleu} in BLEU" in (ROOT / "README.md").read_text("utf-8")


def test_the_docs_set_a_gpus_scores_beside_a_cpus(rebuilt):
    text = (ROOT / "docs/results.md").read_text("utf-8")
    on_cpu = {"compare": "compare-mini", "table3": "table3-multi30k"}
    for sweep, row, metric, *shown in zip(*page_table("Sweep").values(), strict=True):
        both = (columns(rebuilt[name][0]) for name in (on_cpu[sweep], f"{sweep}-h100"))
        key = metric.lower(), f"dev {metric}"
        assert shown == [found[key][found["row", ""].index(row)] for found in both]
    assert sentences(rebuilt["compare-h100"][0])[0] in text
    change, interval = (by_row(rebuilt["table3-h100"][0], x)["big"] for x in ("Δ", "interval"))
    assert f"worse than the base by {change} {interval}" in text
