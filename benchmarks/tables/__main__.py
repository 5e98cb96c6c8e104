"""Rewrites the manual's figures from the records in experiments/results.

python -m benchmarks.tables

It fills what lies between `<!-- generated: NAME -->` and `<!-- end -->`. It also renews the
CSV files and the pictures that lie beside the records.
"""

import shutil
import tempfile
from pathlib import Path

from benchmarks.tables import PAGES, blocks, rewritten
from benchmarks.tables.results import read_all


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        generated = blocks(found := read_all(Path(scratch)))
        for results in found.values():
            for path in (*results.source.glob("*.csv"), *results.source.glob("*.svg")):
                shutil.copyfile(results.folder / path.name, path)
    for page in PAGES:
        text = rewritten(page.read_text("utf-8"), generated)
        page.write_text(text, "utf-8")


if __name__ == "__main__":
    main()
