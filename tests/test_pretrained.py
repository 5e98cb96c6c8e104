"""Imported weights against `transformers`: the outside proof of the layers, cache and search."""

import subprocess
import sys

import jax
import numpy as np
import pytest

from attn_research import UserError, load_pretrained
from attn_research.models.tokens import Tokens
from tests.support import attn, environment

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.slow

LONG = "The committee, which had met on Tuesday, said that " + "very " * 140 + "little was decided."


def ids_of(tokenizer, text):
    return tokenizer(text, return_tensors="pt").input_ids


def test_distilgpt2_has_the_same_logits_and_greedy_text():
    name, prompts = (
        "distilbert/distilgpt2",
        ["The meaning of life is", "In 1905, Albert Einstein, who"],
    )
    ours, tokenizer = (
        load_pretrained(name, mesh="data=1"),
        transformers.AutoTokenizer.from_pretrained(name),
    )
    theirs = transformers.AutoModelForCausalLM.from_pretrained(name)
    logits = jax.jit(ours.model.apply)({"params": ours.params}, Tokens.padded(ours.encode([LONG])))
    np.testing.assert_allclose(logits, theirs(ids_of(tokenizer, LONG)).logits.detach(), atol=1e-3)
    greedy = (
        theirs.generate(ids_of(tokenizer, p), max_new_tokens=20, do_sample=False) for p in prompts
    )
    expected = [tokenizer.decode(ids[0], skip_special_tokens=True) for ids in greedy]
    assert [
        p + new for p, new in zip(prompts, ours.generate(prompts, max_tokens=20), strict=True)
    ] == expected
    assert (
        attn("generate", name, "--prompt", prompts[0], "--max-tokens", 20).stdout
        == expected[0] + "\n"
    )


@pytest.mark.parametrize("name", ["google-t5/t5-small", "google/flan-t5-small"])
def test_t5_has_the_same_logits_and_greedy_text(name):
    ours, tokenizer = (
        load_pretrained(name, mesh="data=1"),
        transformers.AutoTokenizer.from_pretrained(name),
    )
    theirs, ids = transformers.AutoModelForSeq2SeqLM.from_pretrained(name), ids_of(tokenizer, LONG)
    tokens = Tokens.padded(ids.tolist())
    logits = jax.jit(ours.model.apply)({"params": ours.params}, tokens, tokens)
    np.testing.assert_allclose(
        logits, theirs(ids, decoder_input_ids=ids).logits.detach(), atol=1e-3
    )
    lines = ["The house is small.", "I did not see her yesterday, because it was raining."]
    asked = (ids_of(tokenizer, f"translate English to German: {line}") for line in lines)
    greedy = (theirs.generate(each, max_new_tokens=50, num_beams=1)[0] for each in asked)
    assert ours.translate(lines, beam=1) == [
        tokenizer.decode(x, skip_special_tokens=True) for x in greedy
    ]


def test_a_folder_that_is_not_a_supported_model_is_named(tmp_path):
    with pytest.raises(UserError, match="has no config.json"):
        load_pretrained(tmp_path)
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    with pytest.raises(UserError, match="only gpt2 and t5"):
        load_pretrained(tmp_path)
    (tmp_path / "config.json").write_text('{"model_type": "gpt2"}')
    (tmp_path / "model.safetensors").write_text("cut off")
    with pytest.raises(UserError, match="damaged"):
        load_pretrained(tmp_path)


def test_without_the_extra_the_package_imports_whole_and_loading_says_what_is_missing():
    program = "import sys; sys.modules['tokenizers'] = None\nfrom attn_research import *\n"
    command = [sys.executable, "-c", f"{program}print('whole'); load_pretrained('a/b')"]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True)
    assert done.stdout == "whole\n"
    assert "UserError: GPT-2 and T5 need tokenizers" in done.stderr
