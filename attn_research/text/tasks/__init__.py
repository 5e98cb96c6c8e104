"""A task supplies text, batches and evaluation. All tasks share one loss and one loop."""

from attn_research.text.tasks.generated import GeneratedTask
from attn_research.text.tasks.language import LanguageModelling
from attn_research.text.tasks.long_context import LongContext
from attn_research.text.tasks.metric import Accuracy, HeldOut, Metric
from attn_research.text.tasks.parsing import Parsing
from attn_research.text.tasks.translation import Translation
from attn_research.training.workload import Task

__all__ = [
    "Accuracy",
    "GeneratedTask",
    "HeldOut",
    "LanguageModelling",
    "LongContext",
    "Metric",
    "Parsing",
    "Task",
    "Translation",
]
