"""Finding held-out passages in running text, in one pass that holds only the held-out text.

Texts are compared by their letters: the bytes of UTF-8 that are left without spaces and ASCII's
punctuation. A copy is thus found however it was wrapped, indented or tokenised.
"""

import string
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from jaxtyping import Bool, Int, UInt64

# In letters. Sentences shorter than these recur in any text.
_AS_A_LINE, _INSIDE_A_LINE = 20, 32
_WINDOW, _STRIDE = 80, 16
_PASSAGE = _WINDOW + _STRIDE  # a copy this long holds a whole window, wherever it starts
_MOST_SHORT_LINES = 0.25  # more of a text than this is not made of stock phrases
_BLANK = string.whitespace + "\0"  # a NUL is never text, so it can only be a mark
_IGNORED = (_BLANK + string.punctuation).encode()
_CHUNK, _BASE = 1 << 15, 0x9E3779B97F4A7C15

Hashes = UInt64[np.ndarray, " spans"]
Starts = Int[np.ndarray, " spans"]
Parts = dict[int, list[str]]  # by the number of a line that was trained on, its fresh stretches


def fresh_parts(texts: Iterable[Sequence[str]], train: Iterable[str]) -> list[Parts]:
    """What each text of lines shares with `train`, which comes in blocks of any length."""
    searches, tail = [_Search(lines) for lines in texts], b""
    for block in train:
        lines = [line.strip(_BLANK) for line in block.split("\n")]
        for search in searches:
            search.copied |= search.distinct.intersection(lines)
        for chunk in _chunks(letters := tail + _letters(block)):
            windows, heads = chunk.every(_WINDOW), chunk.every(_INSIDE_A_LINE)
            for search in searches:
                search.look_in(chunk, windows, heads)
        tail = letters[-_PASSAGE:]
    return [search.parts() for search in searches]


class _Search:
    def __init__(self, lines: Sequence[str]) -> None:
        self.distinct, self.copied = {line.strip(_BLANK) for line in lines} - {""}, set[str]()
        self._lines, held = lines, b"".join(map(_letters, lines))
        sizes = np.array([len(_letters(line)) for line in lines])
        self._edges = np.concatenate([[0], np.cumsum(sizes)])
        self._places = np.arange(0, len(held) - _WINDOW + 1, _STRIDE)
        self._windows = _Sought(held, self._places, _WINDOW)
        # Windows may miss a line that is shorter than a passage, so it is sought whole.
        self._medium = np.flatnonzero((sizes >= _INSIDE_A_LINE) & (sizes < _PASSAGE))
        self._heads = _Sought(held, self._edges[self._medium], _INSIDE_A_LINE)
        self._wholes = _Sought(held, self._edges[self._medium], sizes[self._medium])

    def look_in(self, chunk: "_Chunk", windows: Hashes, heads: Hashes) -> None:
        self._windows.mark(windows)
        if len(starts := self._heads.mark(heads)):
            starts, sizes = np.broadcast_arrays(starts[:, None], self._wholes.sizes)
            fits = starts + sizes <= chunk.size
            self._wholes.mark(chunk.spans(starts[fits], sizes[fits]))

    def parts(self) -> Parts:
        covered, copied = np.zeros(self._edges[-1], bool), self.copied
        for start in self._places[self._windows.found()]:
            covered[start : start + _WINDOW] = True
        short = {line for line in copied if len(_letters(line)) < _AS_A_LINE}
        if sum(map(len, short)) <= _MOST_SHORT_LINES * sum(map(len, self.distinct)):
            copied = copied - short
        parts: Parts = {int(n): [] for n in self._medium[self._wholes.found()]}
        for n, line in enumerate(self._lines):
            seen = covered[self._edges[n] : self._edges[n + 1]]
            if line.strip(_BLANK) in copied:
                parts[n] = []
            elif len(seen) and np.count_nonzero(seen) >= min(len(seen), _INSIDE_A_LINE):
                parts.setdefault(n, list(_uncovered(line, seen)))
        return parts


