"""Any text as LaTeX that compiles with no package for its script."""

import re
import unicodedata

_SIGNS = {
    "−": "-",
    "±": r"\pm",
    "×": r"\times",
    "≈": r"\approx",
    "≤": r"\leq",
    "≥": r"\geq",
    "≠": r"\neq",
    "√": r"\surd",
    "∞": r"\infty",
    "→": r"\rightarrow",
    "ℓ": r"\ell",
    "▲": r"\blacktriangle",
    "▼": r"\blacktriangledown",
    **{char: f"_{digit}" for digit, char in enumerate("₀₁₂₃₄₅₆₇₈₉")},
    **{char: f"^{digit}" for digit, char in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")},
}
_GREEK_NAMES = r"""
\alpha \beta \gamma \delta \varepsilon \zeta \eta \theta \iota \kappa \lambda \mu \nu \xi o \pi \rho
\sigma \tau \upsilon \varphi \chi \psi \omega \varsigma \epsilon \vartheta \phi \varpi \varrho
\Gamma \Delta \Theta \Lambda \Xi \Pi \Sigma \Upsilon \Phi \Psi \Omega
"""
_GREEK = dict(zip("αβγδεζηθικλμνξοπρστυφχψωςϵϑϕϖϱΓΔΘΛΞΠΣΥΦΨΩ", _GREEK_NAMES.split(), strict=True))
_TONOS = "\N{COMBINING ACUTE ACCENT}"
_REPLACED = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    **dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧ", "ABEZHIKMNOPTX", strict=True)),
    **{char: f"${math}$" for char, math in (_SIGNS | _GREEK).items()},
    **{unicodedata.normalize("NFC", x + _TONOS): rf"$\acute{{{_GREEK[x]}}}$" for x in "αεηιουω"},
}
_MACRO = r"\unicodeorcode"
# An engine for Unicode, a CJK package or the document's own definition gets the character itself.
_DEFINITION = rf"""% pdfLaTeX prints the code of a character that the document cannot set.
\providecommand{{{_MACRO}}}[2]{{\ifdefined\Umathchar#1\else\ifdefined\CJKfamily#1\else
  \ifcsname u8:\detokenize{{#1}}\endcsname#1\else{{[U+#2]}}\fi\fi\fi}}"""


def escape(text: str) -> str:
    def character(char: str) -> str:
        return char if char.isascii() else f"{_MACRO}{{{char}}}{{{ord(char):04X}}}"

    text = unicodedata.normalize("NFC", " ".join(text.split()))
    text = "".join(_REPLACED.get(char) or character(char) for char in text)
    return re.sub("-(?=-)", "-{}", text)  # or two would become one dash


def with_definitions(source: str) -> str:
    """`source` after whatever its escaped text needs."""
    return f"{_DEFINITION}\n{source}" if _MACRO in source else source
