"""Each public name documents its arguments, and has an example that runs as a reader would."""

import ast
import dataclasses
import doctest
import importlib
import inspect
import re
import shutil

import pytest

from tests.support import ROOT

REFERENCE = ROOT / "docs/reference"
MODULES = [
    module
    for page in sorted(REFERENCE.glob("*.md"))
    for module in re.findall(r"^::: (\S+)", page.read_text("utf-8"), re.MULTILINE)
]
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
    if callable(value):
        bases = [x for x in getattr(value, "__mro__", ())[1:] if x in PUBLIC.values()]
        inherited = {name for base in bases for name in documented(docstring(path, base))}
        yield from (f"{x} is missing" for x in arguments(value) - documented(text) - inherited)
        yield from (f"{x} is no argument" for x in documented(text) - arguments(value))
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


@pytest.fixture(scope="module")
def imports():
    names = {"__name__": __name__}
    exec(re.search(r"(?s)```python\n(.*?)```", (REFERENCE / "index.md").read_text())[1], names)
    return names


def test_the_reference_has_every_public_name():
    listed = (ROOT / "tests/stored/public.txt").read_text("utf-8").splitlines()
    assert set(PUBLIC) == {line for line in listed if re.fullmatch(r"attn_research[\w.]+", line)}


def test_each_name_has_its_arguments_and_an_example():
    found = {path: sorted(faults(path, value)) for path, value in PUBLIC.items()}
    assert not any(found.values()), "\n".join(f"{k}: {v}" for k, v in found.items() if v)


@pytest.mark.slow
def test_the_examples_run(imports, tmp_path, monkeypatch):
    stored = shutil.copytree(ROOT / "tests/stored/format-1/sweep", tmp_path / "runs/sweep")
    shutil.copytree(stored / "runs/base/seed-0", tmp_path / "runs/base")
    monkeypatch.chdir(tmp_path)
    failures = [
        f"{path}\n{said}"
        for path, value in PUBLIC.items()
        for each in (value, *methods(value).values())
        if (said := run_examples(docstring(path, each), imports))
    ]
    assert not failures, "\n".join(failures)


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
