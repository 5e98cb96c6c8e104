"""The command line."""

import argparse
from typing import Any, NoReturn

from attn_research.core.errors import UserError, unknown


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}; see `{self.prog} --help`")

    def _check_value(self, action: argparse.Action, value: Any) -> None:
        if action.choices is not None and value not in action.choices:
            raise unknown(action.dest, value, action.choices)


def _settings(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add(
        "--scale",
        help="on text: proxy, mini, demo, small or paper. On arrays: images, series, audio, "
        "proteins, sensors, beams, policy or probes. By default proxy for changes, else the "
        "sweep's first. compare also takes a RunConfig of your own, as FILE.py:NAME",
    )
    add(
        "--data",
        help="docstrings, synthetic, kyoto, multi30k, multi30k-tok, wmt14, tfds:NAME, "
        "or your own file or folder",
    )
    add("--pair", help="the direction, such as en-de")
    add("--columns", help="source and target, or a language model's text, by name or number: 1,2")
    add("--header", action=argparse.BooleanOptionalAction, help="whether a table has a header row")
    add(
        "--set",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help="config fields, such as train.steps=500 model.dropout=0.2",
    )


def _start(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--start",
        metavar="RUN|HUB_ID",
        help="take the model, first weights and tokenizer from this run or pretrained model",
    )
    _code(command)


def _track(command: argparse.ArgumentParser) -> None:
    command.add_argument("--track", choices=["mlflow", "wandb"], help="send the metrics there too")


def _selection(command: argparse.ArgumentParser) -> None:
    command.add_argument("sweep", metavar="NAME|FILE.py", help="such as table3, or your own file")
    _settings(command)
    _start(command)
    command.add_argument("--rows", help="only these, such as base,A-h1")
    command.add_argument("--seeds", type=int, help="for each row; by default 3 for base, else 1")
    command.add_argument("--out", metavar="DIR", help="by default runs/NAME-SCALE")


def _one_config(command: argparse.ArgumentParser) -> None:
    command.add_argument("--sweep", default="table3", help="where --row is from; default table3")
    command.add_argument("--row", help="by default the baseline")
    _settings(command)
    _start(command)


def _mesh(command: argparse.ArgumentParser) -> None:
    command.add_argument("--mesh", help="such as data=2,fsdp=2,tensor=2, or pmap; default data=ALL")


def _hosts(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("several hosts, each given the same command").add_argument
    add("--distributed", action="store_true", help="find the others, on a TPU slice or in Slurm")
    add("--coordinator", metavar="ADDRESS:PORT", help="elsewhere: where host 0 listens")
    add("--hosts", type=int, help="with --coordinator: how many there are")
    add("--host-index", type=int, help="with --coordinator: which this is, from 0")


def _trial(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add(
        "--match",
        choices=["auto", "params", "flops", "time", "none"],
        help="give each row as much of this as the base, through its d_ff or its steps",
    )
    add("--max-seeds", type=int, metavar="N", help="add seeds in rounds until each row is decided")
    add("--yes", action="store_true", help="start without asking, even if it may take over a day")
    _sizes(command)


def _sizes(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--sizes", metavar="0.5,1,2", help="repeat at these multiples of the size and the tokens"
    )


def _workers(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--workers", type=int, help="processes; default one a core, or a few a GPU; 0 is this one")
    add(
        "--lanes", type=int, help="the most runs in one program; default 1 on a CPU, else what fits"
    )
    _slurm(command)


def _slurm(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--executor", choices=["local", "slurm"], default="local")
    add(
        "--slurm",
        nargs="+",
        action="extend",
        default=[],
        metavar="OPTION=VALUE",
        help="for sbatch, such as time=4:00:00 partition=gpu gpus-per-node=1 exclusive",
    )


def _changes(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "changes",
        nargs="+",
        metavar="CHANGE",
        help="path=value, a built-in change such as swiglu, or FILE.py:NAME; A+B joins two",
    )
    command.add_argument(
        "--base",
        metavar="CHANGE",
        help="made to the scale first, such as llama+muon; or FILE.py:NAME",
    )
    _settings(command)
    _start(command)
    command.add_argument("--out", metavar="DIR", help="by default runs/COMMAND-SCALE")
    command.add_argument(
        "--tune",
        dest="also_tune",
        action="append",
        default=[],
        metavar="PATH",
        help="besides the rate: such as optimizer.beta2, or a field of your part; may be repeated",
    )
    _trial(command)
    command.add_argument(
        "--max-passes", type=float, metavar="N", help="over the training text; by default 4"
    )
    command.set_defaults(tune=True, shard=None)


def _programs(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add(
        "--base",
        metavar="COMMAND",
        required=True,
        help="such as 'python train.py --seed {seed} --lr {rate}'; it is run with no shell",
    )
    add(
        "--change",
        nargs="+",
        action="extend",
        required=True,
        metavar="NAME=COMMAND",
        help="what to compare with the base; may be repeated",
    )
    add(
        "--tune",
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME=FIRST",
        help="where the search for {NAME} starts; by default rate=1e-3",
    )
    add("--max-seeds", type=int, default=12, metavar="N", help="by default %(default)s")
    add("--out", metavar="DIR", required=True)
    add("--workers", type=int, help="runs at a time; by default 1, or on Slurm all")
    add("--timeout", type=float, metavar="SECONDS", help="a run that takes longer has failed")


def _code(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--code", action="append", default=[], metavar="FILE.py", help="defines the run's variants"
    )


def _model(command: argparse.ArgumentParser) -> None:
    command.add_argument("run", metavar="RUN|HUB_ID", help="a run folder, or a pretrained model")
    _code(command)
    _mesh(command)


def _json(command: argparse.ArgumentParser) -> None:
    command.add_argument("--json", action="store_true", help="print JSON")


def parser() -> argparse.ArgumentParser:
    root = _Parser(prog="attn", description="Does this change to a Transformer matter?")
    commands = root.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, purpose: str, *parts: Any) -> Any:
        added = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        for part in parts:
            part(added)
        return added.add_argument

    purpose = "give changes a fair trial: matched in parameters, tuned, and on up to 12 seeds"
    command("compare", purpose, _changes, _workers, _track, _mesh, _hosts, _json)

    purpose = "drop the weak ones of many changes early, and confirm the rest on up to 6 seeds"
    command("screen", purpose, _changes, _workers, _track, _mesh, _hosts, _json)

    purpose = "tune, seed and judge any commands whose last line of output is a loss in nats"
    command("trial", purpose, _programs, _slurm, _json)

    purpose = "train a sweep's rows and write its report"
    add = command("sweep", purpose, _selection, _trial, _workers, _track, _mesh, _hosts, _json)
    add("--tune", action="store_true", help="search for each row's learning rate first")
    add("--shard", metavar="I/N", help="this machine's part of the runs, from 0/N")

    add = command("train", "train one run, or continue it", _one_config, _track, _mesh, _hosts)
    add("--seed", type=int)
    add("--repeat", metavar="RUN", help="take the config from this run's record")
    add("--extend", metavar="RUN", help="train this finished run for train.steps more, in --out")
    add("--out", metavar="RUN", required=True)

    add = command(
        "plan", "show parameters, FLOPs and what is left to run", _selection, _sizes, _mesh, _json
    )
    add("--topology", help="compile for this TPU, such as v5e:2x4, and show memory per chip")

    command("prepare", "read and tokenise the data, and say what was read", _one_config, _json)

    add = command("report", "write a sweep's report from its records", _code, _json)
    add("--baseline", metavar="ROW", help="judge against this row")
    add(
        "--split",
        choices=["dev", "test"],
        help="test scores runs from their weights; by default dev, but test for a screen",
    )
    add("folders", nargs="+", metavar="DIR", help="several, to merge the shards of one sweep")
    add("--out", metavar="DIR", help="by default the first folder")
    add("--records", action="store_true", help="also copy the records to --out, in one small file")
    add(
        "--name",
        nargs=2,
        action="append",
        default=[],
        metavar=("ROW", "TEXT"),
        help="what the figures and table.tex call a row, or the data; may be repeated",
    )

    add = command("translate", "translate lines; stdout carries translations only", _model)
    add("file", nargs="?", default="-", metavar="FILE", help="by default stdin")
    add("--beam", type=int)
    add("--batch-size", type=int)
    add("--pair", help="for T5: en-de (the default), en-fr or en-ro")

    add = command("evaluate", "score a run on its held-out text", _code, _mesh, _json)
    add("run", metavar="RUN")
    add("--split", choices=["dev", "test"], default="dev")

    add = command("score", "sacreBLEU and chrF of a file of translations", _json)
    add("hypotheses", metavar="HYP")
    add("references", nargs="+", metavar="REF")
    add("--language", help="the target's; chooses the tokeniser and adds the paper-style BLEU")
    add("--tokenised", action="store_true", help="score the words as they stand")

    add = command("generate", "continue a prompt, or translate it", _model, _json)
    add("--prompt", action="append", required=True, metavar="TEXT", help="may be repeated")
    add("--prefix", default="", metavar="TEXT", help="how a translation must start")
    add("--max-tokens", type=int, help="by default 50, or the source's length + 50")
    add("--temperature", type=float, default=0.0, help="0, the default, is greedy")
    add("--top-k", type=int)
    add("--top-p", type=float)
    add("--seed", type=int, default=0)
    add("--beam", type=int, help="beam search in place of sampling")
    add("--n-best", type=int, help="show this many of the beam's results, with their scores")

    add = command("inspect", "show a model's attention on a text or an example", _code, _mesh)
    add("runs", nargs="+", metavar="RUN|HUB_ID", help="several are shown side by side")
    add(
        "--names",
        nargs="+",
        metavar="TEXT",
        help="titles; by default where the paths differ",
    )
    add("--text")
    add("--example", type=int, default=0, metavar="N", help="without a text: which of the dev set")
    add("--output", metavar="TEXT", help="the translation to read; by default the model's own")
    add("--kind", choices=["cross", "encoder", "decoder"])
    add("--layer", type=int, help="from 0; by default the last")
    add("--head", type=int, help="from 0; by default the mean of all")
    add("--out", metavar="FILE", required=True, help="an .html page, or a .png, .svg or .pdf")

    add = command("export", "write a run's model and tokenizer for another tool", _code)
    add("run", metavar="RUN")
    add("--format", choices=["safetensors", "transformers", "ctranslate2"], default="safetensors")
    add("--out", metavar="DIR", required=True, help="a new or empty folder")

    add = command("check", "test a part of your own, or a row of changes", _settings)
    add("variant", metavar="FILE.py:NAME")

    command("doctor", "check that this machine's devices give the right answers", _json)
    return root
