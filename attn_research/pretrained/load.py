"""From the Hugging Face hub or a folder, through safetensors and without PyTorch."""

import functools
import importlib.util
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import traverse_util

from attn_research.devices.layout import Layout
from attn_research.errors import UserError, require, unknown
from attn_research.inference.config import DecodeConfig
from attn_research.inference.text_model import TextModel
from attn_research.models.params import abstract_params
from attn_research.models.transformer import Transformer
from attn_research.pretrained import weights

_FILES = ("config.json", "tokenizer.json", "model.safetensors")
_KINDS = {
    "gpt2": (weights.gpt2_config, weights.gpt2_weights, "wte.weight"),
    "t5": (weights.t5_config, weights.t5_weights, "shared.weight"),
}
_T5_TARGETS = {"en-de": "German", "en-fr": "French", "en-ro": "Romanian"}


@dataclass(frozen=True)
class _HubVocabulary:
    tokenizer: Any
    bos: int
    eos: int
    suppressed: Sequence[int]
    unspoken = property(lambda self: self.suppressed)  # the older name

    def encode(self, lines: Sequence[str]) -> list[list[int]]:
        encodings = self.tokenizer.encode_batch(list(lines), add_special_tokens=False)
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
    """A GPT-2 or T5 model. T5's `translate` asks for `pair`; `generate` takes prompts as given."""
    for library in ("huggingface_hub", "safetensors", "tokenizers"):
        installed = importlib.util.find_spec(library) is not None
        require(installed, f'GPT-2 and T5 need {library}: pip install ".[pretrained]"')
    import safetensors

    if pair not in _T5_TARGETS:
        raise unknown("pair for T5", pair, _T5_TARGETS)
    try:
        return _load(str(name), pair, Layout.of(mesh))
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


def _load(name: str, pair: str, layout: Layout) -> TextModel:
    import safetensors

    settings = json.loads(_file(name, "config.json").read_bytes())
    kind = settings["model_type"]
    require(kind in _KINDS, f"{name} is a {kind} model; only gpt2 and t5 are supported")
    make_config, rename, embedding = _KINDS[kind]
    with safetensors.safe_open(_file(name, "model.safetensors"), "numpy") as file:
        stored = {key.removeprefix("transformer."): file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    output = stored.get("lm_head.weight", stored[embedding])
    config = make_config(settings, np.array_equal(output, stored[embedding]))
    flat = dict(rename(stored.__getitem__, config)) | (
        {} if config.tie_output else {"output": output}
    )
    model = Transformer(config=config, vocab_size=settings["vocab_size"])
    expected: Any = traverse_util.flatten_dict(abstract_params(model), sep="/")
    for path, like in expected.items():
        shape = flat[path].shape
        require(shape == like.shape, f"{name}: {path} is {shape}, but its config says {like.shape}")
    params = traverse_util.unflatten_dict(
        {k: x.astype(np.float32) for k, x in flat.items()}, sep="/"
    )
    return TextModel(
        model=model,
        params=jax.device_put(params, layout.shardings(params)),
        vocabulary=_vocabulary(_file(name, "tokenizer.json"), settings),
        decode=DecodeConfig(),
        translates=kind == "t5",
        instruction=f"translate English to {_T5_TARGETS[pair]}: ",
        layout=layout,
    )


def _vocabulary(path: Path, settings: weights.Settings) -> _HubVocabulary:
    import tokenizers

    try:
        whole_texts = json.loads(path.read_bytes()) | {"truncation": None, "padding": None}
        tokenizer: Any = tokenizers.Tokenizer.from_str(json.dumps(whole_texts))
        if hasattr(tokenizer, "compile"):  # from tokenizers 1.0, only a compiled one encodes
            tokenizer = tokenizer.compile()
    except Exception as error:  # it raises nothing more specific
        raise UserError(f"{path} is damaged: {error}") from None
    spare = list(range(tokenizer.get_vocab_size(), settings["vocab_size"]))
    if settings["model_type"] == "gpt2":
        return _HubVocabulary(tokenizer, settings["bos_token_id"], settings["eos_token_id"], spare)
    start = settings.get("decoder_start_token_id", 0)
    return _HubVocabulary(tokenizer, start, settings["eos_token_id"], [start, *spare])
