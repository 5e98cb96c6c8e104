import json
from collections.abc import Mapping

import pytest

from attn_research import SCALES, Claim, Row, Sweep, UserError, grid, load_sweep, run_sweep
from attn_research.core.scripts import built_in_files
from attn_research.core.specs import fingerprint
from attn_research.layers import Learned, Window
from attn_research.runs.sweep_folder.layout import run_folder
from attn_research.sweeps.selection import Selection
from tests.support import ROOT, attn


def expected_parameters(layers, d_model, d_ff, heads, d_k, d_v, vocab=40_960):
    attention = (d_model + 1) * heads * (2 * d_k + d_v) + (heads * d_v + 1) * d_model + 2 * d_model
    feed_forward = 2 * d_model * d_ff + d_ff + 3 * d_model
    return vocab * d_model + layers * (3 * attention + 2 * feed_forward)


BASE = {"layers": 6, "d_model": 512, "d_ff": 2048, "heads": 8, "d_k": 64, "d_v": 64}
# The paper's sizes, and where it prints one, its count in millions.
PAPER = {
    "base": ({}, 65),
    **{f"A-h{h}": ({"heads": h, "d_k": 512 // h, "d_v": 512 // h}, None) for h in (1, 4, 16, 32)},
    **{f"B-dk{n}": ({"d_k": n}, m) for n, m in ((16, 58), (32, 60))},
    **{f"C-n{n}": ({"layers": n}, m) for n, m in ((2, 36), (4, 50), (8, 80))},
    "C-d256": ({"d_model": 256, "d_k": 32, "d_v": 32}, 28),
    "C-d1024": ({"d_model": 1024, "d_k": 128, "d_v": 128}, 168),
    **{f"C-ff{n}": ({"d_ff": n}, m) for n, m in ((1024, 53), (4096, 90))},
    **dict.fromkeys(["D-drop0", "D-drop0.2", "D-ls0", "D-ls0.2", "E-learned"], ({}, None)),
    "big": ({"d_model": 1024, "d_ff": 4096, "heads": 16}, None),
}


def test_plan_gives_the_papers_parameter_counts_without_data(tmp_path):
    arguments = ["plan", "table3", "--scale", "paper", "--set", "data.vocab_size=40960", "--json"]
    planned = json.loads(attn(*arguments, cwd=tmp_path).stdout)
    counts = {name: expected_parameters(**BASE | sizes) for name, (sizes, _) in PAPER.items()}
    assert {row["row"]: row["params"] for row in planned} == counts
    assert all(round(counts[n] / 1e6) == printed for n, (_, printed) in PAPER.items() if printed)
    assert [row["steps"] for row in planned] == [100_000] * 19 + [300_000]


@pytest.mark.parametrize("name", [path.stem for path in (ROOT / "experiments").glob("*.py")])
def test_every_declared_row_is_valid_and_distinct_at_every_scale(name):
    sweep = load_sweep(name)
    for scale in sweep.base if isinstance(sweep.base, Mapping) else [None]:
        if scale in built_in_files("scales") and name != "questions":  # the others are about text
            continue
        if scale in ("mini", "proxy") and name == "table3":  # it needs 8 heads
            continue
        configs = sweep.configs(None, scale=scale, settings=None)
        assert len(set(map(fingerprint, configs.values()))) == len(configs)
        if name not in ("modern", "proxy", "published", "quarter"):  # a base may have their rows
            assert len(configs) == len(sweep.named_rows)
        assert len(configs) > 1 or name == "tiny"  # which repeats one published run


def test_rows_are_relative_to_the_base_as_it_is_set():
    sweep = load_sweep("table3")
    assert sweep.config("C-n8", scale="small").model.layers == 4
    assert sweep.config("C-n8", settings={"model.layers": 9}).model.layers == 12
    assert sweep.config("big", scale="small").train.steps == SCALES["small"].train.steps


def test_a_grid_names_its_rows():
    rows = grid({"model.heads": [2, 4], "model.encoder_mask": [Window(3)]})
    assert list(rows) == [f"heads={n} encoder_mask=Window(size=3)" for n in (2, 4)]
    assert Sweep(rows=rows).config(next(iter(rows))).model.heads == 2
    with pytest.raises(UserError, match="limited to 10,000"):
        grid({str(axis): range(100) for axis in range(9)})


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ({"a": {"model.dropout": 0.1}}, {}, "row a changes nothing"),
        ({"a": {"train.log_every": 3}}, {}, "row a changes nothing"),
        ({"a": {"model.heads": 2}, "b": {"model.head": 2}}, {}, "row b: .*did you mean"),
        ({"a": {"model.heads": 2}, "b": {"model.positions": Learned(4)}}, {}, "positions has 4"),
        ({"A-h1": {"model.heads": 1}}, {"rows": ["a-h11"]}, "did you mean 'A-h1'"),
        ({}, {"scale": "smal"}, "did you mean 'small'"),
        ({}, {"seeds": 10**9}, "limited to 10,000 runs"),
        ({}, {"mesh": "model=2"}, "unknown mesh axis"),
    ],
)
def test_every_row_is_checked_before_any_is_trained(rows, options, message, tmp_path):
    with pytest.raises(UserError, match=message):
        run_sweep(Sweep(rows=rows), out=tmp_path, **options)
    assert not list(tmp_path.iterdir())


def test_a_cell_that_equals_the_base_is_the_baseline():
    sweep = Sweep(rows=grid({"model.heads": [4, 8]}))
    assert list(Selection(sweep).runs) == ["base", "heads=4"]
    assert list(Selection(sweep, rows=["heads=8"]).runs) == ["base"]


def test_long_names_are_shortened_and_stay_apart(tmp_path):
    paths = [
        "attention_dropout",
        "activation_dropout",
        "norm_epsilon",
        "logit_scale",
        "temperature",
    ]
    rows = grid({f"model.{path}": [0.125, 0.25] for path in paths})
    assert next(iter(rows)) == "ad=0.125 ad=0.125 ne=0.125 ls=0.125 t=0.125"
    rows |= grid({"data.source": ["猫" * 50 + end for end in "ab"]})
    assert max(len(name.encode()) for name in Sweep(rows=rows).named_rows) <= 80
    assert len(rows) == 34
    for end in "ab":
        run_folder(tmp_path, "猫" * 300 + end, 0).mkdir(parents=True)


HEADS = {"model.heads": 2}


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: Sweep(rows={"a": Row(HEADS, at_scale={"papr": {}})}), "did you mean 'paper'"),
        (
            lambda: Sweep(base=SCALES["demo"], rows={"a": Row(HEADS, at_scale={"paper": {}})}),
            "has one base config",
        ),
        (lambda: Sweep(rows={"pre-norm": HEADS}, baseline="pre-nrom"), "did you mean 'pre-norm'"),
        (lambda: Sweep(rows={"rotary": HEADS}, baseline="rotry"), "did you mean 'rotary'"),
        (lambda: grid({"model.heads": [1], "model.d_k": []}), "model.d_k has no values"),
        (lambda: grid({"model.norm": "rms"}), "must be a list of values"),
        (
            lambda: Sweep(
                rows=grid({"model.encoder_mask.size": [2]}) | grid({"model.decoder_mask.size": [2]})
            ),
            "two grids give different rows the name 'size=2'",
        ),
        (lambda: Row({}, published={"BLEU": "25.8"}), "published BLEU must be a number"),
        (lambda: Row({}, published={"BLEU": None}), "published BLEU must be a number"),
    ],
)
def test_nothing_declared_is_ignored(declare, message):
    with pytest.raises(UserError, match=message):
        declare()


def test_declarations_that_only_look_like_mistakes():
    assert "heads=8" in Sweep(rows={"heads=2": HEADS}, baseline="heads=8").named_rows
    twice = grid({"model.heads": [2]}) | grid({"model.heads": [2, 4]})
    assert list(Sweep(rows=twice).named_rows) == ["base", "heads=2", "heads=4"]


def test_a_mistake_in_a_declaration_names_its_line(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import attn_research\nsweep = attn_research.Sweep(rows=[])\n"
    )
    with pytest.raises(UserError, match="mine.py, line 2: rows must map"):
        load_sweep(tmp_path / "mine.py")
    with pytest.raises(UserError, match="unknown row 'b'"):
        Sweep(rows={}, claims=[Claim("text", {"b": "worse"})])
