"""The published results follow from the committed records, and those from today's declarations."""

import shutil

import pytest

from attn_research import load_sweep, write_report
from attn_research.report import condense, spreadsheets
from attn_research.report.claims import AGREES, DISAGREES, UNCLEAR, judge
from attn_research.report.findings import sentences
from attn_research.report.notes import notes
from attn_research.report.rates import peak_rate
from attn_research.report.summary import read_report
from attn_research.report.table import results
from attn_research.runs.identity import row_fingerprint
from attn_research.sweep_folder import archive
from attn_research.sweep_folder.reading import read_sweep
from attn_research.sweeps.sizing import matched
from attn_research.sweeps.tuning import at_rate
from tests.support import ROOT, cells

RESULTS = ROOT / "experiments/results"
SWEEPS = {
    "alibi-8-heads": "modern",
    "compare-mini": "modern",
    "modern-mini": "modern",
    "repeat-mini": "modern",
    "table3-multi30k": "table3",
    "tiny-multi30k": "tiny",
}
SETTINGS = {
    "alibi-8-heads": {"model.heads": 8, "model.d_k": 8, "model.d_v": 8},
    "repeat-mini": {"seed": 100},
}


@pytest.fixture(scope="module")
def rebuilt(tmp_path_factory):
    """Each sweep's report and its new folder, from nothing but the outline and the records."""
    reports = {}
    for name in SWEEPS:
        source, folder = RESULTS / name, tmp_path_factory.mktemp(name)
        for path in [
            source / "sweep.json",
            *source.glob(archive.FILE),
            *source.glob("*/*/*/record.json"),
        ]:
            copy = folder / path.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy)
        reports[name] = write_report(folder), folder
    return reports


def test_no_committed_folder_goes_unchecked():
    assert {path.name for path in RESULTS.iterdir()} == set(SWEEPS)


@pytest.mark.parametrize("name", SWEEPS)
def test_the_records_are_finished_runs_of_what_is_declared_today(name):
    sweep, stored = load_sweep(SWEEPS[name]), read_sweep([RESULTS / name])
    outline = stored.outline
    for row, runs in stored.runs.items():
        config, base = (
            sweep.config(x, scale=outline.scale or None, settings=SETTINGS.get(name))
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
    block = text[text.index(f"| {first_heading} |") :].split("\n\n")[0]
    headings, _, *lines = (
        [cell.strip() for cell in line.split("|")[1:-1]] for line in block.splitlines()
    )
    return dict(zip(headings, map(list, zip(*lines, strict=True)), strict=True))


def test_the_docs_give_every_row_of_table_3_as_the_report_does(rebuilt):
    report, page = rebuilt["table3-multi30k"][0], page_table("Row")
    found = {(column.group, column.heading): column.cells for column in results(report)}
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
