"""Text in, text out, for a trained run or an imported model."""

import dataclasses
import math
import re
import sys
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from attn_research.core.errors import UserError, log, require
from attn_research.core.specs import override
from attn_research.layers.params import Params
from attn_research.layers.transformer import Transformer
from attn_research.text.decoding.beam import BeamSearch
from attn_research.text.decoding.config import DecodeConfig
from attn_research.text.decoding.engine import Engine, Result
from attn_research.text.decoding.method import Method
from attn_research.text.decoding.programs import SpecialTokens
from attn_research.text.decoding.sampling import Sampling
from attn_research.text.decoding.shapes import Request
from attn_research.training.mesh import Layout

MAX_NEW_TOKENS = 100_000
_LINE_BREAKS = re.compile("[\n\r\v\f\0\x1c-\x1e\x85\u2028\u2029]")


def _texts(given: Iterable[str]) -> list[str]:
    require(not isinstance(given, str), "expected a list of texts, not one string")
    texts = list(given)
    for text in texts:
        if not isinstance(text, str) or re.search("[\ud800-\udfff]", text):
            raise UserError(f"expected Unicode text, not {text!r}")
    return texts


class Vocabulary(Protocol):
    """A search never writes the `suppressed` ids."""

    @property
    def bos(self) -> int: ...
    @property
    def eos(self) -> int: ...
    @property
    def suppressed(self) -> Sequence[int]: ...
    @property
    def blank(self) -> Sequence[int]: ...
    def encode(self, lines: Sequence[str]) -> list[list[int]]: ...
    def decode(self, ids: Sequence[int]) -> str: ...
    def pieces(self, ids: Sequence[int]) -> list[str]: ...


@dataclass(frozen=True)
class Hypothesis:
    """`score` is the log-probability, divided in beam search by the length penalty."""

    text: str
    score: float
    ended: bool  # by the model's choice, and not by a limit
    ids: tuple[int, ...] = ()  # those that the search added, without EOS


