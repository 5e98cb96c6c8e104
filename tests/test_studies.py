"""The studies with one seed and few steps: what holds exactly, and that each draws its figure."""

import importlib
import sys

import numpy as np
import pytest

from experiments.studies import common, readings


def findings_of(name, monkeypatch, steps=10):
    monkeypatch.setattr(common, "SEEDS", 1)
    findings, figure = importlib.import_module(f"experiments.studies.{name}").study(steps)
    assert all(plot.has_data() for plot in figure.axes)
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
    assert (tmp_path / "figure.svg").stat().st_size > 0


@pytest.mark.slow
def test_a_values_gradient_is_its_weight_and_a_discount_sets_its_decay(monkeypatch):
    monkeypatch.setattr("experiments.studies.gradients.GAMMAS", (0.7,))
    findings = findings_of("gradients", monkeypatch)
    assert findings["largest gap between a weight and its value's gradient"] < 1e-6
    assert findings["gamma 0.7: the gradient's factor for each step back"] == pytest.approx(
        0.7, 0.02
    )


@pytest.mark.slow
def test_a_causal_stack_is_at_chance_on_what_it_has_not_seen(monkeypatch):
    findings = findings_of("causality", monkeypatch)
    assert findings["reversal, causal, first half"] == pytest.approx(1 / 8, abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["explanation", "granger", "digits"])
def test_a_study_measures_and_draws(name, monkeypatch):
    assert len(findings_of(name, monkeypatch)) >= 4
