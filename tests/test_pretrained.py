"""Imported weights against `transformers`: the outside proof of the layers, cache and search."""

import json
import subprocess
import sys

import jax
import numpy as np
import pytest

from attn_research import UserError, load_pretrained
from attn_research.layers.tokens import Tokens
from tests.support import assert_close, attn, environment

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


def test_smollm2_has_the_same_logits_and_greedy_text():
    name, prompt = "HuggingFaceTB/SmolLM2-135M", "In 1905, Albert Einstein, who"
    try:
        theirs = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    except OSError:
        pytest.skip(f"the hub, or its mirror, does not give {name}")
    ours = load_pretrained(name, mesh="data=1")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    ids = theirs.generate(ids_of(tokenizer, prompt), max_new_tokens=12, do_sample=False)
    text = tokenizer.decode(ids[0])
    # Each written token is the likeliest after those before it, so one pass shows the greedy text.
    logits = jax.jit(ours.model.apply)({"params": ours.params}, Tokens.padded(ours.encode([text])))
    np.testing.assert_allclose(logits, theirs(ids).logits.detach(), atol=1e-3)
    written = np.argmax(logits[0, -13:-1], -1).tolist()
    assert prompt + ours.vocabulary.decode(written) == text


WORDS = ["<pad>", "</s>", "<s>", *"abcdefghijklmnopq"]
TINY = {
    **{"vocab_size": len(WORDS), "bos_token_id": 2, "eos_token_id": 1, "pad_token_id": 0},
    **{"hidden_size": 8, "intermediate_size": 12, "num_hidden_layers": 2, "rms_norm_eps": 0.01},
    **{"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 6},
}


def checkpoint(folder, kind, settings, auto=transformers.AutoModelForCausalLM):
    """In bfloat16 and in shards, with its settings as they are given."""
    import tokenizers

    torch.manual_seed(0)
    model = auto.from_config(transformers.AutoConfig.for_model(kind, **settings))
    for name, weight in model.named_parameters():
        weight.data = 0.4 * torch.randn_like(weight) + ("norm" in name and "gemma" not in kind)
    model.bfloat16().save_pretrained(folder, max_shard_size=2000)
    (folder / "config.json").write_text(json.dumps({"model_type": kind} | settings))
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: n for n, word in enumerate(WORDS)}, "<pad>")
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "<s> $A", None, [("<s>", 2)]
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    return auto.from_pretrained(folder, dtype=torch.float32)


# Of the three pairs, one is left as it is, one is slowed, and one gets a blend.
STRETCHED = {"rope_type": "llama3", "factor": 4.0, "original_max_position_embeddings": 32}
STRETCHED |= {"low_freq_factor": 1.0, "high_freq_factor": 3.0}
GEMMA = {"sliding_window": 3, "query_pre_attn_scalar": 3, "final_logit_softcapping": 4.0}


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("llama", {"rope_theta": 50, "rope_scaling": STRETCHED, "max_position_embeddings": 99}),
        ("qwen3", {"use_sliding_window": True, "sliding_window": 3, "max_window_layers": 1}),
        (
            "gemma3_text",
            GEMMA | {"sliding_window_pattern": 2, "rope_theta": 50, "rope_local_base_freq": 5},
        ),
    ],
)
def test_the_llama_family_has_the_same_logits(kind, settings, tmp_path):
    theirs = checkpoint(tmp_path, kind, TINY | settings)
    ours = load_pretrained(tmp_path, mesh="data=1")
    [ids] = ours.encode(["a c e g b d f"])
    assert ids == [2, 3, 5, 7, 9, 4, 6, 8]
    logits = jax.jit(ours.model.apply)({"params": ours.params}, Tokens.padded([ids]))
    assert_close(logits, theirs(torch.tensor([ids])).logits.detach().numpy(), 1e-4)
    if kind == "llama":
        greedy = theirs.generate(torch.tensor([ids]), max_new_tokens=6, do_sample=False)
        [[best]] = ours.search(["a c e g b d f"], beam=1, max_tokens=6)
        assert [*ids, *best.ids] == greedy[0].tolist()

    theirs.config.save_pretrained(tmp_path)  # which writes the settings under their newest names
    assert load_pretrained(tmp_path, mesh="data=1").model == ours.model