@dataclass(frozen=True, kw_only=True, eq=False)
class TextModel:
    """Text in, text out. `load_run` and `load_pretrained` make one.

    Args:
        model: The Flax module.
        params: Its weights.
        vocabulary: Turns text into ids and back.
        decode: The settings of a search.
        translates: Whether an input is a source, or else the start of a text.
        layout: The devices that it runs on.
        ends: The ids that end an output, if not the vocabulary's `eos` alone.
        instruction: What `translate` puts before each line.
        adapt: Gives the task's own form of an input.
        render: Gives the task's own form of an output, from the input and that output.

    Examples:
        >>> model = load_run("runs/base")
        >>> [german] = model.translate(["The dog."], beam=1)
    """

    model: Transformer
    params: Params = dataclasses.field(repr=False)
    vocabulary: Vocabulary
    decode: DecodeConfig
    translates: bool
    layout: Layout = dataclasses.field(repr=False)
    ends: tuple[int, ...] = ()
    instruction: str = ""
    adapt: Callable[[str], str] = dataclasses.field(default=str.strip, repr=False)
    render: Callable[[str, str], str] = dataclasses.field(default=lambda _, out: out, repr=False)

    @property
    def engine(self) -> Engine:
        words = self.vocabulary
        special = SpecialTokens(self.ends or words.eos, tuple(words.suppressed), tuple(words.blank))
        return Engine(self.model, self.layout, special)

    def translate(
        self,
        lines: Sequence[str],
        *,
        beam: int | None = None,
        batch_size: int | None = None,
        first_line: int = 1,
    ) -> list[str]:
        """One line out for each line in, and a blank for a blank.

        Args:
            lines: The sources.
            beam: In place of the one in `decode`.
            batch_size: In place of the one in `decode`.
            first_line: The number that notices give the first line.
        """
        require(self.translates, "a language model does not translate; use generate")
        lines = [self.instruction + line if line.strip() else line for line in _texts(lines)]
        found = self.search(lines, beam=beam, batch_size=batch_size, first_line=first_line)
        return [_LINE_BREAKS.sub(" ", best.text).strip() for best, *_ in found]

    def generate(
        self,
        prompts: Sequence[str],
        *,
        max_tokens: int | None = None,
        temperature: float = 0.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int = 0,
        prefix: str | Sequence[str] = "",
        batch_size: int | None = None,
    ) -> list[str]:
        """What follows each prompt, or for a translation model the output that starts `prefix`.

        Args:
            prompts: The starts of texts, or sources.
            max_tokens: The most to add. By default `decode.extra_length`, plus a source's length.
            temperature: What the logits are divided by. 0 is greedy.
            top_k: Draw from so many of the likeliest tokens.
            top_p: Draw from the fewest likeliest tokens that hold this share of the probability.
            seed: Of the draws.
            prefix: How a translation must start: one for all, or one for each prompt.
            batch_size: In place of the one in `decode`.
        """
        require(0 <= temperature < math.inf, f"temperature must be 0 or more, not {temperature}")
        require(top_k is None or top_k >= 1, f"top_k must be at least 1, not {top_k}")
        require(
            top_p is None or 0 < top_p <= 1, f"top_p must be above 0 and at most 1, not {top_p}"
        )
        require(0 <= seed < 2**32, f"seed must be from 0 to 2^32 - 1, not {seed}")
        require(
            temperature > 0 or (top_k is None and top_p is None),
            "top_k and top_p need a temperature above 0, as 0 is greedy",
        )
        method = Sampling(temperature=temperature, top_k=top_k, top_p=top_p)
        decode = self._decode_with(batch_size=batch_size)
        found = self._run(prompts, method, decode, max_tokens, prefix, seed, 1)
        return [best.text for best, *_ in found]

    def search(
        self,
        prompts: Sequence[str],
        *,
        beam: int | None = None,
        n_best: int = 1,
        max_tokens: int | None = None,
        prefix: str | Sequence[str] = "",
        batch_size: int | None = None,
        first_line: int = 1,
    ) -> list[list[Hypothesis]]:
        """The `n_best` outputs of a beam search for each prompt, best first. Beam 1 is greedy.

        Args:
            prompts: The starts of texts, or sources.
            beam: In place of the one in `decode`.
            n_best: At most the beam.
            max_tokens: The most to add. By default `decode.extra_length`, plus a source's length.
            prefix: How a translation must start: one for all, or one for each prompt.
            batch_size: In place of the one in `decode`.
            first_line: The number that notices give the first prompt.

        Returns:
            Each output has its `text`, `score` and `ids`, and whether it `ended` by the model's
            choice.
        """
        decode = self._decode_with(beam=beam, batch_size=batch_size)
        require(1 <= n_best <= decode.beam, f"n_best must be from 1 to the beam, not {n_best}")
        method = BeamSearch(
            beam=decode.beam,
            n_best=n_best,
            alpha=decode.alpha,
            length_offset=decode.length_offset,
            early_stop=decode.early_stop,
        )
        chosen = Sampling() if decode.beam == 1 else method
        return self._run(prompts, chosen, decode, max_tokens, prefix, 0, first_line)

    def _decode_with(self, **changes: int | None) -> DecodeConfig:
        return override(self.decode, {k: v for k, v in changes.items() if v is not None})

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """The ids that the model reads for each input, without markers."""
        texts = _texts(texts)
        if self.translates:
            texts = [self.adapt(unicodedata.normalize("NFC", text)) for text in texts]
        return self.vocabulary.encode(texts)

    def _run(
        self,
        prompts: Sequence[str],
        method: Method,
        decode: DecodeConfig,
        max_tokens: int | None,
        prefix: str | Sequence[str],
        seed: int,
        first_line: int,
    ) -> list[list[Hypothesis]]:
        require(
            max_tokens is None or 1 <= max_tokens <= MAX_NEW_TOKENS,
            f"max_tokens must be from 1 to {MAX_NEW_TOKENS:,}, not {max_tokens}",
        )
        prompts = _texts(prompts)
        inputs = self.encode(prompts)
        prefixes = [prefix] * len(inputs) if isinstance(prefix, str) else prefix
        require(len(prefixes) == len(inputs), "give one prefix, or one for each prompt")
        require(self.translates or not any(prefixes), "a language model's prefix is its prompt")
        forced = self.vocabulary.encode(_texts(prefixes))
        wanted = [i for i, text in enumerate(prompts) if text.strip() or not self.translates]
        requests = [self._request(inputs[i], forced[i], max_tokens, first_line + i) for i in wanted]
        found = self.engine.search(
            self.params, requests, method, batch_size=decode.batch_size, seed=seed
        )
        outputs = [[Hypothesis("", 0.0, True)] for _ in inputs]
        for i, results in zip(wanted, found, strict=True):
            outputs[i] = [self._hypothesis(prompts[i], inputs[i], forced[i], r) for r in results]
        self._report_cuts(wanted, requests, found, max_tokens, first_line)
        return outputs

    def _request(
        self, ids: list[int], forced: list[int], max_tokens: int | None, line: int
    ) -> Request:
        words, config = self.vocabulary, self.model.config
        limit = config.positions.limit()
        source: list[int] = []
        if self.translates:
            room = min(self.decode.max_source_length, limit or sys.maxsize) - 1
            require(
                len(ids) <= room,
                f"line {line} has {len(ids)} tokens, and the model reads {room}; "
                "give it a sentence a line",
            )
            source, prompt = [*ids, words.eos], [words.bos, *forced]
            cap = max_tokens or len(source) + self.decode.extra_length
            if config.decoder_only:
                source, prompt = [], source + prompt
        else:
            prompt, cap = ids or [words.bos], max_tokens or self.decode.extra_length
        if limit is not None:
            require(
                len(prompt) <= limit,
                f"prompt {line} has {len(prompt)} tokens, and the model's context is {limit}",
            )
            cap = min(cap, limit + 1 - len(prompt))
        return Request(source, prompt, cap, self.translates and not forced, draw=line)

    def _hypothesis(
        self, text: str, ids: list[int], forced: list[int], found: Result
    ) -> Hypothesis:
        decode = self.vocabulary.decode
        if self.translates:
            output = self.render(text, decode(forced + found.ids))
        else:  # decoded together, as a piece alone may lose its leading space
            output = decode(ids + found.ids)[len(decode(ids)) :]
        return Hypothesis(output, found.score, found.ended, tuple(found.ids))

    def _report_cuts(
        self,
        indices: list[int],
        requests: list[Request],
        found: list[list[Result]],
        max_tokens: int | None,
        first_line: int,
    ) -> None:
        limit = self.model.config.positions.limit()
        cuts: dict[str, list[int]] = {}
        for index, request, (best, *_) in zip(indices, requests, found, strict=True):
            if best.ended or request.cap == max_tokens:
                continue
            if len(request.prompt) + request.cap - 1 == limit:
                cuts.setdefault(f"the model's context limit of {limit} tokens", []).append(index)
            elif self.translates:
                reason = f"the cap of the source's length + {self.decode.extra_length}"
                cuts.setdefault(reason, []).append(index)
        for reason, places in cuts.items():
            lines = ", ".join(str(first_line + index) for index in places[:10])
            more = f" and {len(places) - 10} more" if len(places) > 10 else ""
            log.warning("the output stopped at %s: line %s%s", reason, lines, more)
