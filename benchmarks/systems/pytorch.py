"""The same models in PyTorch, with batches of like lengths and fused Adam."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from attn_research import LanguageModelling, ModelConfig
from attn_research.runs import datasets
from attn_research.text.data.store import Sequences
from attn_research.text.data.tokenizer import BOS, PAD
from attn_research.training.process import usable_cores
from benchmarks.arena import Turn
from benchmarks.work import Training

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_LONGEST = 512


class Model(nn.Module):
    """The paper's, from `torch.nn.Transformer`'s layers."""

    def __init__(self, config: ModelConfig, vocab_size: int) -> None:
        super().__init__()
        width, layers = config.d_model, config.layers
        decoder_layers = 0 if config.decoder_only else layers  # a causal encoder is the model
        self.stock: Any = nn.Transformer(
            width,
            config.heads,
            layers,
            decoder_layers,
            config.d_ff,
            config.dropout,
            batch_first=True,
        )
        # The paper has no dropout inside attention or the feed-forward network.
        for layer in (*self.stock.encoder.layers, *self.stock.decoder.layers):
            layer.dropout = nn.Identity()
        for module in self.stock.modules():
            if isinstance(module, nn.MultiheadAttention):
                module.dropout = 0.0
        self.table, self.dropout = nn.Embedding(vocab_size, width), nn.Dropout(config.dropout)
        nn.init.normal_(self.table.weight, std=width**-0.5)
        angles = torch.arange(_LONGEST)[:, None] * 1e4 ** (-torch.arange(0, width, 2) / width)
        self.waves = torch.stack([angles.sin(), angles.cos()], -1).flatten(1).to(DEVICE)

    def embed(self, ids: Tensor) -> Tensor:
        scaled = self.table(ids) * self.table.embedding_dim**0.5
        return self.dropout(scaled + self.waves[: ids.shape[1]])

    def forward(self, source: Tensor, labels: Tensor, wrap: Callable[[Any], Any]) -> Tensor:
        if not self.stock.decoder.layers:
            y = self.embed(source)
            causal = nn.Transformer.generate_square_subsequent_mask(y.shape[1], y.device)
            for layer in self.stock.encoder.layers:
                y = wrap(layer)(y, causal, is_causal=True)
            return wrap(_loss)(y.flatten(0, 1), self.table.weight, labels.flatten(), 0.0)
        target = nn.functional.pad(labels[:, :-1], (1, 0), value=BOS)
        x, y, padding = self.embed(source), self.embed(target), source == PAD
        causal = nn.Transformer.generate_square_subsequent_mask(y.shape[1], y.device)
        for layer in self.stock.encoder.layers:
            x = wrap(layer)(x, src_key_padding_mask=padding)
        for layer in self.stock.decoder.layers:
            y = wrap(layer)(y, x, causal, memory_key_padding_mask=padding, tgt_is_causal=True)
        return wrap(_loss)(y.flatten(0, 1), self.table.weight, labels.flatten(), 0.1)


class Block(nn.Module):
    """Pre-norm with RMSNorm, rotary positions and SwiGLU. Projections of one input are fused."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        width, self.heads = config.d_model, config.heads
        self.first_norm, self.second_norm = nn.RMSNorm(width, 1e-6), nn.RMSNorm(width, 1e-6)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 2 * config.d_ff), nn.Linear(config.d_ff, width)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        heads = self.qkv(self.first_norm(x)).unflatten(-1, (3, self.heads, -1))
        q, k, v = heads.permute(2, 0, 3, 1, 4)
        q, k = (y * cos + y.roll(y.shape[-1] // 2, -1) * sin for y in (q, k))
        attended = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        hidden, gate = self.up(self.second_norm(x)).chunk(2, -1)
        return x + self.down(nn.functional.silu(hidden) * gate)


class Proxy(nn.Module):
    def __init__(self, config: ModelConfig, vocab_size: int) -> None:
        super().__init__()
        width = config.d_model
        self.table, self.output = (
            nn.Embedding(vocab_size, width),
            nn.Linear(width, vocab_size, False),
        )
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.layers))
        self.norm = nn.RMSNorm(width, 1e-6)
        rates = 1e4 ** (-torch.arange(0, config.d_k, 2) / config.d_k)
        angles = (torch.arange(_LONGEST)[:, None] * rates).to(DEVICE)
        self.turns = angles.cos().repeat(1, 2), torch.cat([-angles.sin(), angles.sin()], -1)

    def forward(self, source: Tensor, labels: Tensor, wrap: Callable[[Any], Any]) -> Tensor:
        """Its shapes are fixed, so it is compiled whole."""
        return wrap(Proxy.loss)(self, source, labels)

    def loss(self, ids: Tensor, labels: Tensor) -> Tensor:
        x, turns = self.table(ids), [each[: ids.shape[1]] for each in self.turns]
        for block in self.blocks:
            x = block(x, *turns)
        return _loss(self.norm(x).flatten(0, 1), self.output.weight, labels.flatten(), 0.0)


