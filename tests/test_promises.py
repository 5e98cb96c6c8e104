"""The order of the packages, and lists that must agree across them."""

import ast
import graphlib
import re

from attn_research import RunConfig
from attn_research.core.specs.serialise import operational_paths
from attn_research.runs.config import Start
from attn_research.runs.settings import HOW_IT_RAN
from tests.support import ROOT

ORDER = """core trial layers training text parts testing analysis runs tools report sweeps
cli""".split()  # noqa: SIM905


def test_each_package_imports_only_from_those_before_it():
    for rank, name in enumerate(ORDER):
        place = ROOT / "attn_research" / name
        for path in place.rglob("*.py") if place.is_dir() else [place.with_suffix(".py")]:
            used = re.findall(r"from attn_research(?:\.| import )(\w+)", path.read_text("utf-8"))
            assert set(used) <= set(ORDER[: rank + 1]), path


def import_circle(package):
    """Any circle of modules, by imports at any depth: lazy ones and those for types count."""
    files = {
        ".".join(path.relative_to(package.parent).with_suffix("").parts).removesuffix(
            ".__init__"
        ): path
        for path in package.rglob("*.py")
    }

    def imported(path):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (each.name for each in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                names = (f"{node.module}.{each.name}" for each in node.names)
                yield from (name if name in files else node.module for name in names)

    try:
        graphlib.TopologicalSorter({name: set(imported(x)) for name, x in files.items()}).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


def test_no_modules_import_each_other_in_a_circle(tmp_path):
    assert import_circle(ROOT / "attn_research") is None
    (package := tmp_path / "p").mkdir()
    (package / "a.py").write_text("def f():\n    from p import b")
    (package / "b.py").write_text("if TYPE_CHECKING:\n    from p.a import f")
    assert set(import_circle(package)) == {"p.a", "p.b"}


def test_the_settings_that_records_ignore_are_the_operational_fields():
    config = RunConfig(start=Start(digest=""))
    assert set(HOW_IT_RAN) == {"seed", *operational_paths(config)}
