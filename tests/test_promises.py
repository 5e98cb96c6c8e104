"""What must keep working: public names, stored files, and the order of the packages."""

import argparse
import ast
import dataclasses
import graphlib
import importlib
import inspect
import json
import re
import shutil

import pytest

from attn_research import RunConfig, compare, evaluate_run, override, train, write_report
from attn_research.cli.arguments import parser
from attn_research.core.specs import from_json
from attn_research.core.specs.overrides import _paths
from attn_research.report.table import setting
from attn_research.runs.identity import row_fingerprint
from attn_research.runs.sweep_folder.outline import Outline
from attn_research.text.data.store import Store
from tests.support import PAIRS, ROOT, SMALL_LANGUAGE_MODEL, cells, record_of

STORED = ROOT / "tests/stored"
ORDER = """core trial layers training text parts testing analysis runs tools report sweeps
cli""".split()  # noqa: SIM905


def arguments_of(name, function):
    for each in inspect.signature(function).parameters.values():
        if each.name not in ("self", "parent", "name") or not inspect.isclass(function):
            plain = isinstance(each.default, bool | int | float | str | None)
            yield f"{name}({each.name}{f'={each.default!r}' * plain})"


def public_surface():
    for module in ("", ".layers", ".parts", ".analysis", ".testing"):
        loaded = importlib.import_module(f"attn_research{module}")
        for name in loaded.__all__:
            value, path = getattr(loaded, name), f"attn_research{module}.{name}"
            yield path
            if inspect.isfunction(value) or dataclasses.is_dataclass(value):
                yield from arguments_of(path, value)
            for method, function in vars(value).items() if inspect.isclass(value) else ():
                if inspect.isfunction(function) and not re.match(
                    "_(?!_call__)|setup|replace", method
                ):
                    yield from arguments_of(f"{path}.{method}", function)
    yield from (f"--set {path}" for path in _paths(RunConfig(), ""))
    [commands] = [x for x in parser()._actions if isinstance(x, argparse._SubParsersAction)]
    for name, command in commands.choices.items():
        yield from (
            f"attn {name} {flag}" for x in command._actions[1:] for flag in x.option_strings
        )


def test_the_public_surface_is_the_listed_one():
    """Add a line when you add to it. A line that is listed never changes."""
    assert set(public_surface()) == set((STORED / "public.txt").read_text("utf-8").splitlines())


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


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(STORED / "format-1", tmp_path / "stored")


def test_a_stored_sweep_gives_its_report_and_its_scores(stored):
    expected = (stored / "sweep/results.csv").read_text().splitlines()
    write_report(stored / "sweep", out=stored / "report")
    lines = (stored / "report/results.csv").read_text().splitlines()
    assert all(new.startswith(f"{old},") for old, new in zip(expected, lines, strict=True))
    record = record_of(run := stored / "sweep/runs/base/seed-0")
    assert row_fingerprint(from_json(RunConfig, record["config"])) == record["fingerprint"]
    found = evaluate_run(run, mesh="data=1")
    assert {name: found[name] for name in record["metrics"]} == pytest.approx(
        record["metrics"], 1e-4
    )


def test_a_stored_trial_gives_its_tables_and_trains_nothing_anew(tmp_path):
    stored = shutil.copytree(STORED / "format-2", tmp_path / "trial")
    config = record_of(stored / "runs/base/seed-0")["config"]
    settings = {path: setting(config, path) for path in SMALL_LANGUAGE_MODEL}
    settings["optimizer.peak_rate"] = Outline.read(stored).tuned_from["base"]
    options = {"data": STORED / "format-1/text", "max_seeds": 2, "sizes": [0.25], "workers": 0}
    compare("swiglu", out=stored, settings=settings, **options)
    assert not list(stored.rglob("metrics.jsonl"))
    for name in ("results.csv", "differences.csv", "tuning.csv", "sizes.csv"):
        assert cells(stored / name) == pytest.approx(cells(STORED / "format-2" / name))


def test_a_stored_checkpoint_resumes_to_the_stored_result(stored):
    config = from_json(RunConfig, record_of(stored / "unfinished")["config"])
    config = override(config, {"data.source": str(stored / "text")})
    record = train(config, out=stored / "unfinished", mesh="data=1")
    finished = record_of(stored / "sweep/runs/base/seed-0")
    assert record.metrics["dev_loss"] == pytest.approx(finished["metrics"]["dev_loss"], rel=1e-4)
    first_line = (stored / "unfinished/metrics.jsonl").read_text().splitlines()[0]
    assert first_line in (STORED / "format-1/unfinished/metrics.jsonl").read_text()
    assert json.loads(first_line)["step"] == 3


def test_a_stored_token_store_opens(stored):
    store = Store(stored / "store")
    target = store.side("target")
    assert store.tokenizer.decode(target.tokens[: target.lengths[0]].tolist()) == PAIRS[0][1]
    assert store.held_out("dev") == PAIRS[20:23]
