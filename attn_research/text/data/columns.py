"""Which columns of a table, or fields of a record, hold the text."""

import functools
import re
from dataclasses import dataclass, field
from pathlib import Path

from attn_research.core.errors import require
from attn_research.text.data.config import DataConfig
from attn_research.text.data.languages import closest

_ROLES = ({"source", "src", "input"}, {"target", "tgt", "trg", "output", "reference"})


@dataclass
class Reading:
    """What the readers of one corpus share. `languages` has two for pairs, and one for text."""

    data: DataConfig
    languages: tuple[str, ...]
    notices: list[str] = field(default_factory=list)
    # A table whose header puts the target first, and a table that is read by position alone.
    target_first: Path | None = None
    unnamed: Path | None = None

    def notice(self, message: str) -> None:
        if message not in self.notices:
            self.notices.append(message)

    def check_one_direction(self) -> None:
        require(
            not (self.target_first and self.unnamed),
            f"the header of {self.target_first} puts {self.languages[-1]} before "
            f"{self.languages[0]}, and {self.unnamed} has no header that names its columns. Give "
            "it one, or if the files are laid out alike, give --columns, such as --columns 2,1",
        )

    @functools.cached_property
    def chosen(self) -> tuple[str, ...] | None:
        """The names or numbers in --columns."""
        if (columns := self.data.columns) is None:
            return None
        names = tuple(name.strip() for name in columns.split(","))
        takes = {
            1: "one name or number for a language model, such as text",
            2: "two different names or numbers, such as 1,2",
        }
        require(
            len(names) == len(set(names)) == len(self.languages) and all(names),
            f"--columns takes {takes[len(self.languages)]}, not {columns!r}",
        )
        return names

    @property
    def numbers(self) -> list[int] | None:
        """From 0, if --columns gives numbers."""
        names = [name.removesuffix("-") for name in self.chosen or ()]
        if names and all(re.fullmatch(r"[1-9][0-9]{0,5}", name) for name in names):
            return [int(name) - 1 for name in names]
        return None


@functools.lru_cache(256)
def find_columns(
    names: tuple[str, ...], languages: tuple[str, ...], chosen: tuple[str, ...] | None = None
) -> list[int] | None:
    """Where each language's text is among a header's or a record's names."""
    plain = [name.strip().strip('"').casefold() for name in names]

    def among(*wanted: set[str]) -> list[list[int]]:
        return [[place for place, name in enumerate(plain) if name in each] for each in wanted]

    if chosen is not None:
        choices = [among(*({name.casefold()} for name in chosen))]
    else:
        by_language = [closest(language, [[name] for name in plain]) for language in languages]
        is_pair = len(languages) == 2
        choices = [by_language, among(*_ROLES)] if is_pair else [among({"text"}), by_language]
    for found in choices:
        places = [each[0] for each in found if len(each) == 1]
        if len(set(places)) == len(languages):
            return places
    return None
