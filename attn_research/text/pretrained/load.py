"""From the Hugging Face hub or a folder, through safetensors and without PyTorch."""

import contextlib
import dataclasses
import functools
import importlib.util
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import traverse_util

from attn_research.core.errors import UserError, require, unknown
from attn_research.layers.model_config import ModelConfig
from attn_research.layers.params import abstract_params
from attn_research.layers.transformer import Transformer
from attn_research.text.data.hub_tokenizer import HubConventions, HubTokenizer, compiled
from attn_research.text.decoding.config import DecodeConfig
from attn_research.text.decoding.text_model import TextModel
from attn_research.text.pretrained import llama, weights
from attn_research.training.mesh import Layout

_FILES = ("config.json", "tokenizer.json", "model.safetensors")
_KINDS = {
    "gpt2": (weights.gpt2_config, weights.gpt2_weights, "wte.weight"),
    "t5": (weights.t5_config, weights.t5_weights, "shared.weight"),
    "llama": (llama.llama_config, llama.llama_weights, "model.embed_tokens.weight"),
    "qwen3": (llama.qwen3_config, llama.llama_weights, "model.embed_tokens.weight"),
    "gemma3_text": (llama.gemma3_config, llama.llama_weights, "model.embed_tokens.weight"),
}
_KEPT_SETTINGS = ("bos_token_id", "eos_token_id", "pad_token_id", "max_position_embeddings")
_KEPT_NAMES = ("bos_token", "eos_token", "pad_token", "unk_token", "chat_template")
_T5_TARGETS = {"en-de": "German", "en-fr": "French", "en-ro": "Romanian"}


