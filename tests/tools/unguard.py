"""Removes each guard of guards.toml in a copy of the code, and checks that its test then fails.

python -m tests.tools.unguard [FAULT ...]
"""

import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from tests.support import ROOT, environment

GUARDS = tomllib.loads((ROOT / "tests/tools/guards.toml").read_text("utf-8"))


def failure_without(copy, file, guard, without, test):
    """What the test says with the guard removed, or None if it does not fail."""
    path = copy / "attn_research" / file
    code = path.read_text("utf-8")
    path.write_text(code.replace(guard, without), "utf-8")
    command = [sys.executable, "-B", "-m", "pytest", "-qx", "--tb=no", "-rf"]
    done = subprocess.run(
        [*command, f"tests/{test[0]}", "-k", test[1]],
        cwd=copy,
        env=environment(PYTHONPATH=str(copy), COLUMNS="220"),
        capture_output=True,
        text=True,
    )
    path.write_text(code, "utf-8")
    return next((x for x in done.stdout.splitlines() if x.startswith("FAILED")), None)


def main(faults):
    unnoticed = []
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder)
        for name in ("attn_research", "experiments", "tests"):
            shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(ROOT / "pyproject.toml", copy)
        for fault in faults:
            failure = failure_without(copy, **GUARDS[fault])
            print(f"{fault}: {failure or 'NOT NOTICED'}", flush=True)
            unnoticed += [] if failure else [fault]
    print(f"{len(faults) - len(unnoticed)} of {len(faults)} removals were noticed")
    sys.exit(bool(unnoticed))


if __name__ == "__main__":
    main(sys.argv[1:] or list(GUARDS))
