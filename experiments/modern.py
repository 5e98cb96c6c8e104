"""Changes since 2017 that today's language models use. `attn compare ROW` tries one."""

from attn_research import SCALES, Sweep
from attn_research.parts.catalogue import CATALOGUE

sweep = Sweep(
    title="Changes since 2017", base={"mini": SCALES["mini"], **SCALES}, rows={**CATALOGUE}
)
