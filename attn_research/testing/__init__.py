"""Checks for a part of your own. The same run before any training."""

from attn_research.testing.check import BrokenVariant, check_variant

__all__ = ["BrokenVariant", "check_variant"]
