"""Does this change to a Transformer matter? Ablation sweeps with error bars, in JAX and Flax."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from attn_research.core.errors import UserError
    from attn_research.core.specs import override, times
    from attn_research.layers.model_config import ModelConfig
    from attn_research.report.result import Report
    from attn_research.report.write import write_report
    from attn_research.runs.config import SCALES, RunConfig
    from attn_research.runs.load import evaluate_run, load_run
    from attn_research.runs.own_loop import TokenBatches, TrainingStep
    from attn_research.runs.start_from import start_from
    from attn_research.runs.train import train
    from attn_research.runs.update import RunUpdate
    from attn_research.sweeps.comparison import compare
    from attn_research.sweeps.declaration import Claim, Row, Sweep
    from attn_research.sweeps.grids import grid
    from attn_research.sweeps.launch import run_sweep
    from attn_research.sweeps.lookup import load_sweep
    from attn_research.text.data.config import DataConfig
    from attn_research.text.decoding.config import DecodeConfig
    from attn_research.text.decoding.text_model import TextModel
    from attn_research.text.pretrained.load import load_pretrained
    from attn_research.text.tasks import (
        Accuracy,
        GeneratedTask,
        HeldOut,
        LanguageModelling,
        LongContext,
        Metric,
        Parsing,
        Translation,
    )
    from attn_research.tools.export.run import export_run
    from attn_research.training.config import OptimizerConfig, TrainConfig

# Imported on first use, so that `attn --help` and the layers alone stay light.
_HOMES = {
    "text.data.config": ["DataConfig"],
    "core.errors": ["UserError"],
    "tools.export.run": ["export_run"],
    "text.decoding.config": ["DecodeConfig"],
    "text.decoding.text_model": ["TextModel"],
    "layers.model_config": ["ModelConfig"],
    "text.pretrained.load": ["load_pretrained"],
    "report.result": ["Report"],
    "report.write": ["write_report"],
    "runs.config": ["SCALES", "RunConfig"],
    "runs.load": ["evaluate_run", "load_run"],
    "runs.own_loop": ["TokenBatches", "TrainingStep"],
    "runs.start_from": ["start_from"],
    "runs.train": ["train"],
    "runs.update": ["RunUpdate"],
    "core.specs": ["override", "times"],
    "sweeps.comparison": ["compare"],
    "sweeps.declaration": ["Claim", "Row", "Sweep"],
    "sweeps.grids": ["grid"],
    "sweeps.launch": ["run_sweep"],
    "sweeps.lookup": ["load_sweep"],
    "text.tasks": [
        "Accuracy",
        "GeneratedTask",
        "HeldOut",
        "LanguageModelling",
        "LongContext",
        "Metric",
        "Parsing",
        "Translation",
    ],
    "training.config": ["OptimizerConfig", "TrainConfig"],
}

__all__ = [
    "SCALES",
    "Accuracy",
    "Claim",
    "DataConfig",
    "DecodeConfig",
    "GeneratedTask",
    "HeldOut",
    "LanguageModelling",
    "LongContext",
    "Metric",
    "ModelConfig",
    "OptimizerConfig",
    "Parsing",
    "Report",
    "Row",
    "RunConfig",
    "RunUpdate",
    "Sweep",
    "TextModel",
    "TokenBatches",
    "TrainConfig",
    "TrainingStep",
    "Translation",
    "UserError",
    "compare",
    "evaluate_run",
    "export_run",
    "grid",
    "load_pretrained",
    "load_run",
    "load_sweep",
    "override",
    "run_sweep",
    "start_from",
    "times",
    "train",
    "write_report",
]


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
