"""Serialise, override and fingerprint frozen dataclasses."""

from attn_research.core.specs.fields import operational
from attn_research.core.specs.overrides import Text, override, parse_settings, times
from attn_research.core.specs.serialise import differences, fingerprint, from_json, to_json

__all__ = [
    "Text",
    "differences",
    "fingerprint",
    "from_json",
    "operational",
    "override",
    "parse_settings",
    "times",
    "to_json",
]
