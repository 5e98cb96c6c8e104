"""A task supplies text, batches and evaluation. All tasks share one loss and one loop."""

from attn_research.tasks.language import LanguageModelling
from attn_research.tasks.parsing import Parsing
from attn_research.tasks.task import Task
from attn_research.tasks.translation import Translation

__all__ = ["LanguageModelling", "Parsing", "Task", "Translation"]
