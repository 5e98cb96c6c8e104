"""export."""

from argparse import Namespace

from attn_research.cli.variants import classes_in
from attn_research.tools.export.run import export_run


def export(arguments: Namespace) -> None:
    variants = classes_in(arguments.code)
    out = export_run(arguments.run, out=arguments.out, format=arguments.format, variants=variants)
    print(f"{out}: {', '.join(sorted(path.name for path in out.iterdir()))}")
