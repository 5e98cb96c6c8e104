"""Batches for any task that maps one sequence to another."""

import functools
from typing import Any

import jax
import numpy as np

from attn_research.core.errors import require
from attn_research.layers.model_config import ModelConfig
from attn_research.layers.tokens import Batch, Tokens
from attn_research.text.data.config import DataConfig
from attn_research.text.data.packing import Packing, Picks, lay_out
from attn_research.text.data.store import SIDES, Sequences, Store
from attn_research.text.data.text import Pair
from attn_research.text.data.tokenizer import BOS, EOS, Tokenizer
from attn_research.text.tasks.batches import KEPT_TEXTS, HeldOutBatches
from attn_research.text.tasks.task import PackedText, TextTask
from attn_research.training.workload import RowNumbers

_ALWAYS_KEPT, _NEVER_KEPT = 48, 256


def length_limit(source: Sequences, target: Sequences, data: DataConfig) -> int:
    """Unless it is set, what keeps 99.9% of the pairs: the longest pair sets every row's length."""
    if data.max_length is not None:
        return data.max_length
    usual = np.quantile(np.maximum(source.lengths, target.lengths), 0.999, method="higher")
    return int(np.clip(usual, _ALWAYS_KEPT, _NEVER_KEPT))


def assemble(
    source: Sequences, target: Sequences, picks: Picks, lengths: tuple[int, int], joined: bool
) -> Batch:
    """`joined` puts each source in front of its target, for a decoder-only model."""
    sources = Tokens(*lay_out(source, picks, lengths[0]))
    labels, positions, segments = lay_out(target, picks, lengths[1])
    real = segments > 0
    inputs = np.where(positions == 0, BOS, np.roll(labels, 1, axis=1)) * real
    weights = real.astype(np.float32)
    if not joined:
        return Batch(Tokens(inputs, positions, segments), labels, weights, sources)
    source_lengths = source.lengths[np.take_along_axis(picks, np.maximum(segments - 1, 0), 1)]
    second = Batch(Tokens(inputs, positions + source_lengths * real, segments), labels, weights)
    first = Batch(sources, sources.ids * 0, np.zeros(sources.ids.shape, np.float32))
    both = jax.tree.map(lambda *sides: np.concatenate(sides, axis=1), first, second)
    padding_last = np.where(both.target.segments > 0, both.target.segments, picks.shape[1] + 1)
    order = np.argsort(padding_last, axis=1, kind="stable")
    return jax.tree.map(lambda x: np.take_along_axis(x, order, 1), both)


@functools.lru_cache(1)
def _packed(
    store: Store, data: DataConfig
) -> tuple[Sequences, Sequences, Packing, tuple[str, ...]]:
    source, target = map(store.side, SIDES)
    limit = length_limit(source, target, data)
    long = int((np.maximum(source.lengths, target.lengths) > limit).sum())
    count = len(source.lengths)
    require(long < count, f"every training pair is longer than data.max_length={limit} tokens")
    verb = "is" if long == 1 else "are"
    notice = (
        f"train: {long:,} of {count:,} pairs {verb} longer than {limit} tokens and {verb} left "
        "out; data.max_length sets this"
    )
    packing = Packing(source.lengths, target.lengths, max_length=limit)
    return source, target, packing, (notice,) if long else ()


@functools.lru_cache(KEPT_TEXTS)
def _held_out(
    examples: tuple[Pair, ...], tokenizer: Tokenizer, joined: bool
) -> tuple[Sequences, Sequences, HeldOutBatches]:
    sides = zip(*examples, strict=True)
    source, target = (Sequences.of(tokenizer.encode(lines), eos=EOS) for lines in sides)
    packing = Packing(source.lengths, target.lengths)

    def rows(numbers: RowNumbers) -> tuple[Batch, np.ndarray]:
        picks = packing.picker(0)(numbers)
        batch = assemble(source, target, picks, packing.lengths, joined)
        return batch, np.take_along_axis(picks, np.asarray(batch.target.segments) - 1, 1)

    return source, target, HeldOutBatches(rows, packing.rows, packing.lengths[1], len(examples))


class PairTask(TextTask):
    has_source = True

    def check_lengths(self, store: Store, model: ModelConfig, data: DataConfig) -> None:
        source, target, _, _ = _packed(store, data)
        if model.positions.limit() is not None:
            kept = np.maximum(source.lengths, target.lengths) <= length_limit(source, target, data)
            _check_fit(source.lengths[kept], target.lengths[kept], model, "a training pair")
            self.scored(store.held_out("dev"), store.tokenizer, model)

    def feed(self, store: Store, model: ModelConfig, data: DataConfig, seed: int) -> PackedText:
        source, target, packing, notices = _packed(store, data)
        pick = packing.picker(seed)

        def rows(numbers: RowNumbers) -> Batch:
            picks = pick(numbers)
            return assemble(source, target, picks, packing.lengths, model.decoder_only)

        left_out = len(source.lengths) - packing.pairs
        return PackedText(rows, packing.tokens[1] / packing.rows, left_out, notices)

    def typical_feed(self, model: ModelConfig, data: DataConfig) -> PackedText:
        length, one = data.max_length or _ALWAYS_KEPT, Sequences.of([[]], eos=EOS)

        def rows(numbers: RowNumbers) -> Batch:
            picks = np.zeros((len(numbers), 1), int)
            return assemble(one, one, picks, (length, length), model.decoder_only)

        return PackedText(rows, 0.96 * length)

    def scored(
        self, examples: list[Pair], tokenizer: Tokenizer, model: ModelConfig
    ) -> HeldOutBatches:
        source, target, batches = _held_out(tuple(examples), tokenizer, model.decoder_only)
        _check_fit(source.lengths, target.lengths, model, "a held-out pair")
        return batches

    def text_settings(self, tokenizer: Tokenizer) -> dict[str, Any]:
        return {"vocabulary": tokenizer, "translates": True}


def _check_fit(source: np.ndarray, target: np.ndarray, model: ModelConfig, what: str) -> None:
    longest = (source + target if model.decoder_only else np.maximum(source, target)).max()
    limit = model.positions.limit()
    require(
        limit is None or longest <= limit,
        f"{what} needs {longest} positions, and model.positions has {limit}",
    )
