"""report."""

from argparse import Namespace

from attn_research.files import local_path


def report(arguments: Namespace) -> None:
    from attn_research.report.write import write_report

    written = write_report(*arguments.folders, out=arguments.out)
    page = local_path(arguments.out or arguments.folders[0]) / "report.html"
    print(f"{written}\n\nThe report is {page}")