@dataclass(frozen=True)
class _HubVocabulary:
    tokenizer: Any
    bos: int
    eos: int
    suppressed: Sequence[int]
    marks_start: bool = False  # whether a text starts as the tokenizer says, often with BOS

    def encode(self, lines: Sequence[str]) -> list[list[int]]:
        encodings = self.tokenizer.encode_batch(list(lines), add_special_tokens=self.marks_start)
        return [list(encoding.ids) for encoding in encodings]

    def decode(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(list(ids))

    def pieces(self, ids: Sequence[int]) -> list[str]:
        pieces = (self.tokenizer.id_to_token(id_) or "" for id_ in ids)
        return [piece.replace("Ġ", "▁").replace("Ċ", "↵") for piece in pieces]

    @functools.cached_property
    def blank(self) -> list[int]:
        ids = range(self.tokenizer.get_vocab_size())
        return [id_ for id_ in ids if not self.decode([id_]).strip()]


def load_pretrained(
    name: str | os.PathLike[str], *, pair: str = "en-de", mesh: str | None = None
) -> TextModel:
    """A GPT-2, T5, Llama, Qwen3 or Gemma 3 model, in our layers. It needs the extra `pretrained`.

    Args:
        name: On the Hugging Face hub, or a folder with `config.json`, `tokenizer.json` and
            safetensors weights.
        pair: What T5's `translate` asks for: "en-de", "en-fr" or "en-ro".
        mesh: Such as "data=2,fsdp=2". By default every device takes its own rows.

    Examples:
        >>> model = load_pretrained("distilbert/distilgpt2")  # doctest: +SKIP
        >>> model.generate(["Attention is"], max_tokens=20)  # doctest: +SKIP
    """
    if pair not in _T5_TARGETS:
        raise unknown("pair for T5", pair, _T5_TARGETS)
    with _reading(str(name)):
        return _load(str(name), pair, Layout.of(mesh))


def read_language_model(name: str) -> tuple[ModelConfig, dict[str, np.ndarray], HubTokenizer]:
    """For training on. The weights are on the host, by their paths."""
    with _reading(name):
        settings = json.loads(_file(name, "config.json").read_bytes())
        require(
            settings["model_type"] != "t5",
            f"{name} is a T5 model, and a run can only start from a decoder or from another run",
        )
        model, flat = _model(name, settings)
        path = _file(name, "tokenizer.json")
        _tokenizer(path)  # which names a damaged file
        own = HubTokenizer.of(
            json.loads(path.read_bytes()),
            vocab_size=model.vocab_size,
            conventions=_conventions(name, settings),
        )
    return model.config, flat, own


@contextlib.contextmanager
def _reading(name: str) -> Iterator[None]:
    for library in ("huggingface_hub", "safetensors", "tokenizers"):
        installed = importlib.util.find_spec(library) is not None
        require(installed, f'pretrained models need {library}: pip install ".[pretrained]"')
    import safetensors

    try:
        yield
    except KeyError as error:
        raise UserError(f"{name} lacks {error}") from None
    except (safetensors.SafetensorError, json.JSONDecodeError) as error:
        raise UserError(f"{name} has a damaged file: {error}") from None


def _file(name: str, file: str) -> Path:
    import huggingface_hub

    if (folder := Path(name).expanduser()).is_dir():
        require((folder / file).is_file(), f"{folder} has no {file}; it needs {', '.join(_FILES)}")
        return folder / file
    try:
        return Path(huggingface_hub.hf_hub_download(name, file))
    except Exception as error:  # the hub's errors have no common base across its versions
        raise UserError(
            f"{name} is not a folder, and the Hugging Face hub did not give its {file} "
            f"({str(error).partition(chr(10))[0]}). A folder with {', '.join(_FILES)} also works"
        ) from None


def _optional(name: str, file: str) -> str:
    """Empty if neither the folder, the hub nor its cache has the file."""
    from huggingface_hub.errors import EntryNotFoundError

    try:
        return _file(name, file).read_text("utf-8")
    except UserError as error:
        if Path(name).expanduser().is_dir() or isinstance(error.__context__, EntryNotFoundError):
            return ""
        raise


def _ends(name: str, settings: weights.Settings) -> list[int]:
    generation = json.loads(_optional(name, "generation_config.json") or "{}")
    listed = (each.get("eos_token_id") for each in (settings, generation))
    ends = [id_ for ids in listed if ids is not None for id_ in np.ravel(ids).tolist()]
    return list(dict.fromkeys(ends))


def _conventions(name: str, settings: weights.Settings) -> HubConventions:
    named = json.loads(_optional(name, "tokenizer_config.json") or "{}")
    if template := _optional(name, "chat_template.jinja"):
        named["chat_template"] = template
    return HubConventions(
        _ends(name, settings),
        {key: settings[key] for key in _KEPT_SETTINGS if key in settings},
        {key: named[key] for key in _KEPT_NAMES if key in named},
    )


def _weight_files(name: str) -> list[Path]:
    try:
        return [_file(name, "model.safetensors")]
    except UserError as no_single_file:
        try:
            index = json.loads(_file(name, "model.safetensors.index.json").read_bytes())
        except UserError:
            raise no_single_file from None
    return [_file(name, shard) for shard in sorted(set(index["weight_map"].values()))]


def _stored(name: str) -> dict[str, np.ndarray]:
    import safetensors

    stored = {}
    for path in _weight_files(name):
        with safetensors.safe_open(path, "numpy") as file:
            for key in file.keys():  # noqa: SIM118
                stored[key.removeprefix("transformer.")] = file.get_tensor(key).astype(np.float32)
    return stored


def _model(name: str, settings: weights.Settings) -> tuple[Transformer, dict[str, np.ndarray]]:
    kind = settings["model_type"]
    require(kind in _KINDS, f"{name} is a {kind} model; only {', '.join(_KINDS)} are supported")
    make_config, rename, embedding = _KINDS[kind]
    try:
        config = make_config(settings)  # which refuses a setting before the long download
    except (TypeError, ValueError) as error:
        raise UserError(f"{name}: {error}") from None
    stored = _stored(name)
    if settings.get("tie_word_embeddings", kind not in ("llama", "qwen3")) or kind == "t5":
        stored.setdefault("lm_head.weight", stored[embedding])
    output = stored["lm_head.weight"]
    config = dataclasses.replace(config, tie_output=np.array_equal(output, stored[embedding]))
    flat = dict(rename(stored.__getitem__, config)) | (
        {} if config.tie_output else {"output": output}
    )
    model = Transformer(config=config, vocab_size=settings["vocab_size"])
    expected: Any = traverse_util.flatten_dict(abstract_params(model), sep="/")
    for path, like in expected.items():
        shape = flat[path].shape
        require(shape == like.shape, f"{name}: {path} is {shape}, but its config says {like.shape}")
    return model, flat


def _load(name: str, pair: str, layout: Layout) -> TextModel:
    settings = json.loads(_file(name, "config.json").read_bytes())
    model, flat = _model(name, settings)
    params, ends = traverse_util.unflatten_dict(flat, sep="/"), _ends(name, settings)
    return TextModel(
        model=model,
        params=jax.device_put(params, layout.shardings(params)),
        vocabulary=_vocabulary(name, settings, ends),
        ends=tuple(ends),
        decode=DecodeConfig(),
        translates=settings["model_type"] == "t5",
        instruction=f"translate English to {_T5_TARGETS[pair]}: ",
        layout=layout,
    )


def _tokenizer(path: Path) -> Any:
    try:
        return compiled(json.loads(path.read_bytes()))
    except Exception as error:  # it raises nothing more specific
        raise UserError(f"{path} is damaged: {error}") from None


def _vocabulary(name: str, settings: weights.Settings, ends: list[int]) -> _HubVocabulary:
    tokenizer = _tokenizer(_file(name, "tokenizer.json"))
    generation = json.loads(_optional(name, "generation_config.json") or "{}")
    spare = range(tokenizer.get_vocab_size(), settings["vocab_size"])
    suppressed = [*spare, *(generation.get("suppress_tokens") or ())]
    if settings["model_type"] == "t5":
        require(bool(ends), "config.json has no eos_token_id")
        start = settings.get("decoder_start_token_id", 0)
        return _HubVocabulary(tokenizer, start, ends[0], [start, *suppressed])
    starts = [id_ for id_ in (settings.get("bos_token_id"), *ends) if id_ is not None]
    require(bool(starts), "config.json has no bos_token_id and no eos_token_id")
    return _HubVocabulary(tokenizer, starts[0], ends[0] if ends else -1, suppressed, True)
