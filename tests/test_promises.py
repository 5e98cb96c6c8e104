"""The order of the packages, and lists that must agree across them."""

import ast
import collections
import dataclasses
import graphlib
import re

from attn_research import RunConfig
from attn_research.core.specs.fields import join, specs_in
from attn_research.runs.config import Start
from attn_research.runs.settings import HOW_IT_RAN
from attn_research.text.data.store import Store
from tests.support import PAIRS, ROOT

ORDER = """core trial layers training parts text arrays testing analysis runs tools report sweeps
programs cli""".split()  # noqa: SIM905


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
    fields = ((path, x) for path, spec in specs_in(config) for x in dataclasses.fields(spec))
    operational = {join(path, x.name) for path, x in fields if x.metadata.get("operational")}
    assert set(HOW_IT_RAN) == {"seed", *operational}


def test_no_class_name_has_two_meanings():
    files = (ROOT / "attn_research").rglob("*.py")
    names = [x for file in files for x in re.findall(r"^class ([A-Z]\w*)", file.read_text(), re.M)]
    assert [name for name, count in collections.Counter(names).items() if count > 1] == []


def test_a_stored_token_store_opens():
    store = Store(ROOT / "tests/stored/format-1/store")
    target = store.side("target")
    assert store.tokenizer.decode(target.tokens[: target.lengths[0]].tolist()) == PAIRS[0][1]
    assert store.held_out("dev") == PAIRS[20:23]
