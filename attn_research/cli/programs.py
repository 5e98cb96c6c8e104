"""trial. Nothing that this imports may import JAX."""

from argparse import Namespace

from attn_research.cli.printing import print_report
from attn_research.core.errors import UserError, require
from attn_research.core.files import resolved
from attn_research.programs.launch import run_trial


def _named(words: list[str], flag: str, form: str) -> dict[str, str]:
    found = {}
    for name, equals, value in (word.partition("=") for word in words):
        require(bool(equals and value), f"{flag} takes {form}, not {name + equals!r}")
        require(name not in found, f"{flag} {name} is given twice")
        found[name] = value
    return found


def _number(name: str, text: str) -> float:
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        raise UserError(f"--tune {name} needs a number to start from, not {text!r}") from None


def trial(arguments: Namespace) -> int:
    slurm = None
    require(arguments.executor == "slurm" or not arguments.slurm, "--slurm needs --executor slurm")
    if arguments.executor == "slurm":
        from attn_research.sweeps.cluster import parse_options

        slurm = parse_options(arguments.slurm)
    changes = _named(arguments.change, "--change", "NAME=COMMAND")
    for name in (name for name in changes if " -" in name):
        raise UserError(f"--change takes NAME=COMMAND, but {name}={changes[name]} has no name")
    firsts = _named(arguments.tune, "--tune", "NAME=FIRST, such as rate=3e-3")
    report = run_trial(
        arguments.base,
        changes,
        out=arguments.out,
        tune={name: _number(name, text) for name, text in firsts.items()},
        max_seeds=arguments.max_seeds,
        workers=arguments.workers,
        timeout=arguments.timeout,
        slurm=slurm,
    )
    print_report(report, resolved(arguments.out), as_json=arguments.json)
    return int(any(line["row"] in ("base", *changes) for line in report.as_dict()["failures"]))
