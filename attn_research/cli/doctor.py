"""attn doctor."""

import dataclasses
import json
import sys
from argparse import Namespace

from attn_research.core.errors import log
from attn_research.tools.doctor.checks import CHECKS, examine
from attn_research.tools.doctor.machine import description


def doctor(arguments: Namespace) -> int:
    """Each line is shown as it is known, so that a crash or a hang leaves those before it."""
    stream, width = sys.stderr if arguments.json else sys.stdout, max(map(len, CHECKS))
    print(*description(), "", sep="\n", file=stream, flush=True)
    findings, level = [], log.level
    log.setLevel("ERROR")  # the notices of runs on toy data
    try:
        for name in CHECKS:
            findings.append(found := examine(name))
            line = f"{found.status:7}  {name:{width}}  {found.seconds:4.0f} s  {found.detail}"
            print(line, file=stream, flush=True)
    finally:
        log.setLevel(level)
    failed = [found.check for found in findings if found.status == "failed"]
    if arguments.json:
        print(json.dumps([dataclasses.asdict(found) for found in findings], indent=1))
    elif failed:
        print(f"\n{len(failed)} failed. Please put all of the above in a bug report.")
    else:
        print("\nNothing failed.")
    return int(bool(failed))
