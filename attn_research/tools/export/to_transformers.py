"""A folder that `transformers` loads with its own classes."""

from pathlib import Path
from typing import Any

from attn_research.text.data.hub_tokenizer import HubConventions, HubTokenizer
from attn_research.text.data.tokenizer import BOS, EOS, PAD, UNK
from attn_research.text.tasks import LanguageModelling, Translation
from attn_research.tools.export import llama, marian
from attn_research.tools.export.source import Exported, Write, save_json, save_weights
from attn_research.tools.export.tokenizer import tokenizer_json

_ACTIVATIONS = {"relu": "relu", "gelu": "gelu", "gelu_tanh": "gelu_pytorch_tanh", "silu": "silu"}


def convert(source: Exported) -> Write:
    source.check_task("transformers", Translation, LanguageModelling)
    config = source.config.model
    architecture = llama if config.decoder_only else marian
    markers, kept = _markers(source), source.conventions or HubConventions()
    positions = max(source.longest, kept.config.get("max_position_embeddings") or 0)
    settings = architecture.settings(config, _ACTIVATIONS[config.activation]) | {
        "vocab_size": source.tokenizer.vocab_size,
        "max_position_embeddings": positions,
        "attention_dropout": config.attention_dropout,
        "tie_word_embeddings": config.tie_output,
        "dtype": "float32",
    }
    files = {
        "config.json": settings | markers,
        "generation_config.json": markers | _generation(source),
        "tokenizer.json": tokenizer_json(source),
        "tokenizer_config.json": _tokenizer_settings(source) | kept.tokenizer_config,
    }

    def write(folder: Path) -> None:
        save_weights(folder, dict(architecture.weights(config, source.params)), format="pt")
        for name, fields in files.items():
            save_json(folder / name, fields)

    return write


def _markers(source: Exported) -> dict[str, Any]:
    names = ("pad_token_id", "bos_token_id", "eos_token_id")
    if source.conventions is not None:
        return {name: source.conventions.config.get(name) for name in names}
    # A language model's text starts with its marker or as a line does, and nothing ends it.
    start, end = (
        (BOS, EOS) if source.translates else (source.tokenizer.start or source.tokenizer.eos, None)
    )
    pad = None if isinstance(source.tokenizer, HubTokenizer) else PAD
    return dict(zip(names, (pad, start, end), strict=True))


def _generation(source: Exported) -> dict[str, Any]:
    """Greedy, since `transformers`' beam search has another length penalty."""
    settings: dict[str, Any] = {"suppress_tokens": list(source.tokenizer.suppressed) or None}
    if ends := source.tokenizer.ends:
        settings["eos_token_id"] = list(ends) if len(ends) > 1 else ends[0]
    if not source.config.model.decoder_only:
        settings["decoder_start_token_id"] = BOS
    if source.translates:
        settings |= {"begin_suppress_tokens": [EOS], "max_length": source.longest}
    return settings


def _tokenizer_settings(source: Exported) -> dict[str, Any]:
    own = not isinstance(source.tokenizer, HubTokenizer)
    markers = {"pad_token": PAD, "unk_token": UNK} if own else {}
    if source.translates:
        markers |= {"bos_token": BOS, "eos_token": EOS}
    return {
        "tokenizer_class": "PreTrainedTokenizerFast",
        **dict(zip(markers, source.tokenizer.pieces(list(markers.values())), strict=True)),
        "model_input_names": ["input_ids", "attention_mask"],
        "padding_side": "left" if source.config.model.decoder_only else "right",
        "split_special_tokens": own,  # whether a "</s>" in the text is only text
        "clean_up_tokenization_spaces": False,
    }
