"""The published results follow from the committed records, and those from today's declarations.

`python -m benchmarks.tables` renews the CSV files and the pages.
"""

import re
from unittest import mock

import numpy as np
import pytest
from scipy import stats

from attn_research import LongContext, load_sweep, override, parts, write_report
from attn_research.parts.catalogue import CATALOGUE
from attn_research.runs.identity import row_fingerprint
from attn_research.runs.sweep_folder.layout import size_folder
from attn_research.runs.sweep_folder.outline import Outline
from attn_research.runs.sweep_folder.reading import read_sweep
from attn_research.sweeps.ladder import resized
from attn_research.sweeps.sizing import matched
from attn_research.sweeps.tuning import at_rate
from benchmarks import ingredients, tables
from benchmarks.tables.results import RESULTS, read_all
from tests.support import ROOT, cells

SWEEPS = {
    "alibi-8-heads": "modern",
    "calibration": "calibration",
    "calibration-screen": "calibration",
    "checks-proxy": "proxy",
    "compare-h100": "modern",
    "compare-mini": "modern",
    "compare-proxy": "published",
    "demo": "demo",
    "first-dynamic-tanh": "published",
    "kyoto-proxy": "proxy",
    "ladder-mini": "modern",
    "long-context-mini": "modern",
    "modern-mini": "modern",
    "narang-mini": "narang",
    "published": "published",
    "quarter-proxy": "quarter",
    "questions-images": "questions",
    "table3-h100": "table3",
    "table3-multi30k": "table3",
    "tiny-multi30k": "tiny",
    "today-mini": "today",
}
SETTINGS = {
    "alibi-8-heads": {"model.heads": 8, "model.d_k": 8, "model.d_v": 8},
    "calibration-screen": {"score_test": True},
    "long-context-mini": {"metrics": (LongContext(2), LongContext(4))},
}


# On the paper's block, these ran without a part of their recipe, which the catalogue's rows have.
BARE = {
    "sublayer-norm": {"model.wiring": parts.SublayerNorm()},
    "latent-attention": {"model.mixer": parts.LatentAttention()},
    "moe": {"model.feed_forward": parts.Experts()},
    "dynamic-tanh": {"model.pre_norm": True, "model.normaliser": parts.DynamicTanh()},
    "rezero": {"model.wiring": parts.ReZero()},
    "deepnorm": {"model.wiring": parts.DeepNorm(), "model.initialisation": parts.DeepNormInit()},
}


def declared_config(sweep, row, scale, settings):
    if row in BARE and scale not in ("proxy", "quarter"):
        others = {k: x for k, x in sweep.named_rows[row].changes.items() if k not in CATALOGUE[row]}
        return override(sweep.config("base", scale=scale, settings=settings), BARE[row] | others)
    return sweep.config(row, scale=scale, settings=settings)


def no_plots():
    """Rendering them would take most of a report's time."""
    return mock.patch("matplotlib.figure.Figure.savefig", lambda _, to, **__: to.write(b"<svg/>"))


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    with no_plots():
        return read_all(tmp_path_factory.mktemp("results"))


def test_no_committed_folder_goes_unchecked():
    assert {path.name for path in RESULTS.iterdir() if path.is_dir()} == set(SWEEPS)


@pytest.mark.parametrize(
    ("name", "size"),
    [(name, size) for name in SWEEPS for size in (1, *Outline.read(RESULTS / name).sizes)],
)
def test_the_records_are_finished_runs_of_what_is_declared_today(name, size):
    sweep, stored = load_sweep(SWEEPS[name]), read_sweep([size_folder(RESULTS / name, size)])
    outline = stored.outline
    scale = None if ".py" in outline.scale else outline.scale or None
    for row, runs in stored.runs.items():
        config, base = (
            resized(declared_config(sweep, x, scale, SETTINGS.get(name)), size)
            for x in (row, outline.baseline)
        )
        if name == "first-dynamic-tanh":
            config = override(config, {"model.initialisation": base.model.initialisation})
        if match := outline.matched_on.get(row, outline.match):
            config = matched(config, base, match) or config
        if outline.tuned_from:
            config = at_rate(config, runs[0].record.peak_rate)
        declared = row_fingerprint(config)
        assert {(run.record.finished, run.record.fingerprint) for run in runs} == {(True, declared)}


