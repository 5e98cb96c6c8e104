"""From splits of text to a token store, once for all the runs that share the data."""

import contextlib
import functools
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from attn_research.core.cache import cached, known_digest
from attn_research.core.errors import log
from attn_research.core.files import cache_folder, digest, local_path, write_json
from attn_research.text.data import folders, fresh, names, sources, store
from attn_research.text.data.config import DataConfig
from attn_research.text.data.folders import Split
from attn_research.text.data.running_text import RunningText
from attn_research.text.data.sentence_pairs import SentencePairs
from attn_research.text.data.store import Store
from attn_research.text.data.text import Pair
from attn_research.text.data.tokenizer import Tokenizer
from attn_research.text.data.vocabulary import learn_vocabulary

# Raise this with any change to what is read from a file, or an old store would hide the change.
READER_VERSION = 5


@dataclass(frozen=True)
class Corpus:
    """What a task read. In running text a blank line is text, and sources are empty."""

    kind: str
    splits: dict[str, Split]
    running_text: bool = False
    translation: bool = False
    as_is: bool = False  # whether held-out text is scored even where it is also in train
    whole_words: Callable[[Iterable[Pair]], list[str]] = field(default=lambda examples: [])


def prepare(
    corpus: Corpus, data: DataConfig, tokenizer: Tokenizer | None = None, *, inherited: bool = False
) -> Store:
    """The vocabulary is learnt from the text, unless `tokenizer` is given.

    An `inherited` one came with the weights that a run starts from.
    """
    files = {
        name: [(path.name, known_digest(path)) for path in split.paths]
        for name, split in corpus.splits.items()
    }
    options = [data.columns, data.header, data.pair, data.unit, data.vocab_size]
    options += ["start token"] * data.start_token
    options += [tokenizer.fingerprint, *["inherited"] * inherited] if tokenizer else []
    as_is = corpus.as_is or is_as_is(data)
    name = digest([store.FORMAT, READER_VERSION, corpus.kind, files, options, as_is])
    write = functools.partial(_write, corpus, data, tokenizer, inherited)
    folder = cached(cache_folder() / "stores" / name, write)
    return Store(folder, _unread_files(corpus, data), (folder / "store.json").stat().st_mtime_ns)


def is_as_is(data: DataConfig) -> bool:
    """Whether the text is a named or generated corpus, or one that its user vouches for."""
    return sources.is_named(data.source) or fresh.is_marked(local_path(data.source))


def _unread_files(corpus: Corpus, data: DataConfig) -> tuple[str, ...]:
    """Kept out of the store, so that a new file in the folder does not have it built again."""
    if sources.is_named(data.source):
        return ()
    place = local_path(data.source)
    unread = folders.passed_over(place, corpus.splits.values())
    unread = [path for path in unread if not names.is_about_the_corpus(path)]
    notice = (
        f"not read: {names.listing(unread, place)}. Each of train, dev and test is one set of "
        "files, named for its split"
    )
    return (notice,) if unread else ()


def _published(splits: dict[str, Split]) -> set[str]:
    """The held-out splits that, with the training text, are a user's copy of a named corpus."""
    known = {name for name in splits.keys() - {"train"} if fresh.is_published(splits[name].paths)}
    return known if known and fresh.is_published(splits["train"].paths) else set()


def _write(
    corpus: Corpus, data: DataConfig, tokenizer: Tokenizer | None, inherited: bool, folder: Path
) -> None:
    log.info("preparing %s", corpus.splits["train"].paths[0].parent)
    as_is = {"dev", "test"} if corpus.as_is or is_as_is(data) else _published(corpus.splits)
    with contextlib.ExitStack() as stack:
        text: RunningText | SentencePairs
        if corpus.running_text:
            scratch = stack.enter_context(tempfile.TemporaryFile(dir=folder))
            text, whole_words = RunningText(corpus.splits, scratch), []
            overlaps = fresh.in_running_text(text.held_out, text.train())
        else:
            text = SentencePairs(corpus.splits, translation=corpus.translation, as_is=bool(as_is))
            whole_words = corpus.whole_words(text.train())
            overlaps = fresh.in_pairs(text.held_out, text.train(), translation=corpus.translation)
        text.held_out, found, about_overlap = fresh.screened(overlaps, as_is & overlaps.keys())
        if tokenizer is None:
            tokenizer, notices = learn_vocabulary(text.sample, data, whole_words)
            text.notices += notices
        elif not inherited:
            text.notices.append(
                "the vocabulary is that of the runs in this folder; a new folder would learn "
                "another from the same text"
            )
        writer = store.TokenWriter(folder, tokenizer.vocab_size, stack)
        facts = text.write_tokens(writer, tokenizer) | found
    (folder / "tokenizer.model").write_bytes(tokenizer.model)
    for name, examples in text.held_out.items():
        store.write_examples(folder / f"{name}.json", examples)
    from_readers = (notice for split in corpus.splits.values() for notice in split.notices)
    facts |= {
        **{f"{name}_hash": digest(examples) for name, examples in text.held_out.items()},
        "tokenizer_hash": tokenizer.fingerprint,
        "vocab_size": tokenizer.vocab_size,
        "published_dev": "dev" in as_is & corpus.splits.keys(),
        "dropped_blank": text.blank,
        "notices": [*dict.fromkeys(from_readers), *text.notices, *about_overlap],
    }
    write_json(folder / "store.json", facts, version=store.FORMAT)
