"""Which sentences share a batch, and its padded sizes. Each shape costs a compilation."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

VACANT = -1  # a row that holds no request
_SHORTEST_BUCKET = 32
_SMALLEST_CACHE = 16


class Request(NamedTuple):
    source: Sequence[int]  # empty for a decoder-only model
    prompt: Sequence[int]  # what the decoder reads first; never empty
    cap: int  # the most tokens to add
    needs_text: bool  # EOS must wait for a token that is not blank
    draw: int = 0  # tells one request's random numbers from another's


class Bucket(NamedTuple):
    """Requests that are padded to the same lengths."""

    members: Int[np.ndarray, " members"]  # their indices, shortest first
    source_length: int
    prompt_length: int
    steps: int

    def rows(self, batch_size: int) -> int:
        """Longer inputs go fewer at a time, which bounds memory and spares empty rows."""
        longest = max(self.source_length, self.prompt_length, _SHORTEST_BUCKET)
        return max(1, batch_size * _SHORTEST_BUCKET // longest)

    def batches(self, rows: int) -> Int[np.ndarray, "batches rows"]:
        spare = -len(self.members) % rows
        return np.pad(self.members, (0, spare), constant_values=VACANT).reshape(-1, rows)


def power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def buckets(requests: Sequence[Request], *, together: int = 0) -> Iterator[Bucket]:
    """All inputs of up to `together` tokens share one bucket, that of the longest of them."""
    shapes = [
        (_padded(len(source)), 1 if len(prompt) == 1 else _padded(len(prompt)))
        for source, prompt, *_ in requests
    ]
    if short := [shape for shape in shapes if max(shape) <= together]:
        shared = max(source for source, _ in short), max(prompt for _, prompt in short)
        shapes = [shared if max(shape) <= together else shape for shape in shapes]
    order = sorted(range(len(requests)), key=lambda i: (shapes[i], requests[i].cap))
    for lengths, indices in itertools.groupby(order, shapes.__getitem__):
        members = np.array(list(indices))
        steps = max(_longest_cap(requests[i], lengths[0]) for i in members)
        yield Bucket(members, *lengths, steps)


def cache_sizes(steps: int) -> list[int]:
    """A step pays for the whole cache, and most outputs end long before their cap."""
    doubling = (_SMALLEST_CACHE << n for n in range(steps.bit_length()))
    return [*(size for size in doubling if 1.5 * size <= steps), steps]


def _padded(length: int) -> int:
    return max(_SHORTEST_BUCKET, power_of_two(length))


def _longest_cap(request: Request, source_length: int) -> int:
    """Of any such request in its bucket, so that every batch of a bucket has one shape."""
    if request.source:
        return request.cap + source_length - len(request.source)
    return _padded(request.cap)
