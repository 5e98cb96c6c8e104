"""From a run's folder to another tool's."""

import importlib.util
import tempfile
from collections.abc import Iterable
from pathlib import Path

import jax

from attn_research.core.errors import UserError, require, unknown
from attn_research.core.files import flush_folder, local_path, opened
from attn_research.runs.load import Folder, open_run
from attn_research.text.data.store import read_examples
from attn_research.tools.export import to_ctranslate2, to_safetensors, to_transformers
from attn_research.tools.export.source import Exported, Write

_FORMATS = {  # with the libraries that each needs
    "safetensors": (to_safetensors.convert, ["safetensors"]),
    "transformers": (to_transformers.convert, ["safetensors", "tokenizers"]),
    "ctranslate2": (to_ctranslate2.convert, ["ctranslate2"]),
}
_TRIED_EXAMPLES = 1000


def export_run(
    folder: Folder, *, out: Folder, format: str = "safetensors", variants: Iterable[type] = ()
) -> Path:
    """Writes a run's model and tokenizer for another tool, as `attn export` does.

    Args:
        folder: The run's folder, on this machine or in a bucket.
        out: A folder on this machine that is empty or does not exist yet.
        format: "safetensors" for any run, "transformers" for the paper's model and the Llama
            family, or "ctranslate2" for translation.
        variants: Your own classes that the run's config uses.

    Returns:
        The path of `out`.

    Raises:
        UserError: If the run does not fit the format. The message names each part that does not.

    Examples:
        >>> exported = export_run("runs/base", out="exported")
        >>> sorted(path.name for path in exported.iterdir())
        ['config.json', 'model.safetensors', 'tokenizer.model']
    """
    if format not in _FORMATS:
        raise unknown("format", format, _FORMATS)
    convert, libraries = _FORMATS[format]
    for library in libraries:
        installed = importlib.util.find_spec(library) is not None
        require(installed, f'the {format} format needs {library}: pip install ".[export]"')
    target = local_path(out)
    _require_empty(target)
    _publish(convert(_read(folder, variants)), target)
    return target


def _read(folder: Folder, variants: Iterable[type]) -> Exported:
    with opened(folder) as path:
        evaluator, params = open_run(path, variants, "data=1")
        examples = read_examples(path / "dev.json")[:_TRIED_EXAMPLES]
    sides = slice(0 if evaluator.config.task.has_source else 1, None)
    texts = [text for example in examples for text in example[sides] if text]
    return Exported(evaluator.config, jax.device_get(params), evaluator.tokenizer, texts)


def _require_empty(target: Path, scratch: Path | None = None) -> None:
    require(target.is_dir() or not target.exists(), f"{target} is a file; export needs a folder")
    if held := sorted(set(target.iterdir()) - {scratch}) if target.exists() else []:
        raise UserError(f"{target} is not empty (it has {held[0].name}); export to a new folder")


def _publish(write: Write, target: Path) -> None:
    """No file appears until all are whole. `target` itself stays, as it may be a mount point."""
    target.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=target) as name:
        write(scratch := Path(name))
        flush_folder(scratch)
        _require_empty(target, scratch)
        for path in list(scratch.iterdir()):
            path.rename(target / path.name)
