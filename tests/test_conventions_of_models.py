"""A pretrained model reads, stops and is exported as its own files say."""

import json
import math
import random
from types import SimpleNamespace

import numpy as np
import pytest
import tokenizers
from tokenizers import decoders, normalizers, pre_tokenizers

from attn_research import (
    SCALES,
    LanguageModelling,
    export_run,
    load_pretrained,
    load_run,
    override,
    start_from,
    train,
)
from attn_research.core.files import digest
from attn_research.text.data import hub_tokenizer, running_text
from attn_research.text.data.config import DataConfig
from attn_research.text.data.hub_tokenizer import HubConventions, HubTokenizer
from attn_research.text.tasks.language import held_out_windows
from tests.data.support import as_jsonl, as_lines, write_files
from tests.support import PAIRS

LINES = [german for _, german in PAIRS[:60]]
MARKERS = ["<s>", "</s>", "<|turn|>"]
START, END, TURN = range(3)
TASK = LanguageModelling(16)
_WORDS = r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"


def learnt(kind):
    """GPT-2's has no start token, Llama 2's adds a space, and Llama 3's joins line breaks."""
    hub = tokenizers.Tokenizer(tokenizers.models.BPE(byte_fallback=kind == "llama2"))
    alphabet, hub.decoder = pre_tokenizers.ByteLevel.alphabet(), decoders.ByteLevel()
    hub.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=kind == "gpt2")
    if kind == "llama3":
        words = pre_tokenizers.Split(tokenizers.Regex(_WORDS), "isolated")
        hub.pre_tokenizer = pre_tokenizers.Sequence([words, hub.pre_tokenizer])
    if kind == "llama2":
        alphabet, hub.pre_tokenizer = list("\n\t0"), pre_tokenizers.Metaspace()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=330, special_tokens=MARKERS, initial_alphabet=alphabet, show_progress=False
    )
    hub.train_from_iterator((line + "\n\n" * (kind != "llama2") for line in LINES), trainer)
    if kind == "llama2":
        steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        hub.normalizer, hub.pre_tokenizer = normalizers.Sequence(steps), None
        hub.decoder = decoders.Metaspace()
    if kind != "gpt2":
        hub.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", None, [("<s>", 0)])
    return hub


@pytest.fixture(scope="module")
def hubs():
    return {kind: learnt(kind) for kind in ("gpt2", "llama2", "llama3")}


def ours(hub, ends=(END, TURN)):
    settings, conventions = json.loads(hub.to_str()), HubConventions(list(ends))
    return HubTokenizer.of(settings, vocab_size=330, conventions=conventions)


def as_stored(tokenizer):
    """As a run holds it that read each line by itself."""
    fields = json.loads(tokenizer.model) | {"format": 1}
    del fields["conventions"]
    return HubTokenizer(json.dumps(fields).encode())


def store_of(folder, files, tokenizer):
    """Its dev text is scored as it stands, so that one text may serve for both splits."""
    data = DataConfig(source=str(write_files(folder, files | {".as-is": ""})))
    return TASK.prepare(SimpleNamespace(data=data, start=True), tokenizer)


def plain(hub, text):
    return hub.encode(text, add_special_tokens=False).ids


def scored(store, length=16, overlap=0):
    windows = held_out_windows(tuple(store.held_out("dev")), store.tokenizer, length, overlap)
    return windows.rows(np.arange(windows.row_count))[0]


def bytes_of(store):
    batch, examples = scored(store), store.held_out("dev")
    counts = {"loss": batch.weights.sum(1), "tokens": batch.weights.sum(1)}
    held_out = SimpleNamespace(examples=examples, tokenizer=store.tokenizer, **counts)
    loss, size = TASK.metrics[0].counts(held_out).sum(0)
    assert loss == pytest.approx(batch.weights.sum())
    return round(size)


