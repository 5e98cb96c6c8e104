import bz2
import gzip
import io
import lzma
import unicodedata

import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st

from attn_research import UserError
from attn_research.text.data import compressed, text
from attn_research.text.data.compressed import zstd
from attn_research.text.data.text import read_aligned, read_lines, stream_lines

LINES = ["Größe 10²", "", "a\tb", "naïve café"]
CLEAN = "\n".join(LINES) + "\n"


def lines_of(content):
    return list(stream_lines(io.BytesIO(content), "file"))


def write(folder, **files):
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return [folder / name for name in files]


@pytest.mark.parametrize("inside", ["\r", "\u2028", "\x85", "\f", "\x1c"])
def test_only_a_line_feed_ends_a_line(inside):
    assert lines_of(f"a{inside}b\nc\n".encode()) == [f"a{inside}b", "c"]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        b"\xfe\xff" + CLEAN.encode("utf-16-be"),
        CLEAN.encode("utf-32"),
        CLEAN[:-1].encode(),
        (CLEAN + "\n \n").encode(),
        gzip.compress(CLEAN.encode("utf-16"), mtime=0),
        unicodedata.normalize("NFD", CLEAN).encode(),
    ],
)
def test_ordinary_variants_read_as_the_clean_file(content, tmp_path):
    paths = write(tmp_path, clean=CLEAN.encode(), variant=content)
    assert list(read_aligned(paths)) == [(line, line) for line in LINES]


COMPRESSORS = {
    "gz": gzip.compress,
    "xz": lzma.compress,
    "bz2": bz2.compress,
    "zst": lambda content: pyarrow.compress(content, "zstd", asbytes=True),
}


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_a_compressed_file_reads_as_the_plain_one(suffix, tmp_path):
    path = tmp_path / f"text.{suffix}"
    path.write_bytes(COMPRESSORS[suffix](CLEAN.encode()) * 2)  # as `cat` joins two
    assert list(read_lines(path)) == LINES * 2


def test_zstd_with_the_longest_window_is_read(tmp_path):
    packer = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
    (path := tmp_path / "text.zst").write_bytes(packer.compress(CLEAN.encode()) + packer.flush())
    with pytest.raises(zstd.ZstdError, match="too much memory"):
        zstd.decompress(path.read_bytes())
    assert list(read_lines(path)) == LINES


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_a_cut_or_damaged_compressed_file_is_refused(suffix, tmp_path):
    whole = COMPRESSORS[suffix](CLEAN.encode())
    for content in (whole[:-5], whole[:4] + bytes(len(whole))):
        with pytest.raises(UserError, match="cut-off or damaged"):
            list(read_lines(*write(tmp_path, **{f"text.{suffix}": content})))


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_a_file_that_expands_too_far_is_refused_before_its_first_line(suffix, tmp_path):
    content = COMPRESSORS[suffix](b"\n" * 4_000_000) * 250  # a gigabyte
    with pytest.raises(UserError, match="limit of 500 times"):
        next(read_lines(*write(tmp_path, **{f"text.{suffix}": content})))


@pytest.mark.parametrize("ending", ["", "\n", "\r\n"])
@pytest.mark.parametrize("length", [99, 100, 101, 202])
def test_a_long_line_ends_once_wherever_its_last_part_is_cut(length, ending, tmp_path, monkeypatch):
    monkeypatch.setattr(text, "MAX_LINE_LENGTH", 100)
    [path] = write(tmp_path, long=f"a\n{'x' * length}{ending}".encode())
    parts = text.read_long_lines(path)
    joined = "".join(x if isinstance(x, text.Unfinished) else f"{x}\n" for x in parts)
    assert joined == f"a\n{'x' * length}\n"


def test_a_long_file_with_cr_endings_is_streamed():
    assert lines_of(b"0123456789\r" * 120_000) == ["0123456789"] * 120_000


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a\nb\nGröße\n".encode("latin-1"), "line 3: byte 0xF6 is not valid UTF-8"),
        (b"a\nb\0\n", "line 2: a NUL"),
        ("a\n".encode("utf-16-le"), "line 1: a NUL.*UTF-16"),
        (gzip.compress(b"a\nb\n")[:-6], r"line \d: cut-off"),
        (b"", "line 1: the file is empty"),
        (b"a\n" + b"x" * 1_000_001, "line 2: longer than the limit"),
        (b"a\n" * 70_000 + b"\xff", "line 70001: byte 0xFF is not valid UTF-8"),
        ("a\nb\n".encode("utf-16") + b"\x3d\xd8c\0", "line 3: byte 0x3D is not valid UTF-16"),
        (b"a\n\xe2\x82", "line 2: byte 0xE2"),
        (b"0123456789\r" * 120_000 + b"a\n", "line 120001: lines end in CR up to here"),
    ],
    ids=range(10),
)
def test_a_broken_file_is_named_with_its_line(content, message, tmp_path):
    with pytest.raises(UserError, match=f"bad, {message}"):
        list(read_aligned(write(tmp_path, bad=content)))


def test_a_huge_file_with_no_line_end_is_refused_after_a_megabyte():
    class Endless(io.RawIOBase):
        given = 0

        def readable(self):
            return True

        def readinto(self, buffer):
            buffer[:] = b"x" * len(buffer)
            self.given += len(buffer)
            assert self.given < 2 * text.MAX_LINE_LENGTH
            return len(buffer)

    with pytest.raises(UserError, match="longer than the limit"):
        next(stream_lines(Endless(), "file"))


def test_unequal_files_are_named_with_both_counts(tmp_path):
    with pytest.raises(UserError, match="first has 2 lines and .*second has 4 lines"):
        list(read_aligned(write(tmp_path, first=b"a\nb\n", second=b"a\nb\nc\nd\n")))
    with pytest.raises(UserError, match="does not exist; did you mean .*second"):
        next(read_lines(tmp_path / "secnod"))


@given(
    st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\n\r\0\ufeff"))),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    st.integers(4, 9),
)
def test_any_lines_survive_any_ending_encoding_and_chunking(lines, ending, encoding, chunk):
    content = gzip.compress("".join(line + ending for line in lines).encode(encoding))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compressed, "_CHUNK", chunk)
        assert lines_of(content) == [unicodedata.normalize("NFC", line) for line in lines]
