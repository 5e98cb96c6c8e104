"""The studies with one seed and few steps: their findings, and that each draws its figure."""

import importlib
import json
import sys

import numpy as np
import pytest

from experiments.studies import causality, common, readings


def findings_of(name, monkeypatch, steps=10, empty_panels=0):
    monkeypatch.setattr(common, "SEEDS", 1)
    findings, figure = importlib.import_module(f"experiments.studies.{name}").study(steps)
    assert sum(not plot.has_data() for plot in figure.axes) == empty_panels
    assert all(np.isfinite(values).all() for values in findings.values())
    return findings


def test_attention_is_a_nearest_neighbour_rule_and_one_sided_transport(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(sys, "argv", ["study", str(tmp_path / "figure.svg")])
    common.command(readings.study)
    findings = dict(line.split(": ") for line in capsys.readouterr().out.splitlines())
    assert findings["agreement with the nearest neighbour"].endswith(" 1.0]")
    assert float(findings["largest gap from transport with rows fixed"]) < 1e-4
    assert float(findings["largest gap from transport with rows and columns fixed"]) > 0.1
    spectral = max(json.loads(findings["spectral clustering"]))
    assert spectral < float(findings["spectral clustering of ten nearest neighbours"])
    assert (tmp_path / "figure.svg").stat().st_size > 0


@pytest.mark.slow
def test_a_values_gradient_is_its_weight_and_a_discount_sets_its_decay(monkeypatch):
    monkeypatch.setattr("experiments.studies.gradients.GAMMAS", (0.7,))
    findings = findings_of("gradients", monkeypatch)
    assert findings["largest gap between a weight and its value's gradient"] < 1e-6
    assert findings["gamma 0.7: the gradient's factor for each step back"] == pytest.approx(
        0.7, 0.02
    )
    assert 0.85 < findings["rank correlation of a weight and its key's gradient"] < 0.95


@pytest.mark.slow
def test_causality_costs_only_the_answers_asked_too_early_and_every_head_copies(monkeypatch):
    """Palindromes take too many steps to learn here."""
    monkeypatch.setattr(causality, "TASKS", (causality.reversal,))
    findings = findings_of("causality", monkeypatch, 250, empty_panels=1)
    assert findings["reversal, causal, first half"] == pytest.approx(1 / 8, abs=0.02)
    assert findings["reversal, causal, last position"] > 0.95
    assert findings["reversal, bidirectional, first half"] > 0.95
    assert findings["copy then reverse, accuracy"] > 0.95
    for stage in ("copying", "reversing"):
        assert findings[f"each head's weight on the answer, {stage}"].min() > 0.4


@pytest.mark.slow
def test_only_the_first_layers_attention_fails_to_explain(monkeypatch):
    findings = findings_of("explanation", monkeypatch, 400)

    def on_a_cause(method):
        return sum(findings[f"{method} ranks the {x} first"] for x in ("answer", "marker"))

    assert findings["accuracy"] > 0.99
    assert on_a_cause("first layer's attention") < 0.6
    assert min(map(on_a_cause, ("last layer's attention", "saliency", "occlusion"))) > 0.95
    assert findings["occlusion ranks the marker first"] > 0.15


@pytest.mark.slow
def test_every_method_finds_the_parent_but_only_leaving_out_clears_the_rest(monkeypatch):
    findings = findings_of("granger", monkeypatch, 200)
    assert findings["error from its own past"] > 1.5
    assert findings["error from every past"] == pytest.approx(1, abs=0.1)  # the noise
    for method in ("attention", "gain over its own past", "loss when left out"):
        assert findings[f"{method}: parents found, of 4"] == 4
    for relative in ("grandparent", "child"):
        assert abs(findings[f"loss when left out: {relative}"]) < 0.03
        assert findings[f"attention: {relative}"] > 0.08


@pytest.mark.slow
def test_digits_need_positions_and_simple_methods_do_as_well(monkeypatch):
    findings = findings_of("digits", monkeypatch, 150)
    assert findings["without positions"] + 0.15 < findings["Transformer"] > 0.85
    assert findings["logistic regression"] == pytest.approx(0.969, abs=0.005)
    assert findings["nearest neighbour"] == pytest.approx(0.982, abs=0.001)
