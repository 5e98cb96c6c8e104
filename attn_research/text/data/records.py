"""Text from records with named fields: JSON Lines, a JSON array, or Parquet."""

import itertools
import json
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from attn_research.core.errors import UserError, require, unknown
from attn_research.text.data.columns import Reading, find_columns
from attn_research.text.data.compressed import (
    EXPANDS_TOO_FAR,
    EXPANSION_WINDOW,
    MAX_EXPANSION,
    plain_name,
)
from attn_research.text.data.text import BOM, MAX_DOCUMENT_LENGTH, MAX_LINE_LENGTH, raw_lines

_PARQUET_ROWS = 64  # at a time, as a row may be a whole book
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_CONVERSATIONS = {  # by the number of languages
    1: "conversations are not read, as each model lays them out in its own way. Write each as one "
    'string, in a record such as {"text": "User: Hello\\nAssistant: Hi"}. For a pretrained chat '
    "model, transformers' tokenizer.apply_chat_template(messages, tokenize=False) gives that "
    "string. To read a field that is a string already, name it with --columns",
    2: "conversations are not read. Write each exchange as two strings, in a record such as "
    '{"source": "Hello", "target": "Hi"}, or name two fields that are strings with --columns',
}
Records = Iterator[tuple[str, Any]]  # each with its place, such as "line 3"


def read_records(path: Path, kind: str, reading: Reading) -> Iterator[tuple[str, ...]]:
    """A text for each language, blank where the field is null."""
    records = _parquet_records(path) if kind == "parquet" else _json_records(path)
    limit = MAX_LINE_LENGTH if len(reading.languages) == 2 else MAX_DOCUMENT_LENGTH
    for place, record in records:
        try:
            yield tuple(_text(value, limit) for value in _fields(record, reading))
        except UserError as error:
            raise UserError(f"{path}, {place}: {error}") from None


def _fields(record: Any, reading: Reading) -> list[Any]:
    require(isinstance(record, dict), "not a JSON object")
    languages, chosen = reading.languages, reading.chosen
    nested = [inner for key, inner in record.items() if key.casefold() == "translation"]
    levels = [*(inner for inner in nested if isinstance(inner, dict)), record]
    for fields in levels:
        if places := find_columns(tuple(fields), languages, chosen):
            values = list(fields.values())
            found = [values[place] for place in places]
            require(not any(map(_is_conversation, found)), _CONVERSATIONS[len(languages)])
            return found
    if nested == [None]:
        return [None] * len(languages)
    keys = [key for fields in levels for key in fields]
    for name in chosen or ():
        if name.casefold() not in map(str.casefold, keys):
            raise unknown("field in --columns", name, keys)
    require(not any(map(_is_conversation, record.values())), _CONVERSATIONS[len(languages)])
    if len(languages) == 1:
        raise UserError(f"none of the fields {keys[:10]} is the one `text`; name it with --columns")
    raise UserError(
        f"the keys {keys[:10]} do not give one source and one target for "
        f"{reading.data.columns or reading.data.pair}; name them with --pair or --columns"
    )


def _is_conversation(value: Any) -> bool:
    turn = value[0] if isinstance(value, list) and value else None
    return isinstance(turn, dict) and not {"role", "from", "speaker"}.isdisjoint(turn)


def _text(value: Any, limit: int) -> str:
    if value is None:
        return ""
    if not isinstance(value, str):
        raise UserError(f"the text must be a string, not {type(value).__name__}")
    if len(value) > limit:
        raise UserError(f"longer than the limit of {limit:,} characters")
    require(not _NOT_TEXT.search(value), "a NUL or half a surrogate pair")
    return unicodedata.normalize("NFC", value)


def _json_records(path: Path) -> Records:
    # The lines are not yet in NFC, which would join an accent to the letter of an escape before it.
    texts = (line.lstrip(BOM) for line in raw_lines(path, MAX_DOCUMENT_LENGTH))
    lines = ((n, line) for n, line in enumerate(texts, 1) if line.strip())
    for number, line in lines:
        if line.lstrip().startswith("["):
            yield from _array_records(path, number, itertools.chain([line], (x for _, x in lines)))
        else:
            where = f"{path}, line {number}: not a JSON object on one line"
            yield f"line {number}", _parsed(line, where)


def _array_records(path: Path, start: int, lines: Iterator[str]) -> Records:
    kept, size = [], 0
    for line in lines:
        kept.append(line)
        if (size := size + len(line)) > MAX_DOCUMENT_LENGTH:
            raise UserError(
                f"{path}: an array has at most {MAX_DOCUMENT_LENGTH:,} characters; use JSON Lines"
            )
    records = _parsed("\n".join(kept), f"{path}, line {start}: not a JSON object or one array")
    return ((f"record {number}", record) for number, record in enumerate(records, 1))


def _parsed(text: str, problem: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{problem} ({error})") from None


def _parquet_records(path: Path) -> Records:
    import pyarrow
    from pyarrow import parquet

    require(plain_name(path) == path.name, f"{path}: decompress it first, as Parquet is read whole")
    most = max(EXPANSION_WINDOW, MAX_EXPANSION * path.stat().st_size)
    too_far, size, numbers = f"{path}: {EXPANDS_TOO_FAR}", 0, itertools.count(1)
    try:
        with parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            unpacked = sum(group.total_byte_size for group in groups)
            require(unpacked <= most, too_far)
            rows = _PARQUET_ROWS if unpacked < most // 20 else 1  # or a batch might be huge
            columns = [each.name for each in file.schema_arrow if "string" in str(each.type)]
            require(bool(columns), f"{path} has no column of text")
            for batch in file.iter_batches(rows, columns=columns, use_threads=False):
                require((size := size + batch.nbytes) <= most, too_far)  # a value may be repeated
                yield from ((f"row {next(numbers)}", row) for row in batch.to_pylist())
    except UserError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise UserError(f"{path}: cut-off, damaged or not Parquet ({error})") from None
