"""The manual's figures, made from the records in experiments/results."""

import re

from benchmarks.tables import arrays, calibration, mini, paper, proxy
from benchmarks.tables.results import ROOT, Results

_MAKERS = paper, proxy, arrays, mini, calibration
_PAGES = "results proxy arrays reference/proxy reference/mini reference/calibration"
PAGES = [ROOT / f"docs/{name}.md" for name in _PAGES.split()]
BLOCK = re.compile(r"(?s)(<!-- generated: ([\w-]+) -->\s*).*?(\s*<!-- end -->)")


def blocks(found: dict[str, Results]) -> dict[str, str]:
    return {name: text for maker in _MAKERS for name, text in maker.blocks(found).items()}


def rewritten(text: str, generated: dict[str, str]) -> str:
    return BLOCK.sub(lambda x: x[1] + generated[x[2]] + x[3], text)
