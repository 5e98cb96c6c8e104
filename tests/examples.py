"""Takes an example of the manual as far as it goes without time or data.

A command or a call is planned by the real code, and stopped where it would read its corpus.
"""

import ast
import builtins
import contextlib
import doctest
import importlib.util
import inspect
import os
import pkgutil
import re
import shlex
import shutil
import subprocess
import symtable
import sys
import tomllib
from pathlib import Path

import attn_research
from attn_research.arrays.task import ArrayTask
from attn_research.cli.arguments import parser
from attn_research.cli.main import main
from attn_research.testing.check import check_config
from tests.support import PAIRS, ROOT

# A module that was first imported under a patch would keep the stand-in.
for module in pkgutil.walk_packages(attn_research.__path__, "attn_research."):
    if module.name.split(".")[1] in ("cli", "runs", "sweeps"):
        importlib.import_module(module.name)

BLOCK = re.compile(r"(<!-- needs .*? -->\n)?```(\w+)\n((?s:.*?))```")
STORED = ROOT / "tests/stored"
# What the examples take as given. A stored run stands in for a pretrained model too.
GIVEN = {
    "runs/base": "format-1/sweep/runs/base/seed-0",
    "runs/sweep": "format-1/sweep",
    "distilbert/distilgpt2": "flags/muon/finished",
    "my-text": "format-1/text",
}
# Other examples write these, so each is given only to one that reads it.
READ = {
    'write_report("runs/compare-proxy"': ("runs/compare-proxy", "format-2"),
    "--extend runs/one": ("runs/one", "format-1/sweep/runs/base/seed-0"),
}
IDEA = """from dataclasses import dataclass
from attn_research.layers import Window

@dataclass(frozen=True)
class MyPart(Window):
    size: int = 4
"""


class Planned(BaseException):
    """All that comes before the work has passed. No handler of errors catches this."""


def file_name(kind, code):
    """A Python block that starts with `# NAME.py` is a file of that name."""
    return named[1] if kind == "python" and (named := re.match(r"# (\w+\.py)\n", code)) else None


def furnish(folder, pages):
    """Puts the files that the examples name into `folder`."""
    for name, stored in GIVEN.items():
        shutil.copytree(STORED / stored, folder / name)
    segment = f'<refset><doc docid="1"><seg id="1">{PAIRS[0][1]}</seg></doc></refset>\n'
    files = {"idea.py": IDEA, "output.de": f"{PAIRS[0][1]}\n", "newstest2014-ref.de.sgm": segment}
    for page in pages:
        blocks = BLOCK.findall(page.read_text("utf-8"))
        files |= {name: code for _, kind, code in blocks if (name := file_name(kind, code))}
    for name, text in files.items():
        (folder / name).write_text(text, "utf-8")
    (folder / "my-images").mkdir()
    (folder / "readings.csv").touch()
    (folder / "bin").mkdir()
    (folder / "bin/sbatch").touch(0o755)  # it is looked for, but no job is reached


def furnish_for(code):
    for words, (name, stored) in READ.items():
        if words in code:
            shutil.copytree(STORED / stored, name)


def stop(*_, **__):
    raise Planned


def stop_before_data(patch):
    for task in ("GeneratedTask", "LanguageModelling", "Parsing", "Translation"):
        patch.setattr(getattr(attn_research, task), "corpus", stop)
    patch.setattr(ArrayTask, "prepare", stop)


def replace(function, stand_in, patch):
    """Wherever the package has imported it."""
    for name, module in list(sys.modules.items()):
        if name.startswith("attn_research") and vars(module).get(function.__name__) is function:
            patch.setattr(module, function.__name__, stand_in)


def stop_at(function, patch):
    def stopped(*arguments, **options):
        inspect.signature(function).bind(*arguments, **options)
        raise Planned

    replace(function, stopped, patch)


def try_attn(words, patch):
    """Whether it stopped at its work; otherwise it ended well, or it only had to parse."""
    parser().parse_args(words)
    if words[0] == "doctor":
        return False
    if "--topology" in words:  # which needs the TPU compiler
        words = [*words[: (at := words.index("--topology"))], *words[at + 2 :]]
    with patch.context() as inner:
        if name := {"report": "write_report", "export": "export_run"}.get(words[0]):
            stop_at(getattr(attn_research, name), inner)  # these would need real runs
        if any(".py" in word for word in words):  # checking a user's part compiles a model
            replace(check_config, lambda *_, **__: None, inner)
        inner.setenv("PATH", str(Path("bin").resolve()), prepend=os.pathsep)
        try:
            status = main(words)
        except Planned:
            return True
    assert status == 0, f"attn {shlex.join(words)} exits {status}"
    return False


def try_shell(code, patch):
    """Returns how many of its commands were stopped at their work."""
    subprocess.run(["bash", "-n"], input=code, text=True, check=True)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text("utf-8"), re.MULTILINE)
    furnish_for(code)
    stopped = 0
    for line in re.split(r"\n| && | \| ", code.replace("\\\n", "")):
        words = shlex.split(line, comments=True)
        for path in (x for x in words if x.startswith("experiments/")):
            assert (ROOT / path).exists(), f"{path} does not exist"
        match words:
            case ["attn", *rest]:
                stopped += try_attn(rest, patch)
            case ["make", *rest]:
                assert set(rest) <= set(targets), f"{line} has an unknown target"
            case ["pip", "install", place] if extra := re.fullmatch(r"\.\[(\w+)\]", place):
                assert extra[1] in project["optional-dependencies"], f"{line} has an unknown extra"
            case ["python", "-m", module, *rest]:
                assert importlib.util.find_spec(module), f"{module} does not exist"
                source = inspect.getsource(importlib.import_module(module))
                flags = (x for x in rest if x.startswith("--"))
                assert all(f'"{x}"' in source for x in flags), f"{line} has an unknown flag"
    return stopped


def undefined_names(program):
    def tables(table):
        return [table, *(x for child in table.get_children() for x in tables(child))]

    top = symtable.symtable(program, "example", "exec")
    bound = {x.get_name() for x in top.get_symbols() if x.is_assigned() or x.is_imported()}
    symbols = (x for table in tables(top) for x in table.get_symbols())
    used = {x.get_name() for x in symbols if x.is_global() and x.is_referenced()}
    return used - bound - set(dir(builtins))


def try_python(program):
    """Whether it stopped at its work. One that is for another library is only compiled."""
    compiled = compile(program, "example", "exec")
    assert not undefined_names(program), f"undefined: {sorted(undefined_names(program))}"
    imports = (
        x for x in ast.walk(ast.parse(program)) if isinstance(x, ast.Import | ast.ImportFrom)
    )
    if not any("attn_research" in ast.unparse(x) for x in imports):
        return False
    furnish_for(program)
    try:
        exec(compiled, {"__name__": "example"})
    except Planned:
        return True
    return False


def try_docstring(text, imports, patch):
    """With the lines that doctest skips. `imports` is the code that the examples take as given."""
    program = "".join(example.source for example in doctest.DocTestParser().get_examples(text))
    exec(imports, given := {})
    missing = undefined_names(program) - set(given)
    assert not missing, f"undefined: {sorted(missing)}"
    with patch.context() as inner:
        for name in ("load_pretrained", "evaluate_run", "check_variant"):
            stop_at(given[name], inner)
        with contextlib.suppress(Planned):
            exec(imports + program, {"__name__": __name__})
