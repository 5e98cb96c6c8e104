"""Exported models, as the tools that they are for read them."""

import dataclasses
import importlib.util
import json
import unicodedata

import jax
import numpy as np
import pytest
import safetensors.numpy
import sentencepiece
import tokenizers
from flax import traverse_util

from attn_research import (
    SCALES,
    LanguageModelling,
    ModelConfig,
    Parsing,
    RunConfig,
    UserError,
    export_run,
    load_pretrained,
    override,
    parts,
)
from attn_research.cli.main import main
from attn_research.core.specs import from_json
from attn_research.layers import ALiBi, Blockwise, Learned, Plain, Rotary, Window
from attn_research.layers.positions import StretchedRotary
from attn_research.layers.tokens import Tokens
from attn_research.text.data.hub_tokenizer import HubTokenizer
from attn_research.text.data.tokenizer import BOS, EOS, Tokenizer
from attn_research.text.tasks.evaluate import Evaluator
from attn_research.tools.export import fit, to_ctranslate2, to_safetensors, to_transformers
from attn_research.tools.export.source import Exported
from attn_research.tools.export.tokenizer import tokenizer_json
from attn_research.training.mesh import Layout
from experiments.modern import sweep as modern
from tests.support import MODEL, PAIRS, random_model, weights_of

LLAMA = {"activation": "silu", "gated": True, "pre_norm": True, "norm": "rms", "biases": False}
LLAMA |= {"positions": Rotary(), "decoder_only": True}
LINES = [line for pair in PAIRS[:100] for line in pair]
AWKWARD = [
    *("", " ", "  two  spaces ", "a\tb", "▁", "▁a ▁ b▁", "猫 🐈 café", "cafe\u0301", "<0x41>"),
    *("a\nb", "\n\n a\n", "a\r\nb", "a\n▁b", "\0", "a . b , do n't", "aaaaaaa eeeee"),
]


@pytest.fixture(scope="module")
def tokenizer():
    return Tokenizer.train(LINES, vocab_size=400, unit="subword")


def source_of(tokenizer, task=None, **changes):
    model, params = random_model(tokenizer.vocab_size, **changes)
    task = task or (LanguageModelling() if model.config.decoder_only else RunConfig().task)
    return Exported(RunConfig(model=model.config, task=task), params, tokenizer, LINES)


def text_model(source):
    return Evaluator(source.config, source.tokenizer, Layout.of("data=1")).text_model(source.params)


def logits_of(ours, *sides):
    return jax.jit(ours.model.apply)({"params": ours.params}, *map(Tokens.padded, sides))


def test_safetensors_holds_the_weights_config_and_tokenizer(run, config, tmp_path, capsys):
    assert main(["export", str(run), "--format", "safetensors", "--out", str(tmp_path)]) == 0
    assert "config.json, model.safetensors, tokenizer.model" in capsys.readouterr().out
    stored = safetensors.numpy.load_file(tmp_path / "model.safetensors")
    np.testing.assert_equal(stored, traverse_util.flatten_dict(weights_of(run), sep="/"))
    settings = json.loads((tmp_path / "config.json").read_text())
    assert from_json(RunConfig, settings["config"]) == config
    assert (settings["format"], settings["vocab_size"]) == (1, len(stored["embedding"]))
    assert (tmp_path / "tokenizer.model").read_bytes() == (run / "tokenizer.model").read_bytes()


def test_safetensors_keeps_the_shapes_of_a_parts_parameters(tokenizer, tmp_path):
    source = source_of(tokenizer, wiring=parts.ReZero(), feed_forward=parts.Experts())
    to_safetensors.convert(source)(tmp_path)
    stored = safetensors.numpy.load_file(tmp_path / "model.safetensors")
    flat = traverse_util.flatten_dict(source.params, sep="/")
    assert stored.keys() == flat.keys()
    for path, weight in flat.items():
        np.testing.assert_array_equal(stored[path], weight, strict=True)


