"""What a run leaves for reports to read. It holds no sentence of the corpus."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from attn_research.core.errors import UserError
from attn_research.core.files import read_versioned, write_json
from attn_research.core.specs.fields import construct
from attn_research.runs.migration import files as migration

FORMAT = 2
FILE = "record.json"
DATA_HASHES = {"train_hash": "training text", "dev_hash": "dev text", "tokenizer_hash": "tokenizer"}
SHORT_LOSS = "dev_loss_short"  # among the metrics: the dev loss on `train.short_budget`
Status = Literal["running", "interrupted", "failed", "diverged", "done"]


@dataclass(frozen=True, kw_only=True)
class Record:
    status: Status
    error: str | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    signatures: dict[str, str] = field(default_factory=dict)
    fingerprint: str  # of the config with seed 0, so the seeds of a row share it
    config: dict[str, Any]
    code: dict[str, Any] = field(default_factory=dict)  # traces of the user's parts
    data: dict[str, Any]
    params: int
    position_params: int
    main_metric: str = "ppl"  # the key of the measure that tuning and the ladder go by
    chance: float | None = None  # that metric, as it is judged, for a model that learnt nothing
    trivial: float | None = None  # the same for a unigram model or its like
    peak_rate: float = 0.0
    tokens: int = 0  # of the whole training
    flops: float = 0.0  # of the whole training
    step: int = 0
    train_seconds: float = 0.0
    notices: list[str] = field(default_factory=list)
    environments: list[dict[str, Any]] = field(default_factory=list)  # each that took part
    curve: list[list[float]] = field(default_factory=list)  # step, training loss, dev loss
    diagnostics: dict[str, list[Any]] = field(default_factory=dict)  # columns, thinned
    sentences: dict[str, list[Any]] = field(default_factory=dict)
    # For a metric that reports do not know: its `measure`, and `without_block` or why it `cannot`.
    measured: dict[str, dict[str, Any]] = field(default_factory=dict)
    checks: dict[str, str] = field(default_factory=dict)  # what the final weights passed, by name
    scripts: dict[str, str] = field(default_factory=dict)  # a hash of each that its command names

    @property
    def is_program(self) -> bool:
        """Whether it is a run of a user's command or function, which gave nothing but a loss."""
        return "command" in self.config

    @property
    def is_probe(self) -> bool:
        """Whether its seeds either solve its task or do not, as in a `GeneratedTask`."""
        task = self.config.get("task") or {}
        return "held_out_examples" in task or task.get("probe") is True

    @property
    def is_on_arrays(self) -> bool:
        return "baselines" in self.data

    @property
    def finished(self) -> bool:
        """A diverged run is finished too: the same config and seed would diverge again."""
        return self.status in ("done", "diverged")

    def counts(self, split: str, metric: str) -> list[Any] | None:
        """What a metric is summed from, for each sentence or block of the held-out text."""
        return self.sentences.get(metric if split == "dev" else f"{split}_{metric}")

    def with_test_scores(self, scores: Any, text_hash: str, examples: int) -> Self:
        """`scores` is an `Evaluation`. The hash ties them to the data that they came from."""
        sizes = self.data["examples"] | {"test": examples}
        return dataclasses.replace(
            self,
            metrics=self.metrics | scores.metrics,
            sentences=self.sentences | {f"test_{name}": x for name, x in scores.sentences.items()},
            measured=self.measured | scores.measured,
            data=self.data | {"test_hash": text_hash, "examples": sizes},
        )

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / FILE
        if not path.is_file():
            inside = next(folder.glob(f"runs/*/*/{FILE}"), None)
            hint = f"; a sweep's runs are inside it, as in {inside.parent}" if inside else ""
            raise UserError(f"{folder} is not a run folder: it has no {FILE}{hint}")
        fields, version = read_versioned(path, version=FORMAT)
        try:
            return cls.of(fields, version, folder)
        except (UserError, LookupError, TypeError) as error:
            raise UserError(f"{path} is damaged: {error}") from None

    @classmethod
    def of(cls, fields: dict[str, Any], version: int, folder: Path | None = None) -> Self:
        """From the stored fields of any format up to today's."""
        fields, known = migration.record(fields, version, folder), dataclasses.fields(cls)
        return construct(cls, {x.name: fields[x.name] for x in known if x.name in fields}, "")

    def write(self, folder: Path) -> None:
        write_json(folder / FILE, vars(self), version=FORMAT)
