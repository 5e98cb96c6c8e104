"""Everything that decides a run."""

from dataclasses import dataclass

from attn_research.arrays import forecasting  # noqa: F401  # so that a record can name any task
from attn_research.core.errors import UserError
from attn_research.core.specs import operational
from attn_research.layers.model_config import ModelConfig
from attn_research.text.data.config import DataConfig
from attn_research.text.decoding.config import DecodeConfig
from attn_research.text.objective import TrainConfig
from attn_research.text.tasks import LanguageModelling, Metric, Translation
from attn_research.text.tasks.metric import check_metrics
from attn_research.text.tasks.task import TextTask
from attn_research.training.optimizer import OptimizerConfig
from attn_research.training.workload import Task


@dataclass(frozen=True, kw_only=True)
class Start:
    """The weights that a run starts from, as `start_from` finds them."""

    source: str = operational("")  # where they lie; a run is tied to them by their digest
    digest: str
    skip: str = ""  # patterns for the paths of the source's weights that are left behind
    after_tokens: int = 0  # of the seed's order of the data, which an extended run has read

    def __post_init__(self) -> None:
        if self.after_tokens < 0:
            raise ValueError(f"after_tokens must be at least 0, not {self.after_tokens}")


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    """Everything that decides a run. The defaults are the paper's base model and recipe.

    Args:
        model: The Transformer's sizes and parts.
        task: What is learnt, and how it is scored.
        data: The text and its vocabulary.
        optimizer: The optimiser and its schedule.
        train: Steps, batches and the loss.
        decode: The search that writes the outputs which are scored.
        seed: Of the first weights, the dropout and the order of the data.
        score_test: Also score the test set, once, when the run ends.
        metrics: Besides the task's own.
        start: The weights to start from, which `start_from` sets. None draws them from the seed.

    Examples:
        >>> config = RunConfig(model=ModelConfig(layers=2), train=TrainConfig(steps=1000))
        >>> config.model.layers, config.model.d_model
        (2, 512)
    """

    model: ModelConfig = ModelConfig()
    task: Task = Translation()
    data: DataConfig = DataConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    train: TrainConfig = TrainConfig()
    decode: DecodeConfig = DecodeConfig()
    seed: int = 0
    score_test: bool = False
    metrics: tuple[Metric, ...] = ()
    start: Start | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.seed < 2**31:
            raise ValueError(f"seed must be from 0 to 2^31 - 1, not {self.seed}")
        if self.data.start_token and not isinstance(self.task, LanguageModelling):
            raise ValueError("data.start_token has no effect unless the task is language modelling")
        self.task.check_run(self)
        check_metrics((*self.task.metrics, *self.metrics), self.task)

    @property
    def text_task(self) -> TextTask:
        if not isinstance(self.task, TextTask):
            raise UserError(f"this needs a task on text, not {type(self.task).__name__}")
        return self.task

    def program_key(self) -> "RunConfig":
        """Runs with equal keys differ only in numbers that one compiled program is given."""
        shared = self.task.shared(self)
        return RunConfig(
            model=shared.model,
            task=self.task,
            data=self.data,
            optimizer=self.optimizer.without_rates(),
            train=shared.train,
        )
