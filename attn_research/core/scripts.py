"""Running the Python files that a user names, and finding those that ship as experiments."""

import importlib.util
import sys
import traceback
import types
from pathlib import Path

import cloudpickle

from attn_research.core.errors import UserError, describe, require
from attn_research.core.files import digest

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel carries experiments/ inside the package, and a checkout has it alongside.
_EXPERIMENTS = (
    _PACKAGE if (_PACKAGE / "experiments").is_dir() else _PACKAGE.parent
) / "experiments"


def built_in_files(folder: str = "") -> dict[str, Path]:
    """Those in one folder of experiments/, by name."""
    return {path.stem: path for path in sorted((_EXPERIMENTS / folder).glob("[!_]*.py"))}


def load_file(path: Path) -> types.ModuleType:
    """Runs the file as `python FILE` would, with its neighbours importable."""
    path = path.expanduser().resolve()
    require(path.is_file(), f"{path} does not exist")
    spec = importlib.util.spec_from_file_location(f"attn_file_{digest(str(path))}", path)
    if spec is None or spec.loader is None:
        raise UserError(f"{path} is not a Python file")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    if not path.is_relative_to(_EXPERIMENTS) and str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    try:
        # Not through the loader, whose bytecode cache can miss an edit made within a second.
        exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
    except Exception as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
        where = f"{path}, line {frames[-1].lineno}" if frames else path
        raise UserError(f"{where}: {describe(error)}") from error
    cloudpickle.register_pickle_by_value(module)  # workers get the code as it was loaded
    return module
