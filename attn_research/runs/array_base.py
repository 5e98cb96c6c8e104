"""The small model and the recipe that the scales on arrays start from."""

from attn_research import parts
from attn_research.arrays.task import ArrayTask
from attn_research.layers.model_config import ModelConfig
from attn_research.runs.config import RunConfig
from attn_research.text.data.config import DataConfig
from attn_research.text.objective import TrainConfig
from attn_research.training.optimizer import OptimizerConfig


def array_base(task: ArrayTask, *, source: str, steps: int, batch_tokens: int) -> RunConfig:
    """A pre-norm encoder of two layers and width 64, with sinusoids, trained by AdamW.

    Args:
        task: A `Classification`, `Regression`, `Choice` or `Forecasting`.
        source: A folder of .npz files, a Python file that defines `splits`, or a series' CSV file.
        steps: Updates.
        batch_tokens: Positions an update: the examples, times the length of each.

    Examples:
        >>> array_base(Regression(), source="my-arrays", steps=500, batch_tokens=512).model.layers
        2
    """
    return RunConfig(
        task=task,
        data=DataConfig(source=source),
        model=ModelConfig(
            layers=2,
            d_model=64,
            d_ff=128,
            heads=4,
            d_k=16,
            d_v=16,
            dropout=0.0,
            wiring=parts.PreNorm(),
            tie_output=False,
            scale_embeddings=False,  # which suits features; symbols do better with it
        ),
        optimizer=OptimizerConfig(
            warmup_steps=max(1, steps // 20),
            peak_rate=3e-3,
            decay="constant",
            cooldown=0.6,
            beta2=0.99,
            weight_decay=0.05,
            clip_norm=1.0,
        ),
        train=TrainConfig(
            steps=steps,
            batch_tokens=batch_tokens,
            label_smoothing=0.0,
            evaluate_every=-(-steps // 2),
        ),
    )