def test_nothing_is_overwritten(run, tmp_path):
    (kept := tmp_path / "config.json").write_text("mine")
    with pytest.raises(UserError, match="is not empty .it has config.json"):
        export_run(run, out=tmp_path)
    with pytest.raises(UserError, match="is a file"):
        export_run(run, out=kept)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_failed_export_leaves_no_file(run, tmp_path, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(to_safetensors, "save_json", full)  # after the weights are written
    with pytest.raises(OSError, match="No space"):
        export_run(run, out=tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_refusal_exits_2_and_makes_no_folder(run, tmp_path, capsys):
    out = tmp_path / "out"
    assert main(["export", str(run), "--format", "transformers", "--out", str(out)]) == 2
    assert "model.d_k=4 (it needs d_model / heads = 8)" in capsys.readouterr().err
    assert not out.exists()


def test_a_missing_library_names_the_extra(run, tmp_path, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    with pytest.raises(UserError, match=r"needs ctranslate2: pip install \".\[export\]\""):
        export_run(run, out=tmp_path, format="ctranslate2")


@dataclasses.dataclass(frozen=True)
class Sharper(Plain):
    pass


@pytest.mark.parametrize(
    ("tool", "changes", "named"),
    [
        (to_transformers, {"pre_norm": True, "gated": True}, r"gated=True\) .*wiring=PreNorm"),
        (to_transformers, {"norm_epsilon": 1e-3}, "norm_epsilon"),
        (to_transformers, {"positions": Learned()}, "positions=Learned"),
        (to_transformers, {"temperature": 1.0}, "temperature"),
        (to_transformers, {"cross_kernel": Sharper()}, "cross_kernel=Sharper"),
        (to_transformers, {"decoder_only": True}, "Llama cannot hold .*positions=Sinusoidal"),
        (to_transformers, LLAMA | {"decoder_mask": Window(4)}, "decoder_mask=Window"),
        (to_transformers, LLAMA | {"attention": (parts.QKNorm(0.1),)}, "attention=.QKNorm"),
        (to_transformers, LLAMA | {"d_v": 6}, "d_v=6"),
        (to_transformers, LLAMA | {"heads": 5}, "heads=5"),
        (to_ctranslate2, {"positions": ALiBi()}, "positions=ALiBi"),
        (to_ctranslate2, {"kv_heads": 1}, "kv_heads=1"),
        (to_ctranslate2, {"decoder_only": True}, "decoder_only=True"),
    ],
)
def test_a_model_that_does_not_fit_is_refused_by_name(tokenizer, tool, changes, named):
    config = RunConfig(model=dataclasses.replace(MODEL, **changes))
    with pytest.raises(UserError, match=named):
        tool.convert(Exported(config, {}, tokenizer, []))


def test_only_the_known_modern_rows_pass_for_marian(tokenizer):
    fitting = set()
    for name, row in modern.rows.items():
        config = override(SCALES["small"], getattr(row, "changes", row))
        try:
            to_transformers.convert(Exported(config, {}, tokenizer, []))
            fitting.add(name)
        except UserError as error:
            assert "Marian cannot hold model." in str(error)
    trained_otherwise = {
        "depth-scaled-init",
        "z-loss",
        "adamw",
        "muon",
        "soap",
        "lion",
        "schedule-free",
        "wsd",
    }
    assert fitting == {"gelu", "no-biases", "untied"} | trained_otherwise


def test_a_field_added_later_is_refused():
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Later(ModelConfig):
        loops: int = 1

    fit.check_fit(Later(), "a tool", {})
    with pytest.raises(UserError, match=r"model.loops=2 \(it needs 1\)"):
        fit.check_fit(Later(loops=2), "a tool", {})


def test_a_task_that_does_not_fit_is_refused_by_name(tokenizer):
    with pytest.raises(UserError, match="task=Parsing"):
        to_transformers.convert(Exported(RunConfig(task=Parsing()), {}, tokenizer, []))
    with pytest.raises(UserError, match="task=LanguageModelling"):
        to_ctranslate2.convert(source_of(tokenizer, **LLAMA))


@pytest.mark.parametrize("unit", ["subword", "character"])
@pytest.mark.parametrize(
    ("task", "starts"),
    [(RunConfig().task, False), (LanguageModelling(), False), (LanguageModelling(), True)],
)
def test_the_tokenizer_gives_our_ids_and_our_text(unit, task, starts):
    ours = Tokenizer.train(LINES, vocab_size=400, unit=unit, starts=starts)
    config = RunConfig(model=dataclasses.replace(MODEL, decoder_only=True), task=task)
    source = Exported(config, {}, ours, [])
    theirs = tokenizers.Tokenizer.from_str(json.dumps(tokenizer_json(source)))
    model, texts = text_model(source), [*AWKWARD, *PAIRS[200], *PAIRS[201]]
    for text, ids in zip(texts, model.encode(texts), strict=True):
        marked = [*ids, EOS, BOS] if source.translates else ids
        assert theirs.encode(text).ids == marked, text
        assert (ids[:1] == [BOS]) == starts
        plain = unicodedata.normalize("NFC", text).strip() if source.translates else text
        assert theirs.decode(marked) == plain


def test_a_tokenizer_that_would_cut_differently_is_refused():
    ours = Tokenizer.train(LINES, vocab_size=400, unit="subword", whole_words=["(NP-SBJ"])
    with pytest.raises(UserError, match="tokenizer: it would cut 'a .NP-SBJ'"):
        tokenizer_json(Exported(RunConfig(), {}, ours, ["a (NP-SBJ"]))


UNUSUAL = {
    "activation": "gelu_tanh",
    "biases": False,
    "encoder_layers": 1,
    "logit_scale": 0.5,
    "scale_embeddings": False,
    "tie_output": False,
    "decoder_kernel": Blockwise(),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {},
        UNUSUAL,
        {"pre_norm": True, "norm": "rms", "norm_epsilon": 0.1, "gated": True, "activation": "silu"},
        {"positions": Learned(32), "activation": "gelu", "norm_epsilon": 0.1},
    ],
)
def test_ctranslate2_gives_our_probabilities(tokenizer, changes, tmp_path):
    ctranslate2 = pytest.importorskip("ctranslate2")
    source = source_of(tokenizer, **changes)
    to_ctranslate2.convert(source)(tmp_path)
    pieces = sentencepiece.SentencePieceProcessor(str(tmp_path / "tokenizer.model"))
    cut = [[pieces.encode(text, out_type=str)] for text in PAIRS[0]]
    [theirs] = ctranslate2.Translator(str(tmp_path), compute_type="float32").score_batch(*cut)
    read, written = tokenizer.encode(PAIRS[0])
    logits = logits_of(text_model(source), [[BOS, *written]], [[*read, EOS]])
    expected = np.asarray(jax.nn.log_softmax(logits))[0, range(len(written) + 1), [*written, EOS]]
    np.testing.assert_allclose(theirs.log_probs, expected, atol=1e-4)


def loaded(source, folder):
    pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers")
    to_transformers.convert(source)(folder)
    kind = "CausalLM" if source.config.model.decoder_only else "Seq2SeqLM"
    load = getattr(transformers, f"AutoModelFor{kind}").from_pretrained
    model, problems = load(folder, output_loading_info=True)
    assert not any(problems.values()), problems
    model.save_pretrained(folder / "again")  # as after fine-tuning there
    return load(folder / "again"), transformers.AutoTokenizer.from_pretrained(folder)


@pytest.mark.slow
@pytest.mark.parametrize("changes", [{}, UNUSUAL])
def test_marian_gives_our_logits(tokenizer, changes, tmp_path):
    source = source_of(tokenizer, **changes)
    # A faint stream, in which the difference between the two epsilons would show.
    for stack in ("encoder", "decoder"):
        block = source.params[stack]["blocks_0"]
        for faint in (block["self_attention_norm"], block["feed_forward"]["out"]):
            faint.update({name: weight * 0.01 for name, weight in faint.items()})
    (theirs, their_tokenizer), ours = loaded(source, tmp_path), text_model(source)
    texts = [PAIRS[0][0], " a </s> <unk> cafe\u0301"]
    inputs = their_tokenizer(texts, padding=True, return_tensors="pt")
    written = [[BOS, *ids[:4]] for ids in tokenizer.encode(PAIRS[1])]
    found = theirs(**inputs, decoder_input_ids=inputs.input_ids.new_tensor(written)).logits
    expected = logits_of(ours, written, [[*ids, EOS] for ids in ours.encode(texts)])
    np.testing.assert_allclose(found.detach(), expected, atol=1e-4)
    if not changes:
        greedy = theirs.generate(**inputs, max_new_tokens=6)[:, 1:].tolist()
        assert greedy == [list(best.ids) for [best] in ours.search(texts, beam=1, max_tokens=6)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"attention": (parts.QKNorm(0.1),), "norm_epsilon": 0.1, "kv_heads": 2, "heads": 4}
        | {"d_k": 6, "d_v": 6, "positions": StretchedRotary(50, 4, 20, 1, 2)}
        | {"tie_output": False, "logit_scale": 0.5},
    ],
)
def test_llama_gives_our_logits(tokenizer, changes, tmp_path):
    source = source_of(tokenizer, **LLAMA | changes)
    (theirs, their_tokenizer), ours = loaded(source, tmp_path), text_model(source)
    texts = ["\n".join(PAIRS[0]) + " <s>", "The"]
    found = theirs(**their_tokenizer(texts[0], return_tensors="pt")).logits
    np.testing.assert_allclose(found.detach(), logits_of(ours, ours.encode(texts[:1])), atol=1e-4)
    if not changes:
        inputs = their_tokenizer(texts, padding=True, return_tensors="pt")
        greedy = theirs.generate(**inputs, max_new_tokens=6)[:, -6:].tolist()
        assert greedy == [list(best.ids) for [best] in ours.search(texts, beam=1, max_tokens=6)]
        [[best]] = load_pretrained(tmp_path, mesh="data=1").search(["The"], beam=1, max_tokens=6)
        assert list(best.ids) == greedy[1]