@pytest.mark.parametrize("kind", ["gpt2", "llama2", "llama3"])
def test_a_text_has_the_tokens_of_its_whole_file(kind, hubs, tmp_path, monkeypatch):
    monkeypatch.setattr(hub_tokenizer, "_PART", 40)
    monkeypatch.setattr(hub_tokenizer, "_PARTS_AT_ONCE", 3)
    monkeypatch.setattr(running_text, "_BLOCK", 200)
    gaps = random.Random(0).choices(["\n", "\n\n", "\n\n\n", " \n  ", "\n \n", "</s>\n"], k=60)
    text = "".join(gap + line for gap, line in zip(gaps, LINES, strict=True)) + "\n"
    store = store_of(tmp_path, {"train.txt": text, "dev.txt": text}, ours(hubs[kind]))
    expected = plain(hubs[kind], text)
    assert store.side("target").tokens.tolist() == expected
    batch = scored(store)
    assert batch.labels[batch.weights > 0].tolist() == expected
    assert bytes_of(store) == len(text.replace("</s>", "").encode())
    words = TASK.text_settings(store.tokenizer)["vocabulary"]
    assert words.encode([text, ""]) == [hubs[kind].encode(x).ids for x in (text, "")]


@pytest.mark.parametrize("kind", ["gpt2", "llama2", "llama3"])
def test_a_text_with_no_place_to_cut_it_gains_and_loses_nothing(kind, hubs, monkeypatch):
    monkeypatch.setattr(hub_tokenizer, "_PART", 5)
    tokenizer, text = ours(hubs[kind]), "".join(LINES[:5]).replace(" ", "") + " \n" * 9 + "\n" * 30
    ids = np.concatenate([each.tokens for each in tokenizer.stream([text])])
    assert tokenizer.decode(ids.tolist()) == text


@pytest.mark.parametrize("kind", ["gpt2", "llama2"])
def test_each_window_starts_as_the_tokenizer_starts_a_text(kind, hubs, tmp_path):
    files = {"train.txt": as_lines(LINES[:50]), "dev.txt": as_lines(LINES[50:])}
    store = store_of(tmp_path, files, ours(hubs[kind]))
    for batch in (TASK.feed(store, None, None, 0).rows(np.arange(9)), scored(store, 32, 16)):
        assert ((batch.target.ids[:, 0] == START) == (kind == "llama2")).all()
        real = batch.target.segments[:, 1:] > 0
        assert (batch.target.ids[:, 1:] == batch.labels[:, :-1])[real].all()
    assert batch.labels[batch.weights > 0].tolist() == plain(hubs[kind], files["dev.txt"])[16:]


@pytest.mark.parametrize("kind", ["gpt2", "llama2"])
def test_each_document_ends_once_and_the_next_starts_as_a_text_does(kind, hubs, tmp_path):
    hub, documents = hubs[kind], [f"{LINES[n]}\n\n{LINES[n + 1]}" for n in range(0, 20, 2)]
    documents += ["<s>" * (kind == "llama2") + f"{LINES[20]}<|turn|>", LINES[21]]
    records = as_jsonl({"text": text} for text in documents)
    store = store_of(tmp_path, {"train.jsonl": records, "dev.jsonl": records}, ours(hub))
    texts = [hub.encode(text.removeprefix("<s>")).ids for text in documents]
    expected = [id_ for ids in texts for id_ in ids + [END] * (ids[-1] != TURN)]
    expected = expected[kind == "llama2" :]
    batch = scored(store)
    assert store.side("target").tokens.tolist() == expected
    assert batch.labels[batch.weights > 0].tolist() == expected
    assert bytes_of(store) == len(as_lines(documents[:-2] + LINES[20:22]).encode())

    other = store_of(tmp_path, {}, ours(hub, [TURN]))
    assert other.side("target").tokens[-1] == TURN
    assert other.facts["train_hash"] != store.facts["train_hash"]


def test_where_no_token_is_a_line_break_the_end_token_ends_each_line(tmp_path):
    words = {word: n for n, word in enumerate([*MARKERS, "a", "b"])}
    hub = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "<|turn|>"))
    hub.pre_tokenizer = pre_tokenizers.Whitespace()
    files = {"train.jsonl": as_jsonl([{"text": "a b\nb"}, {"text": "a"}]), "dev.txt": "b b a"}
    store = store_of(tmp_path, files, ours(hub))
    assert store.side("target").tokens.tolist() == [3, 4, END, 4, END, 3, END]


