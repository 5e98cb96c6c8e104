"""What the tests of readers share."""

import csv
import io
import json
from unittest import mock
from xml.etree import ElementTree
from xml.sax.saxutils import escape

import numpy as np
import pyarrow
from pyarrow import parquet

from attn_research import DataConfig, LanguageModelling, Translation
from attn_research.text.data import fresh
from attn_research.text.data.prepare import prepare


def prepared(place, task=None, **settings):
    """Running text is taken as it is, since the long texts that test its readers repeat."""
    with mock.patch.object(fresh, "is_marked", lambda _: isinstance(task, LanguageModelling)):
        return screened(place, task, **settings)


def screened(place, task=None, **settings):
    data = DataConfig(source=str(place), **{"vocab_size": 400} | settings)
    return prepare((task or Translation()).corpus(data), data)


def read(place, task=None, **settings):
    """Each split's examples, as the readers give them."""
    corpus = (task or Translation()).corpus(DataConfig(source=str(place), **settings))
    return {name: list(split) for name, split in corpus.splits.items()}


def lines_read(place, **settings):
    return [line for _, line in read(place, LanguageModelling(), **settings)["train"]]


def training_pairs(store):
    sides = (store.side(name) for name in ("source", "target"))
    texts = (
        [store.tokenizer.decode(ids.tolist()) for ids in np.split(side.tokens, side.starts[1:])]
        for side in sides
    )
    return list(zip(*texts, strict=True))


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def as_lines(lines):
    return "".join(f"{line}\n" for line in lines)


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def as_tsv(rows):
    return as_lines(map("\t".join, rows))


def as_jsonl(records):
    return as_lines(json.dumps(record, ensure_ascii=False) for record in records)


def as_parquet(records, **options):
    content = io.BytesIO()
    parquet.write_table(pyarrow.Table.from_pylist(records), content, **options)
    return content.getvalue()


def as_hub(pairs):
    return [{"id": n, "translation": {"de": de, "en": en}} for n, (en, de) in enumerate(pairs)]


def as_tmx(pairs, codes=("en-US", "DE")):
    root = ElementTree.Element("tmx", version="1.4")
    body = ElementTree.SubElement(root, "body")
    for pair in pairs:
        unit = ElementTree.SubElement(body, "tu")
        for code, text in reversed(list(zip(codes, pair, strict=True))):
            variant = ElementTree.SubElement(unit, "tuv", {"xml:lang": code})
            ElementTree.SubElement(variant, "seg").text = text
    return ElementTree.tostring(root, "utf-8")


def as_segments(lines):
    return as_lines(f'<seg id="{n}"> {escape(line)} </seg>' for n, line in enumerate(lines, 1))


def as_sgml(lines, kind="refset"):
    return f'<{kind} setid=x>\n<DOC docid="R&D">\n<p>\n{as_segments(lines)}</DOC>\n</{kind}>\n'


def as_wmt_xml(**parts):
    """A part is named as in src_en, or ref_de_B."""
    body = ""
    for name, lines in parts.items():
        role, language, *who = name.split("_")
        who = f' {"system" if role == "hyp" else "translator"}="{who[0]}"' if who else ""
        body += f'<{role} lang="{language}"{who}><p>{as_segments(lines)}</p></{role}>'
    return f'<?xml version="1.0"?>\n<dataset id="x"><doc id="a">{body}</doc></dataset>\n'