@pytest.fixture(scope="module")
def pretrained():
    """Like Llama 3's, as stored by a run that read each line by itself and with no start token."""
    hub = tokenizers.Tokenizer(tokenizers.models.BPE())
    hub.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    hub.decoder = tokenizers.decoders.ByteLevel()
    hub.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", None, [("<s>", 0)])
    alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=390, special_tokens=["<s>"], initial_alphabet=alphabet, show_progress=False
    )
    hub.train_from_iterator((f"{line}\n\n" for line in LINES), trainer)
    fields = {"format": 1, "vocab_size": 400, "line_end": hub.token_to_id("Ċ")}
    return HubTokenizer(json.dumps(fields | {"tokenizer": json.loads(hub.to_str())}).encode())


def test_a_pretrained_tokenizer_that_read_by_lines_is_exported_so(pretrained, tmp_path):
    source, text = source_of(pretrained, **LLAMA), "\n\n".join(PAIRS[200])
    [ids] = text_model(source).encode([text])
    to_safetensors.convert(source)(tmp_path)
    as_it_came = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    assert as_it_came.encode(text).ids[1:] != ids
    assert as_it_came.decode(ids) == text
    to_transformers.convert(source)(tmp_path)
    assert tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json")).encode(text).ids == ids
    settings = json.loads((tmp_path / "generation_config.json").read_text())
    assert settings["suppress_tokens"] == list(range(390, 400))
    assert as_it_came.decode([settings["bos_token_id"]]) == "\n"
