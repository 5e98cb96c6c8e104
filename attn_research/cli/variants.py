"""The classes that --code names."""

from pathlib import Path


def classes_in(files: list[str]) -> list[type]:
    if not files:
        return []
    from attn_research.core.scripts import load_file

    values = (value for file in files for value in vars(load_file(Path(file))).values())
    return [value for value in values if isinstance(value, type)]