def _letters(text: str) -> bytes:
    return _spaced(text).translate(None, _IGNORED)


def _spaced(text: str) -> bytes:
    """A no-break or wide space becomes as many plain ones as it has bytes, so no letter moves."""
    return text.replace("\u00a0", "  ").replace("\u3000", "   ").encode()


def _uncovered(line: str, seen: Bool[np.ndarray, " letters"]) -> Iterator[str]:
    """A copy may reach a stride past the windows that were found, so that much more is cut."""
    raw, spaced = line.encode(), np.frombuffer(_spaced(line), np.uint8)
    places = np.flatnonzero(~np.isin(spaced, list(_IGNORED), kind="table"))
    edges = np.flatnonzero(np.diff(seen, prepend=True, append=True))
    for start, end in edges.reshape(-1, 2):
        if end - start >= _PASSAGE + 2 * _STRIDE:
            first = places[start + _STRIDE] if start else 0
            last = places[end - _STRIDE] if end < len(seen) else len(raw)
            yield raw[first:last].decode(errors="ignore")  # a cut may fall inside a character


_POWERS, _INVERSES = (
    np.cumprod(np.full(_CHUNK + _PASSAGE, base, np.uint64))
    for base in (_BASE, pow(_BASE, -1, 2**64))
)
_INVERSES *= _POWERS[0]  # so that a span's first letter moves the high bits of its hash too


class _Chunk:
    """Polynomial hashes of any span, each from the difference of two running sums."""

    def __init__(self, letters: bytes) -> None:
        self.size = len(letters)
        self._sums = np.zeros(self.size + 1, np.uint64)
        np.cumsum(np.frombuffer(letters, np.uint8) * _POWERS[: self.size], out=self._sums[1:])

    def spans(self, starts: Starts, sizes: Starts | int) -> Hashes:
        return (self._sums[starts + sizes] - self._sums[starts]) * _INVERSES[starts]

    def every(self, size: int) -> Hashes:
        """What `spans` gives for each start in turn, but sooner."""
        differences = self._sums[size:] - self._sums[:-size]
        return differences * _INVERSES[: len(differences)]


def _chunks(letters: bytes) -> Iterator[_Chunk]:
    return (_Chunk(letters[n : n + _CHUNK + _PASSAGE]) for n in range(0, len(letters), _CHUNK))


class _Sought:
    """Spans of the held-out text, by their hashes, and which of them have been met."""

    def __init__(self, held: bytes, starts: Starts, sizes: Starts | int) -> None:
        sizes, hashes = np.broadcast_to(sizes, starts.shape), np.zeros(len(starts), np.uint64)
        self.sizes = np.unique(sizes)
        for n, chunk in enumerate(_chunks(held)):
            inside = slice(*np.searchsorted(starts, [n * _CHUNK, (n + 1) * _CHUNK]))
            hashes[inside] = chunk.spans(starts[inside] - n * _CHUNK, sizes[inside])
        self._hashes, self._order = np.unique(hashes, return_inverse=True)
        self._met = np.zeros(len(self._hashes), bool)
        # A table of their first bits rules out nearly every other hash without a search.
        bits = (16 * len(self._hashes) + 1024).bit_length()
        self._shift, self._table = np.uint64(64 - bits), np.zeros(1 << bits, bool)
        self._table[self._hashes >> self._shift] = True

    def mark(self, hashes: Hashes) -> Starts:
        """Returns the places in `hashes` of those that are sought."""
        likely = np.flatnonzero(self._table.take((hashes >> self._shift).view(np.int64)))
        places = np.searchsorted(self._hashes[:-1], hashes[likely])
        same = self._hashes[places] == hashes[likely]
        self._met[places[same]] = True
        return likely[same]

    def found(self) -> Bool[np.ndarray, " spans"]:
        return self._met[self._order]
