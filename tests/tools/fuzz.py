"""Feeds mutated input to the parsers that we wrote. Anything but a result or a UserError fails.

python -m tests.tools.fuzz PARSER SECONDS
"""

import gzip
import io
import itertools
import random
import sys
import tempfile
import time
import unicodedata
from pathlib import Path

from attn_research import SCALES, DataConfig, LanguageModelling, Translation, UserError, override
from attn_research.core.specs import fingerprint, parse_settings
from attn_research.text.data import text, trees
from attn_research.text.data.tokenizer import DOCUMENT_END
from attn_research.text.metrics.inputs import read_inputs
from attn_research.training.mesh import parse_mesh
from tests.data.support import as_hub, as_parquet, as_sgml, as_tmx, as_wmt_xml


def read_text(content, chance, scratch):
    """Sound UTF-8 must be read, as the lines that Python splits it into."""
    is_sound = content.decode(errors="ignore").encode() == content and b"\0" not in content
    try:
        lines = list(text.stream_lines(io.BytesIO(content), "fuzz"))
    except UserError as error:
        assert not is_sound and str(error).startswith("fuzz, line "), error
        raise
    if is_sound and content.endswith(b"\n"):
        plain = unicodedata.normalize("NFC", content.decode()).split("\n")[:-1]
        assert lines == [line.lstrip("\ufeff").rstrip("\r") for line in plain]


def read_corpus(content, path, chance, **settings):
    path.write_bytes(content)
    task = chance.choice([Translation(), Translation(), LanguageModelling()])
    for pair in task.corpus(DataConfig(source=str(path), **settings)).splits["train"]:
        text = "".join(pair).encode().decode()
        assert "\0" not in (text if task.has_source else text.removeprefix(DOCUMENT_END))


def read_table(content, chance, scratch):
    columns = chance.choice([None] * 6 + ["1,2", "2,1-", "3,9", "en,de", "a", "1,2-", "2"])
    header = chance.choice([None, None, True, False])
    path = scratch / chance.choice(["a.tsv", "a.csv", "a.jsonl"])
    read_corpus(content, path, chance, columns=columns, header=header)


def read_markup(content, chance, scratch):
    read_corpus(content, path := scratch / chance.choice(["a.tmx", "a.xml"]), chance)
    read_inputs([path, path], chance.choice(["", "de"]))


def read_parquet(content, chance, scratch):
    read_corpus(content, scratch / "a.parquet", chance)


def read_trees(content, chance, scratch):
    for tree in trees.parse_trees(text.stream_lines(io.BytesIO(content), "fuzz"), "fuzz"):
        if (kept := trees.normalised(tree)) is not None:
            assert trees.delinearise(trees.linearise(kept), kept.words()).words() == kept.words()


def read_settings(content, chance, scratch):
    line = content.decode(errors="surrogateescape")
    if line.startswith("data="):
        parse_mesh(line)
    else:
        fingerprint(override(SCALES["demo"], parse_settings(line.split(";"))))


LINES = "eins ü\r\nzwei\u2028\rdrei\n"
PARSERS = {
    "text": (
        read_text,
        [*map(LINES.encode, ("utf-8-sig", "utf-16", "utf-32")), gzip.compress(LINES.encode())],
    ),
    "tables": (
        read_table,
        [
            b"Title\nid\ten\tde\n1\ta dog\tein Hund\n2\tb\tc\n",
            b'sep=;\nen;de\n"a;""b""";"c\nd"\n',
            b'[{"text": "a\\nb", "en": "c", "de": "d"}]',
            b"a b c,d e f\ng h i,j k l\n",
            b'{"translation": {"en": "a\\u00e9", "de": null}}\n{"en": "b", "de": "\\ud83d\\ude00"}',
        ],
    ),
    "markup": (
        read_markup,
        [
            as_tmx([("a & b", "c")]),
            b'<!DOCTYPE tmx SYSTEM "t"><tmx><tu><tuv lang="en"><seg>a<ph>b</ph><hi>c</hi></seg>'
            b'</tuv><tuv lang="de"><seg>&#228;<![CDATA[<]]></seg></tuv></tu></tmx>',
            as_sgml(["a <b>", "c"]).encode(),
            as_wmt_xml(src_en=["a", "b"], ref_de_A=["c", "d"], hyp_de_X=["e", "f"]).encode(),
        ],
    ),
    "parquet": (read_parquet, [as_parquet(as_hub([("a dog", "ein Hund"), ("b", None)]))]),
    "trees": (read_trees, [b"( (S (NP-SBJ (-NONE- *))\n (VP (VB go) (=1 (. .)))) )\n(TOP (A b))"]),
    "settings": (
        read_settings,
        [
            b"model.decoder_mask=Causal()&Window(size=8)|Prefix(2);train.steps=1e3",
            b"model.positions=RelativeBuckets(8, 16);model.positions.buckets=4;data.pair=en-fr",
            b"task=LanguageModelling(9);model.decoder_only=true;optimizer.clip_norm=none",
            b"model.norm=rms;model.dropout=-0.5;model=ModelConfig(heads=2)",
            b"data=2,fsdp=2,tensor=2",
        ],
    ),
}
PIECES = [*(bytes([byte]) for byte in b'\0\r\n\t ",;=.()[]{}&|-19\\\xff'), b"1e999", b"None", b"**"]


def mutated(seeds, chance):
    content = bytearray(chance.choice(seeds))
    for _ in range(chance.randint(1, 4)):
        at, other = chance.randint(0, len(content)), chance.choice(seeds)
        borrowed = other[chance.randrange(len(other)) :][: chance.randint(1, 20)]
        piece = chance.choice([b"", borrowed, chance.choice(PIECES), chance.randbytes(1)])
        content[at : at + chance.choice([0, 0, 1, 5])] = piece * chance.choice([1] * 20 + [300])
    return bytes(content)


def fuzz(name, keep_going):
    """The numbers of inputs that were read and refused."""
    (parse, seeds), chance, counts = PARSERS[name], random.Random(0), [0, 0]
    with tempfile.TemporaryDirectory() as scratch:
        for _ in itertools.takewhile(keep_going, itertools.count()):
            content = mutated(seeds, chance)
            try:
                parse(content, chance, Path(scratch))
                counts[0] += 1
            except UserError:
                counts[1] += 1
            except Exception as error:
                error.add_note(f"the input was {content!r}")
                raise
    return counts


if __name__ == "__main__":
    end = time.monotonic() + float(sys.argv[2])
    print(
        "{}: {:,} read, {:,} refused".format(
            sys.argv[1], *fuzz(sys.argv[1], lambda _: time.monotonic() < end)
        )
    )
