"""Looking at attention, and measuring it."""

from attn_research.analysis.examples import inspect_example
from attn_research.analysis.inspection import Inspection, capture_attention, inspect
from attn_research.analysis.interventions import (
    gradient_saliency,
    head_importance,
    input_scorer,
    occlusion,
)
from attn_research.analysis.measures import entropy, group_gap, group_mass, mean_distance
from attn_research.analysis.view import View

__all__ = [
    "Inspection",
    "View",
    "capture_attention",
    "entropy",
    "gradient_saliency",
    "group_gap",
    "group_mass",
    "head_importance",
    "input_scorer",
    "inspect",
    "inspect_example",
    "mean_distance",
    "occlusion",
]
