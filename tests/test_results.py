"""The published results follow from the committed records, and those from today's declarations."""

import csv
import shutil

import pytest

from attn_research import load_sweep, write_report
from attn_research.report.folder import read_runs
from attn_research.runs.identity import row_fingerprint
from tests.support import ROOT

RESULTS = ROOT / "experiments/results"
SWEEPS = {"table3-multi30k": "table3", "tiny-multi30k": "tiny"}


@pytest.fixture(scope="module")
def rebuilt(tmp_path_factory):
    """Each sweep's report and its new folder, from nothing but the outline and the records."""
    reports = {}
    for name in SWEEPS:
        source, folder = RESULTS / name, tmp_path_factory.mktemp(name)
        for path in [source / "sweep.json", *source.glob("runs/*/*/record.json")]:
            copy = folder / path.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy)
        reports[name] = write_report(folder), folder
    return reports


def cells(path):
    def value(text):
        try:
            return float(text)
        except ValueError:
            return text

    return [value(cell) for row in csv.reader(path.read_text("utf-8").splitlines()) for cell in row]


@pytest.mark.parametrize("name", SWEEPS)
def test_the_records_are_finished_runs_of_what_is_declared_today(name):
    sweep, (outline, rows) = load_sweep(SWEEPS[name]), read_runs([RESULTS / name])
    for row, runs in rows.items():
        declared = row_fingerprint(sweep.config(row, scale=outline.scale or None))
        assert {(run.record.finished, run.record.fingerprint) for run in runs} == {(True, declared)}


@pytest.mark.parametrize("name", SWEEPS)
@pytest.mark.parametrize("file", ["results.csv", "differences.csv"])
def test_the_committed_tables_follow_from_the_records(rebuilt, name, file):
    assert cells(RESULTS / name / file) == pytest.approx(cells(rebuilt[name][1] / file))


def test_the_docs_quote_transformer_tinys_record(rebuilt):
    [row] = rebuilt["tiny-multi30k"][0].rows
    dev, test = (f"{row.record.metrics[name]:.2f}" for name in ("dev_bleu", "test_bleu"))
    assert f"| {dev} | **{test}** |" in (ROOT / "docs/results.md").read_text("utf-8")
    assert f"{test} BLEU" in (ROOT / "README.md").read_text("utf-8")
