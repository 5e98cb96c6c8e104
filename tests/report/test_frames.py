"""A report's data frames, against stored CSV files and records."""

import dataclasses
import io
import re
import shutil
import sys

import pytest

from attn_research import Report, UserError, write_report
from attn_research.report.summary import read_report
from tests.support import ROOT, record_of

STORED = ROOT / "tests/stored/format-2"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    return write_report(shutil.copytree(STORED, tmp_path_factory.mktemp("frames") / "sweep"))


@pytest.fixture
def pandas():
    return pytest.importorskip("pandas")


@pytest.mark.parametrize("name", ["runs", "differences", "tuning", "sizes"])
def test_a_frame_holds_what_the_csv_file_does(report, name, pandas):
    folder = report.rows[0].runs[0].folder.parents[2]
    stored, frame = (
        pandas.read_csv(folder / f"{name.replace('runs', 'results')}.csv"),
        report.frame(name),
    )
    assert set(frame.select_dtypes("number")) >= set(stored.dropna(axis=1).select_dtypes("number"))
    pandas.testing.assert_frame_equal(
        pandas.read_csv(io.StringIO(frame.to_csv(index=False))), stored
    )


def test_curves_are_the_records(report, pandas):
    found = report.frame("curves").query("row == 'swiglu' and seed == 1")
    curve = record_of(STORED / "runs/swiglu/seed-1")["curve"]
    assert curve and found[["step", "loss", "dev_loss"]].to_numpy().tolist() == curve


def test_names_are_as_typed_and_what_is_unknown_is_nan(pandas):
    report = Report(**vars(read_report([STORED])))
    row, report.tuning = report.rows[1], {}
    row.name, found = "=1+1", row.differences["ppl"]
    row.differences["ppl"] = dataclasses.replace(found, margin=None)
    frame = report.frame("differences")
    assert list(frame.row) == ["=1+1"]
    assert frame.low.dtype == float and frame.low.isna().all()
    assert report.frame("tuning").query("peak_rate > 0").empty


def test_a_wrong_name_and_a_missing_extra_are_explained(report, monkeypatch):
    with pytest.raises(UserError, match="did you mean 'curves'"):
        report.frame("curve")
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(UserError, match=re.escape('pip install ".[frames]"')):
        report.frame("runs")


def test_a_notebook_gets_the_page_and_the_printed_table(report):
    assert "Was the baseline tuned?" in report._repr_html_()
    assert repr(report) == str(report)
    assert "swiglu" in repr(report) and "Record(" not in repr(report)
