"""Each public name documents its arguments, and has an example that runs as a reader would."""

import ast
import dataclasses
import doctest
import importlib
import inspect
import re

import pytest

from attn_research import Report, UserError
from attn_research.layers import BlockConfig
from tests.examples import BLOCK, furnish, stop_before_data, try_docstring
from tests.support import ROOT

REFERENCE = ROOT / "docs/reference"
IMPORTS = BLOCK.search((REFERENCE / "index.md").read_text("utf-8"))[3]
MODULES = [f"attn_research{x}" for x in ("", ".analysis", ".layers", ".parts", ".testing")]
SHORTHAND = {"pre_norm", "norm", "activation", "gated"}  # a constructor turns these into parts
PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in map(importlib.import_module, MODULES)
    for name in module.__all__
}


def docstring(path, value):
    """Its own, and not a base's. A constant's is the string that follows its assignment."""
    if inspect.isclass(value) or callable(value):
        return inspect.cleandoc(value.__doc__ or "")
    name = path.rpartition(".")[2]
    for file in (ROOT / "attn_research").rglob("*.py"):
        if start := re.search(rf"^{name}\b.* = ", text := file.read_text("utf-8"), re.MULTILINE):
            following = ast.parse(text[start.start() :]).body[1:2]
            return ast.get_docstring(ast.Module(following, [])) or ""
    return ""


def documented(text):
    section = re.search(r"^Args:\n((?: {4}.*\n?)+)", text, re.MULTILINE)
    return set(re.findall(r"^ {4}\**(\w+): \S", section[1] if section else "", re.MULTILINE))


def arguments(value):
    if not inspect.isclass(value):
        return set(inspect.signature(value).parameters) - {"self", "cls"}
    if dataclasses.is_dataclass(value):
        added_by_flax = {"parent", "name"} if hasattr(value, "init_with_output") else set()
        return {field.name for field in dataclasses.fields(value) if field.init} - added_by_flax
    return arguments(value.__init__) if inspect.isfunction(value.__init__) else set()


def methods(value):
    members = vars(value).items() if inspect.isclass(value) else ()
    return {name: x for name, x in members if inspect.isfunction(x) and name[0] != "_"}


def faults(path, value):
    text = docstring(path, value)
    if not re.search(r"^Examples:\n(.*\n)* {4}>>> ", text, re.MULTILINE):
        yield "no example"
    if callable(value) and value is not Report:  # whose constructor no user calls
        bases = [x for x in getattr(value, "__mro__", ())[1:] if x in PUBLIC.values()]
        inherited = {name for base in bases for name in documented(docstring(path, base))}
        yield from (f"{x} is missing" for x in arguments(value) - documented(text) - inherited)
        taken = arguments(value) | (SHORTHAND if BlockConfig in (value, *bases) else set())
        yield from (f"{x} is no argument" for x in documented(text) - taken)
    for name, method in methods(value).items():
        if listed := documented(docstring(path, method)):
            yield from (f"{name} and its Args differ in {x}" for x in listed ^ arguments(method))


def run_examples(text, names):
    """What went wrong, in doctest's words."""
    said = []
    test = doctest.DocTestParser().get_doctest(text, dict(names), "example", None, None)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    doctest.DocTestRunner(verbose=False, optionflags=flags).run(test, out=said.append)
    return "".join(said)


def docstrings():
    for path, value in PUBLIC.items():
        yield from ((path, docstring(path, each)) for each in (value, *methods(value).values()))


@pytest.fixture
def furnished(tmp_path, monkeypatch):
    furnish(tmp_path, [])
    monkeypatch.chdir(tmp_path)


def test_the_reference_shows_every_public_module():
    text = "".join(page.read_text("utf-8") for page in REFERENCE.glob("*.md"))
    assert sorted(re.findall(r"^::: (\S+)", text, re.MULTILINE)) == MODULES


def test_each_name_has_its_arguments_and_an_example():
    found = {path: sorted(faults(path, value)) for path, value in PUBLIC.items()}
    assert not any(found.values()), "\n".join(f"{k}: {v}" for k, v in found.items() if v)


@pytest.mark.slow
def test_the_examples_run(furnished):
    exec(IMPORTS, names := {"__name__": __name__})
    failures = [f"{x}\n{said}" for x, text in docstrings() if (said := run_examples(text, names))]
    assert not failures, "\n".join(failures)


def test_the_examples_that_need_time_or_data_are_planned(furnished, monkeypatch):
    stop_before_data(monkeypatch)
    skipping = [text for _, text in docstrings() if "+SKIP" in text]
    assert skipping
    for text in skipping:
        try_docstring(text, IMPORTS, monkeypatch)
    for wrong, error in {'compare("swiglue")': UserError, "evaluate_run()": TypeError}.items():
        with pytest.raises(error):
            try_docstring(f">>> {wrong}  # doctest: +SKIP", IMPORTS, monkeypatch)


def test_a_poor_docstring_is_caught():
    def double(x, *, twice=False):
        """Args:
            x: A number.
            thrice: Since renamed.

        >>> 2 * 2
        5
        """

    expected = ["no example", "thrice is no argument", "twice is missing"]
    assert sorted(faults("double", double)) == expected
    assert "Got:\n    4" in run_examples(docstring("double", double), {})