@pytest.mark.parametrize(
    ("kind", "name", "text", "reason"),
    [
        ("gpt2", "dev.txt", as_lines(LINES[:3]), None),
        ("gpt2", "dev.txt", "Ein\n\n\nHund\n", "tokenised whole"),
        ("gpt2", "dev.jsonl", as_jsonl([{"text": "Ein Hund"}]), "each document ends"),
        ("llama2", "dev.txt", "Ein Hund\n", "start token"),
    ],
)
def test_stored_runs_are_kept_apart_only_if_they_read_other_tokens(
    kind, name, text, reason, hubs, tmp_path
):
    new, files = ours(hubs[kind]), {"train.txt": as_lines(LINES), name: text}
    before, now = (store_of(tmp_path, files, each).facts for each in (as_stored(new), new))
    assert now["tokenizer_hash"] == digest(json.loads(as_stored(new).model))
    assert before["read_otherwise"] == []
    if reason is None:
        assert now == before
    else:
        assert now["train_hash"] != before["train_hash"]
        assert reason in now["read_otherwise"][0]


@pytest.mark.slow
def test_a_model_its_tuned_run_and_the_export_agree_with_transformers(hubs, tmp_path):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "vocab_size": 330}
    ids = {"bos_token_id": START, "eos_token_id": END, "max_position_embeddings": 500}
    settings = transformers.LlamaConfig(
        **sizes, **ids, num_attention_heads=2, initializer_range=1.0
    )
    theirs, source = transformers.LlamaForCausalLM(settings).eval(), tmp_path / "model"
    hub, prompt = hubs["llama2"], "Der Hund\nsieht"
    asked = torch.tensor([hub.encode(prompt).ids])
    written = theirs.generate(asked, max_new_tokens=8, do_sample=False)[0, -8:].tolist()
    ends = theirs.generation_config.eos_token_id = [END, written[4]]
    written = written[: written.index(written[4])]
    theirs.save_pretrained(source)
    named = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": "{{ messages[0].content }}"}
    transformers.PreTrainedTokenizerFast(tokenizer_object=hub, **named).save_pretrained(source)

    dev = as_lines([*LINES[50:55], "</s>", *LINES[55:]])
    text = write_files(tmp_path / "text", {"train.txt": as_lines(LINES[:50]), "dev.txt": dev})
    changes = {"data.source": str(text), "task": TASK, "optimizer.peak_rate": 1e-9}
    changes |= {"train.steps": 1, "train.batch_tokens": 32}
    config = override(SCALES["mini"], start_from(source) | changes)
    record = train(config, out=tmp_path / "run", mesh="data=1")
    nll = 0
    for labels in torch.tensor(plain(hub, dev)).split(16):
        logits = theirs(torch.tensor([[START, *labels[:-1]]])).logits[0]
        nll += torch.nn.functional.cross_entropy(logits, labels, reduction="sum").item()
    bits = nll / math.log(2) / len(dev.replace("</s>", "").encode())
    assert record.metrics["dev_bits_per_byte"] == pytest.approx(bits, rel=1e-4)

    out = export_run(tmp_path / "run", out=tmp_path / "out", format="transformers")
    tuned = load_run(tmp_path / "run", mesh="data=1")
    for model in (tuned, *(load_pretrained(each, mesh="data=1") for each in (source, out))):
        [[best]] = model.search([prompt], beam=1, max_tokens=8)
        assert (list(best.ids), best.ended) == (written, True)
    again = transformers.AutoModelForCausalLM.from_pretrained(out)
    tokenizer = transformers.AutoTokenizer.from_pretrained(out)
    assert {name: getattr(again.config, name) for name in ids} == ids
    assert {name: getattr(tokenizer, name) for name in named} == named
    assert tokenizer(prompt).input_ids == asked[0].tolist()
    found = again.generate(asked, max_new_tokens=8)[0, asked.shape[1] :]
    assert found.tolist() == [*written, ends[1]]
    bare = json.loads(
        (export_run(tmp_path / "run", out=tmp_path / "b") / "config.json").read_text()
    )
    assert (bare["start_id"], bare["end_ids"]) == (START, ends)