def _loss(features: Tensor, table: Tensor, labels: Tensor, smoothing: float) -> Tensor:
    logits = features @ table.T
    return nn.functional.cross_entropy(logits, labels, ignore_index=PAD, label_smoothing=smoothing)


def _padded(side: Sequences, members: np.ndarray) -> Tensor:
    rows = [side.tokens[side.starts[n] :][: side.lengths[n]].astype(np.int64) for n in members]
    return nn.utils.rnn.pad_sequence(list(map(torch.from_numpy, rows)), batch_first=True)


@functools.cache
def _shared(work: Training) -> tuple[nn.Module, torch.optim.Adam, list[list[Tensor]]]:
    torch.set_num_threads(len(usable_cores()))
    config, task = work.config, work.config.task
    sizes = config.model, config.data.vocab_size
    model = (Proxy if work.shape == "proxy" else Model)(*sizes).to(DEVICE)
    decay = config.optimizer.weight_decay
    adam = torch.optim.AdamW(model.parameters(), 1e-4, (0.9, 0.98), 1e-9, decay, fused=True)
    if isinstance(task, LanguageModelling):
        stream = datasets.prepared(work.config).side("target").tokens.astype(np.int64)
        spans = torch.from_numpy(stream).unfold(0, work.tokens + 1, work.tokens)
        return model, adam, [[y.reshape(-1, task.context) for y in (x[:-1], x[1:])] for x in spans]
    source, target = sides = work.sides()
    order = np.lexsort((source.lengths, target.lengths))
    numbers = np.cumsum(target.lengths[order]) // work.tokens
    buckets = np.split(order, np.flatnonzero(np.diff(numbers)) + 1)
    np.random.default_rng(0).shuffle(buckets)
    return model, adam, [[_padded(side, members) for side in sides] for members in buckets]


def _training(work: Training, wrap: Callable[[Any], Any]) -> Turn:
    model, adam, buckets = _shared(work)
    batches, limit = itertools.cycle(buckets), work.config.optimizer.clip_norm

    def turn() -> float:
        tokens = 0
        for source, labels in itertools.islice(batches, work.steps):
            with torch.autocast(DEVICE, torch.bfloat16, enabled=DEVICE == "cuda"):
                loss = model(source.to(DEVICE), labels.to(DEVICE), wrap)
            loss.backward()
            if limit is not None:
                nn.utils.clip_grad_norm_(model.parameters(), limit, foreach=True)
            adam.step()
            adam.zero_grad()
            tokens += int((labels != PAD).sum())
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        return tokens

    return turn


def eager(work: Training) -> Turn:
    return _training(work, lambda part: part)


def compiled(work: Training) -> Turn:
    """A translator goes layer by layer and for any shape, so a new bucket compiles nothing."""
    config: Any = torch.fx.experimental._config
    config.use_duck_shape = False  # two sizes that happen to be equal need not stay so
    varies = not work.config.model.decoder_only
    return _training(work, functools.cache(functools.partial(torch.compile, dynamic=varies)))