def test_a_t5_of_unequal_depths_has_the_same_logits(tmp_path):
    sizes = {"d_model": 8, "d_ff": 12, "d_kv": 4, "num_heads": 2, "vocab_size": len(WORDS)}
    settings = sizes | {"num_layers": 2, "num_decoder_layers": 1, "eos_token_id": 1}
    theirs = checkpoint(tmp_path, "t5", settings, transformers.AutoModelForSeq2SeqLM)
    ours, ids = load_pretrained(tmp_path, mesh="data=1"), torch.tensor([[3, 5, 7, 9, 1]])
    tokens = Tokens.padded(ids.tolist())
    logits = jax.jit(ours.model.apply)({"params": ours.params}, tokens, tokens)
    assert_close(logits, theirs(ids, decoder_input_ids=ids).logits.detach().numpy(), 1e-4)


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        ("llama", "rope_scaling", {"type": "linear", "factor": 2.0}),
        ("llama", "partial_rotary_factor", 0.5),
        ("llama", "attention_bias", True),
        ("llama", "quantization_config", {"quant_method": "fp8"}),
        ("qwen3", "rope_parameters", {"rope_type": "yarn", "rope_theta": 1e6}),
        ("qwen3", "layer_types", ["linear_attention"] * 2),
        ("gemma3_text", "rope_parameters", {"full_attention": {"rope_type": "linear"}}),
        ("gemma3_text", "attn_logit_softcapping", 50.0),
        ("gemma3_text", "use_bidirectional_attention", True),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused_by_name(kind, name, value, tmp_path):
    settings = TINY | {"model_type": kind, "sliding_window": 3, name: value}
    (tmp_path / "config.json").write_text(json.dumps(settings))
    with pytest.raises(UserError, match=f"sets {name} to .* not supported"):
        load_pretrained(tmp_path)


def test_weights_that_disagree_with_their_settings_are_refused(tmp_path):
    checkpoint(tmp_path, "llama", TINY | {"tie_word_embeddings": True})
    settings = json.loads((tmp_path / "config.json").read_text())
    assert load_pretrained(tmp_path, mesh="data=1").model.config.tie_output
    for change, message in [
        ({"tie_word_embeddings": False}, "lacks 'lm_head.weight'"),
        ({"head_dim": 10}, "not 10 wide"),
        ({"num_key_value_heads": 4}, r"key/kernel is \(8, 12\)"),
        ({"num_key_value_heads": 3}, "kv_heads must divide"),
    ]:
        (tmp_path / "config.json").write_text(json.dumps(settings | change))
        with pytest.raises(UserError, match=message):
            load_pretrained(tmp_path)


def test_a_folder_that_is_not_a_supported_model_is_named(tmp_path):
    with pytest.raises(UserError, match="has no config.json"):
        load_pretrained(tmp_path)
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    with pytest.raises(UserError, match="only gpt2, t5, llama"):
        load_pretrained(tmp_path)
    transformers.GPT2Config().save_pretrained(tmp_path)
    (tmp_path / "model.safetensors").write_text("cut off")
    with pytest.raises(UserError, match="damaged"):
        load_pretrained(tmp_path)


def test_without_the_extra_the_package_imports_whole_and_loading_says_what_is_missing():
    program = "import sys; sys.modules['tokenizers'] = None\nfrom attn_research import *\n"
    command = [sys.executable, "-c", f"{program}print('whole'); load_pretrained('a/b')"]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True)
    assert done.stdout == "whole\n"
    assert "UserError: pretrained models need tokenizers" in done.stderr