def test_the_changes_since_2017_are_rows_of_their_sweep(found):
    not_run = "canon delta-net-hybrid embedding-shortcut hyper-connections kv-conv lion looped soap"
    not_run += " multi-token-prediction mqa schedule-free"
    assert {*found["modern-mini"].rows, *not_run.split()} == {"base", *load_sweep("modern").rows}


def test_the_committed_tables_follow_from_the_records(found):
    for name, results in found.items():
        committed = {path.name for path in results.source.glob("*.csv")}
        assert committed >= {"results.csv", "differences.csv"}
        for file in committed:
            expected = pytest.approx(cells(results.folder / file))
            assert cells(results.source / file) == expected, f"{name}/{file}"


def test_the_pages_hold_the_figures_that_the_records_give(found):
    generated = tables.blocks(found)
    texts = [page.read_text("utf-8") for page in tables.PAGES]
    assert {x[2] for text in texts for x in tables.BLOCK.finditer(text)} == set(generated)
    for text in texts:
        emptied = tables.BLOCK.sub(r"\1?\3", text)
        assert emptied != text
        assert tables.rewritten(emptied, generated) == text


def test_the_readme_quotes_the_comparison_as_it_is_printed(found):
    results, readme = found["compare-proxy"], (ROOT / "README.md").read_text("utf-8")
    table, sentence = re.search(r"(?s)```text\n(.*?)```", readme)[1].split("\n\n")
    assert table in str(results.report)
    assert " ".join(sentence.split()) == results.sentence()


def test_real_records_condensed_give_the_same_intervals_in_a_few_kilobytes_each(found, tmp_path):
    results = found["table3-multi30k"]
    with no_plots():
        write_report(results.source, out=tmp_path / "sent", records=True)
        write_report(tmp_path / "sent", out=tmp_path / "again")
    expected = pytest.approx(cells(results.folder / "differences.csv"))
    assert cells(tmp_path / "again/differences.csv") == expected
    assert (tmp_path / "sent/records.jsonl.xz").stat().st_size < 4000 * len(results.runs)


def test_the_whole_less_its_parts_is_a_paired_t_interval_widened_for_the_dev_text(found):
    modern, today = found["modern-mini"], found["today-mini"]
    runs = {(x["row"], int(x["seed"])): float(x["dev_loss"]) for x in (*modern.runs, *today.runs)}

    def loss(row):
        return np.array([runs[row, seed] for seed in range(5)])

    names = [x.removeprefix("without ") for x in today.rows if x.startswith("without ")]
    sums = {
        ingredients.FIRST: sum(loss(x) - loss("base") for x in names),
        ingredients.LAST: sum(loss("today") - loss(f"without {x}") for x in names),
    }
    effects = ingredients.effects(modern.report, today.report)
    for way, total in sums.items():
        low, high = stats.ttest_rel(loss("today") - loss("2017"), total).confidence_interval()
        excess = effects[way][ingredients.EXCESS]
        assert excess.estimate == pytest.approx((low + high) / 2, abs=1e-5)
        assert 1 < excess.margin / ((high - low) / 2) < 1.1


def test_the_readmes_headline_figures_are_those_of_the_generated_tables():
    readme, page = ((ROOT / x).read_text("utf-8") for x in ("README.md", "docs/results.md"))
    generated = "".join(re.findall(r"(?s)<!-- \w+: .*?-->(.*?)<!-- ", page))
    figures = re.findall(r"([\d.]+) BLEU|([+−][\d.]+) in (?:perplexity|BLEU)", readme)
    assert len(figures) == 3
    assert [x for x in map("".join, figures) if x not in generated] == []
