"""report."""

from argparse import Namespace

from attn_research.cli.printing import print_report
from attn_research.cli.variants import classes_in
from attn_research.core.errors import require
from attn_research.core.files import resolved


def report(arguments: Namespace) -> None:
    from attn_research.report.write import write_report

    require(arguments.split == "test" or not arguments.code, "--code is for --split test")
    written = write_report(
        *arguments.folders,
        out=arguments.out,
        baseline=arguments.baseline,
        split=arguments.split,
        records=arguments.records,
        names=dict(arguments.name),
        variants=classes_in(arguments.code),
    )
    folder = resolved(arguments.out or arguments.folders[0])
    print_report(written, folder, as_json=arguments.json)
