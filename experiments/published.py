"""The changes that large studies have measured, each in the trial of `attn compare`.

The report sets our figures beside theirs.
"""

from attn_research import SCALES, Sweep
from attn_research.parts.catalogue import CATALOGUE
from attn_research.report.published import PUBLISHED
from attn_research.sweeps.opposed import joined_rows, with_opposites

base = SCALES["proxy"]
names = [name for name in PUBLISHED if name in CATALOGUE]

sweep = Sweep(
    title="Small trials beside large studies",
    base={"proxy": base},
    rows=joined_rows(with_opposites(name, CATALOGUE[name], [name], base) for name in names),
    as_compare=True,
)
