"""The tasks on text. Each names a workload: a corpus, its batches and its scores."""

from attn_research.text.tasks.generated import GeneratedTask
from attn_research.text.tasks.language import LanguageModelling
from attn_research.text.tasks.long_context import LongContext
from attn_research.text.tasks.metric import Accuracy, HeldOut, Metric
from attn_research.text.tasks.parsing import Parsing
from attn_research.text.tasks.translation import Translation

__all__ = [
    "Accuracy",
    "GeneratedTask",
    "HeldOut",
    "LanguageModelling",
    "LongContext",
    "Metric",
    "Parsing",
    "Translation",
]
