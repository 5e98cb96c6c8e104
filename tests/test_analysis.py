import dataclasses
import html
import json
import os
import re
import shutil
import subprocess
from argparse import Namespace

import flax.linen as nn
import jax
import numpy as np
import pytest

from attn_research import UserError, analysis, load_run, parts
from attn_research.analysis import Inspection, View
from attn_research.cli import inspection
from attn_research.cli.main import main
from attn_research.layers import Blockwise, MultiHeadAttention
from tests.models.test_reference import sinusoids
from tests.parts.examples import LANGUAGE_MODEL, SIZES, Squashed
from tests.support import PAIRS, assert_close, random_model, record_of

SOURCE, TARGET = PAIRS[60]
QK = ("query", "key")


@pytest.fixture(scope="module")
def model(run):
    return load_run(run, mesh="data=1")


def test_the_first_layers_map_is_the_softmax_of_its_own_projections(model):
    found = analysis.inspect(model, SOURCE, output=TARGET)
    params, ids = jax.device_get(model.params), [*model.encode([SOURCE])[0], 3]
    x = params["embedding"][ids] * 4 + sinusoids(len(ids), 16)
    layer = params["encoder"]["blocks_0"]["self_attention"]
    q, k = ((x @ layer[n]["kernel"] + layer[n]["bias"]).reshape(-1, 2, 4) for n in QK)
    assert_close(found.weights["encoder"][0], jax.nn.softmax(np.einsum("qhd,khd->hqk", q, k) / 2))
    assert found.weights["cross"].shape[2:] == (len(found.queries["cross"]), len(ids))
    assert not np.triu(found.weights["decoder"], 1).any()


def test_maps_are_the_same_whichever_kernel_computes_the_output(model):
    config = dataclasses.replace(model.model.config, encoder_kernel=Blockwise(4))
    other = dataclasses.replace(model, model=model.model.clone(config=config))
    assert_close(*(analysis.inspect(x, SOURCE, output=TARGET).weights for x in (model, other)))


def with_parts(model, config, **changes):
    module, params = random_model(model.model.vocab_size, **vars(config) | changes)
    return dataclasses.replace(model, model=module.clone(remat=True), params=params)


@dataclasses.dataclass(frozen=True)
class Wrapped(parts.Mixer):
    """Attention with fewer heads, inside a module that always goes through its cache."""

    def build(self, layer):
        return _Wrapped(layer)

    def empty_state(self, layer, *, batch, length):
        return parts.Attention().empty_state(layer, batch=batch, length=length)


class _Wrapped(nn.Module):
    layer: parts.Layer

    @nn.compact
    def __call__(self, x, places, state):
        return MultiHeadAttention.of(self.layer, heads=2).extend(x, places, state)


def test_grouped_queries_a_users_kernel_and_mixer_and_unequal_depths(model):
    other = with_parts(
        *(model, SIZES),
        **{"encoder_layers": 3, "kv_heads": 2, "encoder_kernel": Squashed()},
        pattern=(parts.LayerOverride(), parts.LayerOverride(mixer=Wrapped())),
    )
    found, ids = analysis.inspect(other, SOURCE, output=TARGET), [*model.encode([SOURCE])[0], 3]
    x = other.params["embedding"][ids] * 4 + sinusoids(len(ids), 16)
    layer = other.params["encoder"]["blocks_0"]["self_attention"]
    q, k = ((x @ layer[n]["kernel"] + layer[n]["bias"]).reshape(len(x), -1, 4) for n in QK)
    expected = jax.nn.sigmoid(np.einsum("qhd,khd->hqk", q, k[:, [0, 0, 1, 1]]))
    assert_close(found.weights["encoder"][0], expected * layer["kernel_params"]["gain"].mean())
    assert [len(x) for x in found.weights.values()] == [2, 3, 2]
    sums = found.weights["decoder"][1].sum(-1).mean(-1)
    np.testing.assert_allclose(sums, [1, 1, np.nan, np.nan], 1e-5)
    [shown] = View(found, kind="decoder").figure().axes[0].images
    assert_close(np.array(shown.get_array()), found.weights["decoder"][1, :2].mean(0))


def test_layers_without_attention_are_named_and_the_others_shown(model, caplog, tmp_path):
    other = with_parts(model, LANGUAGE_MODEL, pattern=LANGUAGE_MODEL.pattern[:3])
    found = analysis.inspect(other, SOURCE, output=TARGET)
    assert "no decoder attention weights in layers [0, 2, 3]" in caplog.text
    assert np.isnan(analysis.entropy(found.weights["decoder"])[[0, 2, 3]]).all()
    assert_close(found.weights["decoder"][1].sum(-1).mean(-1), np.ones(4))  # latent attention
    none = dataclasses.replace(found, weights={"decoder": found.weights["decoder"] * np.nan})
    figure = View(found, none).figure()
    assert "layer 1" in figure.get_suptitle()
    assert [text.get_text() for axes in figure.axes for text in axes.texts] == ["no weights"]
    View(found, none).save(tmp_path / "page.html")
    assert '"thousandths": [[], [], [], []]' in (tmp_path / "page.html").read_text("utf-8")
    with pytest.raises(UserError, match=r"layer 0 has no attention weights; \[1\] have"):
        View(found, layer=0)
    with pytest.raises(UserError, match="no layer has decoder attention weights"):
        View(none)
    importance = analysis.head_importance(other, [SOURCE], outputs=[TARGET])
    assert list(importance) == ["decoder/blocks_1/self_attention"]


