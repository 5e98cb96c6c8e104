"""Synthetic English and German from a small grammar.

The German has articles and adjectives that agree in gender and case, separable verbs, verb-final
subordinate clauses and inversion after one, so a model must learn to reorder.
"""

import random
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
Words = list[str]
SIZES = {"dev": 300, "test": 300, "train": 20_000}

_NOUNS = {
    "m": "dog/Hund man/Mann teacher/Lehrer bird/Vogel king/König baker/Bäcker",
    "f": "cat/Katze woman/Frau doctor/Ärztin mouse/Maus queen/Königin goat/Ziege",
    "n": "child/Kind horse/Pferd girl/Mädchen sheep/Schaf pig/Schwein chicken/Huhn",
}
_ADJECTIVES = "small/klein big/groß young/jung clever/klug happy/froh wild/wild"
_CONJUNCTIONS = "because/weil although/obwohl while/während"
_MODALS = "can/kann must/muss"
# English -s form and base form; German particle, finite form and infinitive; the object's case.
_VERBS = (
    ("sees", "see", "", "sieht", "sehen", "acc"),
    ("hears", "hear", "", "hört", "hören", "acc"),
    ("finds", "find", "", "findet", "finden", "acc"),
    ("helps", "help", "", "hilft", "helfen", "dat"),
    ("follows", "follow", "", "folgt", "folgen", "dat"),
    ("thanks", "thank", "", "dankt", "danken", "dat"),
    ("calls", "call", "an", "ruft", "rufen", "acc"),
    ("wakes", "wake", "auf", "weckt", "wecken", "acc"),
    ("fetches", "fetch", "ab", "holt", "holen", "acc"),
    ("watches", "watch", "zu", "schaut", "schauen", "dat"),
)
# By case and gender: the definite article and the adjective's ending after it; the same for "ein".
_DECLENSION = {
    "nom": {"m": "der e ein er", "f": "die e eine e", "n": "das e ein es"},
    "acc": {"m": "den en einen en", "f": "die e eine e", "n": "das e ein es"},
    "dat": {"m": "dem en einem en", "f": "der en einer en", "n": "dem en einem en"},
}


class _Grammar:
    def __init__(self) -> None:
        self._random = random.Random(2017).random  # the one method whose stream Python guarantees

    def _pick(self, options: Sequence[T]) -> T:
        return options[int(self._random() * len(options))]

    def _word(self, entries: str) -> Words:
        return self._pick(entries.split()).split("/")

    def _noun_phrase(self, case: str) -> tuple[Words, Words]:
        gender = self._pick("mfn")
        noun = self._word(_NOUNS[gender])
        forms = _DECLENSION[case][gender].split()
        english, article, ending = self._pick([("the", *forms[:2]), ("a", *forms[2:])])
        if self._random() < 0.6:
            return [english, noun[0]], [article, noun[1]]
        adjective = self._word(_ADJECTIVES)
        return [english, adjective[0], noun[0]], [article, adjective[1] + ending, noun[1]]

    def _clause(self, order: str) -> tuple[Words, Words]:
        """`order` places the German finite verb: "first", "second" or "last"."""
        third_person, base, particle, finite, infinitive, case = self._pick(_VERBS)
        subject, object_ = self._noun_phrase("nom"), self._noun_phrase(case)
        if self._random() < 0.25:
            modal, finite = self._word(_MODALS)
            verb, closing = [modal, base], [particle + infinitive]
        elif order == "last":
            verb, finite, closing = [third_person], particle + finite, []
        else:
            verb, closing = [third_person], [particle] if particle else []
        german = subject[1] + object_[1] + closing
        german.insert({"first": 0, "second": len(subject[1]), "last": len(german)}[order], finite)
        return subject[0] + verb + object_[0], german

    def sentence(self) -> tuple[str, str]:
        shape = self._pick(["alone", "alone", "main first", "main last"])
        sides = self._clause("first" if shape == "main last" else "second")
        english, german = map(" ".join, sides)
        if shape != "alone":
            joined = zip(self._word(_CONJUNCTIONS), self._clause("last"), strict=True)
            reason, grund = (" ".join([conjunction, *words]) for conjunction, words in joined)
            if shape == "main first":
                english, german = f"{english} {reason}", f"{german}, {grund}"
            else:
                english, german = f"{reason}, {english}", f"{grund}, {german}"
        return f"{english[0].upper()}{english[1:]}.", f"{german[0].upper()}{german[1:]}."


def write_corpus(folder: Path) -> None:
    """Every sentence differs from every other, so the held-out ones are unseen in training."""
    grammar, seen = _Grammar(), set()
    for split, size in SIZES.items():
        pairs: list[tuple[str, str]] = []
        while len(pairs) < size:
            if (pair := grammar.sentence()) not in seen:
                seen.add(pair)
                pairs.append(pair)
        for language, lines in zip(("en", "de"), zip(*pairs, strict=True), strict=True):
            (folder / f"{split}.{language}").write_bytes("\n".join([*lines, ""]).encode())
