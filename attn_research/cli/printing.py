"""A report on stdout, for a person or for a program."""

import contextlib
import json
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from attn_research.report.result import Report


def print_report(report: "Report", folder: str, *, as_json: bool) -> None:
    page = f"{folder}/report.html"
    if as_json:
        text = json.dumps({"report": page, **report.as_dict()}, indent=1, allow_nan=False)
    else:
        text = "\n" * sys.stdout.isatty() + f"{report}\n\nThe report is {page}"
    with contextlib.suppress(BrokenPipeError):  # the status must not depend on who is reading
        print(text, flush=True)