def test_measures_on_maps_whose_answers_are_known():
    uniform, previous = np.full((4, 4), 0.25), np.eye(4, k=-1)
    heads = np.stack([uniform, previous])
    assert_close(analysis.entropy(heads), np.array([np.log(4), 0]))
    assert_close(analysis.mean_distance(heads), np.array([1.25, 1]))
    assert_close(analysis.group_mass(heads, {"a": [0, 1]})["a"], np.array([0.5, 2 / 3]))
    assert_close(analysis.group_gap(heads, [0, 1], [3]), np.array([0, 1 / 3]))
    with pytest.raises(ValueError, match="positions below 4"):
        analysis.group_mass(heads, {"a": [4]})


def test_saliency_and_occlusion_of_a_linear_score():
    weights, x = np.float32([[3, 4], [0, 0], [1, 0]]), np.full((3, 2), 2, np.float32)
    assert_close(analysis.gradient_saliency(lambda x: (x * weights).sum(), x), np.array([5, 0, 1]))
    assert_close(analysis.occlusion(lambda x: (x * weights).sum(), x), np.array([14, 0, 2]))


def test_the_scorer_and_head_importance_agree_with_the_runs_own_perplexity(model, run):
    nll, tokens = record_of(run)["sentences"]["ppl"][0]
    score, embeddings = analysis.input_scorer(model, SOURCE, output=TARGET)
    assert jax.jit(score)(embeddings) == pytest.approx(-nll, rel=1e-5)

    params = jax.tree.map(np.array, model.params)
    values = params["decoder"]["blocks_0"]["cross_attention"]["value"]
    values["kernel"][:, 4:], values["bias"][4:] = 0, 0
    score, _ = analysis.input_scorer(
        dataclasses.replace(model, params=params), SOURCE, output=TARGET
    )
    expected = np.exp(-jax.jit(score)(embeddings) / tokens) - np.exp(nll / tokens)
    found = analysis.head_importance(model, [SOURCE], outputs=[TARGET])
    assert found["decoder/blocks_0/cross_attention"][1] == pytest.approx(expected, abs=0.01)


def test_the_command_writes_figures_and_refuses_a_missing_head(run, tmp_path, capsys):
    arguments = ["inspect", str(run), "--text", "A $dog$.", "--mesh", "data=1", "--out"]
    assert main([*arguments, str(tmp_path / "map.pdf")]) == 0
    assert (tmp_path / "map.pdf").read_bytes().startswith(b"%PDF")
    assert main([*arguments, str(tmp_path / "map.gif")]) == 2
    assert "unknown kind of file" in capsys.readouterr().err
    with pytest.raises(UserError, match="head must be from 0 to 2"):
        View(made_up("a", 0), head=3)


def test_a_figure_names_runs_by_where_their_paths_differ():
    def titles(*runs, names=None):
        return [title for _, title in inspection._titles(Namespace(runs=runs, names=names))]

    runs = "/home/me/runs/base/seed-0", "/home/me/runs/A-h1/seed-0/"
    assert (titles(*runs), titles(runs[0])) == (["base", "A-h1"], [""])
    assert titles(*runs, names=["8 heads", "1 head"]) == ["8 heads", "1 head"]
    with pytest.raises(UserError, match="--names needs 2 names"):
        titles(*runs, names=["8 heads"])


def made_up(name, seed):
    random, words = np.random.default_rng(seed), ["</script><b>", "▁b"]
    weights = {kind: random.dirichlet([1, 1], (2, 3, 2)) for kind in ("cross", "decoder")}
    return Inspection(name, weights, dict.fromkeys(weights, words), dict.fromkeys(weights, words))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_clicking_through_the_page_in_a_browser(tmp_path):
    first, second = made_up("first", 0), made_up("second", 1)
    first.weights["cross"][1] = np.nan
    View(first, second).save(page := tmp_path / "page.html")
    clicks = """<script>
    const seen = [];
    const cross = [["cross", 0, 2], ["cross", 1, "mean"]];
    for (const choice of [...cross, ["decoder", 1, 0], ["decoder", 0, "mean"]]) {
      document.querySelectorAll("select").forEach((select, n) => {
        select.value = choice[n];
        select.dispatchEvent(new Event("change"));
      });
      for (const cell of document.querySelectorAll("td")) {
        cell.dispatchEvent(new Event("mouseenter"));
        seen.push(document.getElementById("readout").textContent);
      }
    }
    document.title = JSON.stringify(seen);
    </script>"""
    page.write_text(page.read_text("utf-8") + clicks, "utf-8")
    options = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    options += " disable-component-update disable-sync dump-dom" + " no-sandbox" * (
        os.geteuid() == 0
    )
    command = [
        "chromium",
        *(f"--{x}" for x in options.split()),
        f"--user-data-dir={tmp_path / 'u'}",
    ]
    done = subprocess.run([*command, page.as_uri()], capture_output=True, timeout=200, check=True)
    seen = json.loads(html.unescape(re.search("<title>(.*?)</title>", done.stdout.decode())[1]))
    choices = [
        lambda w: w["cross"][0, 2],
        lambda w: w["cross"][1].mean(0),
        lambda w: w["decoder"][1, 0],
        lambda w: w["decoder"][0].mean(0),
    ]
    expected = [choose(x.weights) for choose in choices for x in (first, second)]
    del expected[2]  # which has no weights, and so no table
    assert_close(np.array([float(x.split(": ")[1]) for x in seen]), np.ravel(expected), 0.002)
    assert seen[1].startswith("</script><b> → b")
