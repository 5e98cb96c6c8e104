import json
import subprocess
import sys

import pytest

from attn_research import evaluate_run, load_run
from attn_research.cli.main import main
from tests.support import PAIRS, TINY, attn, environment, flags, real_data, record_of, start


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "required"),
        ("swep table3", "did you mean 'sweep'"),
        ("sweep tabel3", "did you mean 'table3'"),
        ("sweep table3 --rows bas", "did you mean 'base'"),
        ("sweep table3 --data multi3k", "did you mean 'multi30k'"),
        ("sweep table3 --seeds 0", "--seeds"),
        ("sweep table3 --shard 2/2", "--shard"),
        ("sweep table3 --slurm time=5", "--executor slurm"),
        ("sweep nothing.py", "does not exist"),
        ("train --out s3://bucket/run", "is a URL"),
        ("train --out run --data no/where", "does not exist"),
        ("train --out run --hosts 2", "go together"),
        ("train --out run --set model.decoder_kernel=Splash", "needs a TPU"),
        ("plan table3 --rows base --topology v9:2x2", "unknown TPU"),
        ("report .", "not a sweep's folder"),
        ("evaluate run", "not a run folder"),
        ("translate run missing.txt", "missing.txt does not exist"),
        ("score a b", "a does not exist"),
        ("generate run --prompt a --beam 2 --temperature 1", "do not go with"),
        ("check file.py", "FILE.py:NAME"),
    ],
)
def test_a_mistake_exits_2_with_one_message(command, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(command.split()) == 2
    output, error = capsys.readouterr()
    assert output == ""
    assert message in error
    assert error.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_help_imports_nothing_heavy():
    program = (
        "import sys, attn_research.cli.main as m; m.parser().format_help(); print(*sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, env=environment())
    assert b"argparse" in done.stdout.split()
    assert not {b"jax", b"numpy"} & set(done.stdout.split())


def test_the_library_imports_no_progress_bars_which_warn_in_a_plain_notebook():
    program = "import sys; from attn_research import compare, run_sweep; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, env=environment())
    assert {b"jax", b"tqdm.auto", b"pooch"} & set(done.stdout.split()) == {b"jax"}


def test_translate_answers_line_by_line_and_minds_a_closed_pipe(run):
    lines = ["Ein großer Bär 🦄", "", PAIRS[60][0]]
    expected = load_run(run, mesh="data=1").translate(lines)
    ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    process = start("translate", run, stdin=subprocess.PIPE, env=ascii_locale)
    for line, translation in zip(lines, expected, strict=True):
        print(line, file=process.stdin, flush=True)
        assert process.stdout.readline() == translation + "\n"
    process.stdout.close()
    print(lines[0], file=process.stdin, flush=True)
    assert process.wait(120) == 0
    assert "Error" not in process.stderr.read()


def test_evaluate_and_generate_print_what_python_returns(run, capsys):
    assert main(["evaluate", str(run), "--split", "test", "--json", "--mesh", "data=1"]) == 0
    assert json.loads(capsys.readouterr().out) == evaluate_run(run, split="test", mesh="data=1")
    assert (
        main(["generate", str(run), "--prompt", "A dog.", "--n-best", "3", "--mesh", "data=1"]) == 0
    )
    [best] = load_run(run, mesh="data=1").search(["A dog."], n_best=3)
    assert capsys.readouterr().out == "".join(f"{each.score:.4f}\t{each.text}\n" for each in best)


def test_a_record_is_enough_to_repeat_its_run(run, tmp_path):
    assert main(["train", "--repeat", str(run), "--out", str(tmp_path), "--mesh", "data=1"]) == 0
    assert record_of(tmp_path)["sentences"] == record_of(run)["sentences"]


def test_prepare_says_what_it_read(corpus, capsys):
    assert main(["prepare", "--data", str(corpus), *flags(TINY), "data.max_length=30"]) == 0
    text = capsys.readouterr().out
    assert (
        main(["prepare", "--data", str(corpus), "--json", *flags(TINY), "data.max_length=30"]) == 0
    )
    long = json.loads(capsys.readouterr().out)["dropped_long"]
    assert 0 < long < 60
    assert f"{60 - long} kept, 0 dropped for a blank side, {long} dropped as too long" in text
    assert f"{PAIRS[0][0]}\n  {PAIRS[0][1]}" in text


def test_two_gigabytes_without_a_line_end_are_refused_under_a_memory_cap(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(2**31)

    done = attn("score", tmp_path / "huge", tmp_path / "huge", status=2, ulimit=f"-d {2**20}")
    assert "line 1: longer than the limit" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(("name", "pair"), [("wmt-sample", "en-de"), ("multi30k/raw", "en-fr")])
def test_real_corpora_train_as_they_are(name, pair, tmp_path):
    settings = TINY | {"train.steps": 60, "train.checkpoint_every": 60, "train.evaluate_every": 30}
    settings |= {"data.vocab_size": 1000, "decode.beam": 1}
    attn("train", "--data", real_data(name), "--pair", pair, "--out", tmp_path, *flags(settings))
    (_, _, earlier), (_, _, later) = record_of(tmp_path)["curve"]
    assert later < earlier


def test_a_row_comes_after_set_and_what_it_replaces_is_named(caplog):
    from attn_research import Sweep, UserError
    from attn_research.cli.experiments import _row
    from attn_research.layers import ALiBi, Rotary

    rows = {"slow": {"model.positions.base": 500.0}, "four": {"model.heads": 4}}
    sweep = Sweep(rows=rows | {"alibi": {"model.positions": ALiBi()}})
    model = _row(sweep, "four", None, {}, {"model.layers": 1}).model
    assert (model.heads, model.layers, caplog.text) == (4, 1, "")
    assert _row(sweep, "four", None, {}, {"model.heads": 2}).model.heads == 4
    assert "model.heads is 4, not the 2 that --set gives, as row four" in caplog.text
    rotary = {"model.positions": Rotary()}
    assert _row(sweep, "slow", None, {}, rotary).model.positions == Rotary(500.0)
    with pytest.raises(UserError, match="--set is of no use after the changes of row alibi"):
        _row(sweep, "alibi", None, rotary, {"model.positions.base": 5.0})
