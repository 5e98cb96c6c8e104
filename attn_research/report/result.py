"""A report in the hands of a Python user."""

import importlib
from typing import TYPE_CHECKING, Any

from attn_research.core.errors import UserError, unknown
from attn_research.report import formats, page, spreadsheets
from attn_research.report.summary import Summary

if TYPE_CHECKING:
    import pandas


class Report(Summary):
    """What `compare`, `screen`, `run_sweep`, `run_trial` and `write_report` return.

    `print` gives its tables and verdicts, a notebook shows its whole page, and `frame` gives its
    numbers. You never make one yourself.

    Examples:
        >>> report = write_report("runs/sweep")
        >>> list(report.frame("curves").columns)
        ['row', 'seed', 'step', 'loss', 'dev_loss']
    """

    def frame(self, name: str) -> "pandas.DataFrame":
        """One of its tables as a new pandas data frame. This needs the extra `frames`.

        Args:
            name: "runs" has a line for each run that judges, "differences" for each row and
                metric, and "curves" for each run and evaluated step. "rows", "tuning", "sizes",
                "screening" and "agreement" are the CSV files of those names.
                "failures" has each run that failed.
        """
        if name not in spreadsheets.SHEETS:
            raise unknown("frame", str(name), spreadsheets.SHEETS)
        try:
            library = importlib.import_module("pandas")
        except ImportError:
            raise UserError(
                'data frames need pandas: pip install ".[frames]" in a clone, or pip install pandas'
            ) from None
        sheet = spreadsheets.SHEETS[name](self)
        frame = library.DataFrame(sheet.lines, columns=sheet.columns)
        # So that `low < 0` works before any row has an interval.
        empty = (x for x in frame if len(frame) and frame[x].isna().all())
        return frame.astype({x: float for x in empty if x != "trend"})

    def as_dict(self) -> dict[str, Any]:
        """What `--json` prints: its sentences, and each frame but "curves" as a list of dicts."""
        return formats.plain_values(self)

    def __repr__(self) -> str:
        return formats.terminal(self)

    def _repr_html_(self) -> str:
        return page.in_notebook(self)
