"""Does this change to a Transformer matter? Ablation sweeps with error bars, in JAX and Flax."""

import ast
import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

# This is the one list of the public names. `as` tells a type checker that a name is exported.
if TYPE_CHECKING:
    from attn_research.arrays.forecasting import Forecasting as Forecasting
    from attn_research.arrays.labels import Choice as Choice
    from attn_research.arrays.labels import Classification as Classification
    from attn_research.arrays.labels import Regression as Regression
    from attn_research.arrays.model import ArrayModel as ArrayModel
    from attn_research.arrays.sources import fetched as fetched
    from attn_research.arrays.sources import members as members
    from attn_research.arrays.sources import pinned as pinned
    from attn_research.core.errors import UserError as UserError
    from attn_research.core.specs import override as override
    from attn_research.core.specs import times as times
    from attn_research.layers.model_config import ModelConfig as ModelConfig
    from attn_research.programs.launch import run_trial as run_trial
    from attn_research.report.result import Report as Report
    from attn_research.report.write import write_report as write_report
    from attn_research.runs.array_base import array_base as array_base
    from attn_research.runs.config import RunConfig as RunConfig
    from attn_research.runs.load import evaluate_run as evaluate_run
    from attn_research.runs.load import load_run as load_run
    from attn_research.runs.own_loop import TokenBatches as TokenBatches
    from attn_research.runs.own_loop import TrainingStep as TrainingStep
    from attn_research.runs.scales import SCALES as SCALES
    from attn_research.runs.source import start_from as start_from
    from attn_research.runs.trackers import RunUpdate as RunUpdate
    from attn_research.runs.train import train as train
    from attn_research.sweeps.comparison import compare as compare
    from attn_research.sweeps.declaration import Claim as Claim
    from attn_research.sweeps.declaration import Row as Row
    from attn_research.sweeps.declaration import Sweep as Sweep
    from attn_research.sweeps.grids import grid as grid
    from attn_research.sweeps.launch import run_sweep as run_sweep
    from attn_research.sweeps.lookup import load_sweep as load_sweep
    from attn_research.sweeps.screen import screen as screen
    from attn_research.text.data.config import DataConfig as DataConfig
    from attn_research.text.decoding.config import DecodeConfig as DecodeConfig
    from attn_research.text.decoding.text_model import TextModel as TextModel
    from attn_research.text.objective import TrainConfig as TrainConfig
    from attn_research.text.pretrained.load import load_pretrained as load_pretrained
    from attn_research.text.tasks import Accuracy as Accuracy
    from attn_research.text.tasks import GeneratedTask as GeneratedTask
    from attn_research.text.tasks import HeldOut as HeldOut
    from attn_research.text.tasks import LanguageModelling as LanguageModelling
    from attn_research.text.tasks import LongContext as LongContext
    from attn_research.text.tasks import Metric as Metric
    from attn_research.text.tasks import Parsing as Parsing
    from attn_research.text.tasks import Translation as Translation
    from attn_research.tools.export.run import export_run as export_run
    from attn_research.training.optimizer import OptimizerConfig as OptimizerConfig
else:
    # Python reads that list, and imports a name on first use, so that `attn --help` and the layers
    # alone stay light.
    _HOMES = {
        name.asname: node.module
        for node in ast.walk(ast.parse(Path(__file__).read_bytes()))
        if isinstance(node, ast.ImportFrom)
        for name in node.names
        if name.asname
    }
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_HOMES[name]), name)

    def __dir__() -> list[str]:
        return __all__
