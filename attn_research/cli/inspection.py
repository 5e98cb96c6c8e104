"""inspect."""

from argparse import Namespace
from pathlib import Path

from attn_research import analysis
from attn_research.analysis.examples import class_token_figure
from attn_research.analysis.view import check_format
from attn_research.arrays.model import ArrayModel
from attn_research.cli.models import open_model
from attn_research.cli.variants import classes_in
from attn_research.core import figures
from attn_research.core.errors import counted, require
from attn_research.core.files import local_path, opened, write_atomically
from attn_research.runs.array_run import held_out
from attn_research.runs.load import load_run


def inspect(arguments: Namespace) -> None:
    check_format(Path(arguments.out))
    shown = {name: getattr(arguments, name) for name in ("kind", "layer", "head")}
    if arguments.text is None:
        return _inspect_example(arguments, shown)
    seen = [
        analysis.inspect(
            open_model(run, arguments), arguments.text, output=arguments.output, name=title
        )
        for run, title in _titles(arguments)
    ]
    analysis.View(*seen, **shown).save(arguments.out)


def _titles(arguments: Namespace) -> list[tuple[str, str]]:
    """Each run with its title. A figure may be published, so it shows only where paths differ."""
    runs, names = arguments.runs, arguments.names
    if names is None:
        paths = [Path(run).resolve().parts for run in runs]
        names = [" ".join(x for x in path if any(x not in y for y in paths)) for path in paths]
    require(len(names) == len(runs), f"--names needs {counted(len(runs), 'name')}, one a run")
    return list(zip(runs, names, strict=True))


def _inspect_example(arguments: Namespace, shown: dict) -> None:
    require(arguments.output is None, "--output goes with --text")
    models, number, titles = {}, arguments.example, _titles(arguments)
    for name in arguments.runs:
        models[name] = load_run(name, variants=classes_in(arguments.code), mesh=arguments.mesh)
        require(isinstance(models[name], ArrayModel), f"{name} is a model of text; give --text")
    with opened(first := arguments.runs[0]) as folder:
        dev = held_out(folder, models[first].task, "dev")
    count = len(dev["inputs"])
    require(0 <= number < count, f"--example must be from 0 to {count - 1}, not {number}")
    example = {name: dev[name][number] for name in ("inputs", *models[first].data.has)}
    seen = [analysis.inspect_example(models[run], name=x, **example) for run, x in titles]
    view, out = analysis.View(*seen, **shown), local_path(arguments.out)
    kind = out.suffix.lower()[1:]
    has_token = all(x.task.readout == "class_token" for x in models.values())
    if (
        kind == "html"
        or not has_token
        or example["inputs"].ndim < 2
        or not models[first].task.patches
    ):
        return view.save(out)
    out.parent.mkdir(parents=True, exist_ok=True)
    figure = class_token_figure(example["inputs"], seen, view.layer, arguments.head)
    write_atomically(out, figures.encode(figure, kind))
