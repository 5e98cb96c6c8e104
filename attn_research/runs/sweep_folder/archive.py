"""A sweep's records in one compressed file of JSON lines, to commit or to send."""

import json
import lzma
import re
from collections.abc import Mapping
from pathlib import Path

from attn_research.core.errors import UserError, log, require
from attn_research.core.files import NewerFormat, write_atomically
from attn_research.runs import record as records
from attn_research.runs.record import Record

FORMAT = 1
FILE = "records.jsonl.xz"
_PLACE = re.compile(
    r"(runs/[\w%=+,~-][\w%=+,.~-]*/seed|tuning/[\w%=+,~-][\w%=+,.~-]*/rate)-[\w.,+-]+"
)


def write(folder: Path, runs: Mapping[Path, Record]) -> None:
    """`runs` are by their places in `folder`."""
    heading = {"format": FORMAT, "record_format": records.FORMAT}
    lines = ({"run": x.relative_to(folder).as_posix(), **vars(runs[x])} for x in sorted(runs))
    text = "".join(f"{json.dumps(x, separators=(',', ':'))}\n" for x in (heading, *lines))
    write_atomically(folder / FILE, lzma.compress(text.encode()))


def read(folder: Path) -> dict[Path, Record]:
    """By the places that they would have as run folders. Empty without the file."""
    if not (path := folder / FILE).exists():
        return {}
    found = {}
    try:
        heading, *lines = map(json.loads, lzma.decompress(path.read_bytes()).splitlines())
        if heading["format"] > FORMAT or heading["record_format"] > records.FORMAT:
            raise NewerFormat(
                f"{path} has a newer format than this attn-research reads; upgrade it"
            )
        for line in lines:
            require(bool(_PLACE.fullmatch(line["run"])), f"{line['run']!r} is no run's place")
            found[folder / line["run"]] = Record.of(line, heading["record_format"])
    except NewerFormat:
        raise
    except (lzma.LZMAError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged: {error}") from None
    return found


def unpack(folder: Path) -> None:
    """Into run folders, so that the sweep can go on from them."""
    if not (found := read(folder)):
        return
    log.info("unpacking %s into run folders", folder / FILE)
    for place, record in found.items():
        if not (place / records.FILE).exists():
            place.mkdir(parents=True, exist_ok=True)
            record.write(place)
    (folder / FILE).unlink(missing_ok=True)
