"""gs:// folders, against a stand-in for Cloud Storage on loopback."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from attn_research import (
    UserError,
    evaluate_run,
    load_run,
    load_sweep,
    run_sweep,
    train,
    write_report,
)
from attn_research.core import buckets
from attn_research.core.files import cache_folder, opened, write_atomically
from attn_research.training import checkpoint
from tests.runs.test_hosts import ended, on_two_hosts
from tests.support import (
    ROOT,
    TINY,
    assert_close,
    environment,
    flags,
    free_port,
    logged,
    record_of,
    weights_of,
)

URL = "gs://lab/a folder/out"


@pytest.fixture
def bucket(monkeypatch):
    """With STORAGE_EMULATOR_HOST the client looks for no credentials and no other host."""
    from gcp_storage_emulator.server import create_server
    from google.cloud import storage

    port = free_port()
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{port}")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(buckets, "BEAT", 0.1)
    monkeypatch.setattr(buckets, "SILENCE", 0.5)
    with create_server("127.0.0.1", port, in_memory=True, default_bucket="lab"):
        yield storage.Client(project=None).bucket("lab")


def contents(bucket):
    blobs = bucket.list_blobs()
    return {x.name.removeprefix("a folder/out/"): x.download_as_bytes() for x in blobs}


def put(bucket, files):
    for name, content in files.items():
        bucket.blob(f"a folder/out/{name}").upload_from_string(content)


def files_of(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def download(bucket, folder):
    for name, content in contents(bucket).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


@pytest.mark.slow
def test_a_run_resumes_from_the_bucket_alone_to_the_same_bits(
    bucket, config, run, tmp_path, monkeypatch, caplog
):
    """The bucket is put back as it was when the second checkpoint had just gone up."""
    publish, moments = buckets.publish, []

    def watched(path):
        publish(path)
        if path.parts[-2:] == ("8", "manifest.json"):
            moments.append(contents(bucket))

    monkeypatch.setattr(buckets, "publish", watched)
    train(config, out=URL, mesh="data=1")
    assert not [name for name in contents(bucket) if name.startswith(("checkpoints", ".claims"))]
    bucket.delete_blobs(list(bucket.list_blobs()))
    put(bucket, moments[0])
    assert json.loads(moments[0]["record.json"])["status"] == "running"
    with caplog.at_level("INFO", "attn_research"):
        train(config, out=URL, mesh="data=1")
    assert f"{URL} is claimed; waiting" in caplog.text
    assert f"resuming {URL} from step 8" in caplog.text
    assert_close(load_run(URL, mesh="data=1").params, weights_of(run), 0)
    keys = "step", "loss", "dev_loss"
    assert logged(download(bucket, tmp_path), *keys) == logged(run, *keys)
    assert not list((cache_folder() / "buckets").iterdir())


def test_a_report_leaves_the_weights_alone_and_a_run_is_scored_from_them(bucket, monkeypatch):
    stored = files_of(sweep := ROOT / "tests/stored/format-1/sweep")
    put(bucket, weights := {name: x for name, x in stored.items() if "/arrays/" in name})
    put(bucket, {name: x for name, x in stored.items() if name not in weights})
    with monkeypatch.context() as patch:
        patch.setattr(buckets, "fetch", pytest.fail)
        write_report(URL)
    after = contents(bucket)
    assert b"<html" in after["report.html"]
    assert weights and {name: after[name] for name in weights} == weights
    scores = evaluate_run(f"{URL}/runs/base/seed-0", mesh="data=1")
    expected = record_of(sweep / "runs/base/seed-0")["metrics"]["dev_loss"]
    assert scores["dev_loss"] == pytest.approx(expected, 1e-4)


def test_what_vouches_goes_up_last_and_only_our_own_files_are_deleted(bucket, monkeypatch):
    put(bucket, {"record.json": "old", "old/arrays/a": "1", "kept/arrays/a": "2"})
    upload, order = type(bucket.blob("x")).upload_from_filename, []
    monkeypatch.setattr(
        type(bucket.blob("x")),
        "upload_from_filename",
        lambda blob, name: (upload(blob, name), order.append(blob.name.rpartition("/")[2])),
    )
    with opened(URL, write=True) as folder:
        put(bucket, {"notes.txt": "added meanwhile"})
        shutil.rmtree(folder / "old")
        (folder / "kept").rename(folder / "moved")
        (folder / "moved/manifest.json").write_text("whole")
        write_atomically(folder / "record.json", "new")
        assert order == ["a", "manifest.json", "record.json"]
    assert contents(bucket) == {
        "record.json": b"new",
        "moved/arrays/a": b"2",
        "moved/manifest.json": b"whole",
        "notes.txt": b"added meanwhile",
    }


@pytest.mark.parametrize("second", [URL, f"{URL}/runs/base", "gs://lab/a folder"])
def test_a_second_writer_is_refused_while_the_first_lives(bucket, second, monkeypatch):
    monkeypatch.setattr(buckets, "SILENCE", 300)
    with opened(URL, write=True) as folder:
        with pytest.raises(UserError, match="another command is writing"):
            opened(second, write=True).__enter__()
        folder.mkdir(parents=True)
        write_atomically(folder / "record.json", "the first's")
    assert contents(bucket) == {"record.json": b"the first's"}


def test_a_worker_uploads_what_it_commits_and_leaves_the_launchers_copy_alone(bucket):
    program = f"""
import sys, pathlib
from attn_research import files
with files.opened({URL!r}):
    files.write_atomically(pathlib.Path(sys.argv[1]), "a worker's")
"""
    (left := cache_folder() / f"buckets/killed{buckets.SUFFIX}").mkdir(parents=True)
    with opened(URL, write=True) as folder:
        assert not left.exists()
        folder.mkdir(parents=True)
        command = [sys.executable, "-c", program, folder / "record.json"]
        subprocess.run(command, env=environment(), check=True)
        assert contents(bucket)["record.json"] == b"a worker's"


def test_a_writer_that_was_taken_for_dead_writes_no_more(bucket):
    put(bucket, {"record.json": "the other's"})
    with pytest.raises(OSError, match="has taken .* over"), opened(URL, write=True) as folder:
        bucket.delete_blobs(list(bucket.list_blobs(prefix="a folder/out/.claims/")))
        write_atomically(folder / "record.json", "stale")
    assert contents(bucket) == {"record.json": b"the other's"}


@pytest.mark.parametrize(
    ("out", "message"),
    [
        (URL, f"{URL} holds other files (thesis.tex)"),
        ("gs://absent/out", "gs://absent/out: no such bucket"),
        ("gs://lab/../out", "is not like gs://BUCKET/FOLDER"),
        ("s3://lab/out", "is a URL"),
    ],
)
def test_a_place_that_cannot_serve_is_refused_by_its_own_name(bucket, out, message, capsys):
    from attn_research.cli.main import main

    put(bucket, {"thesis.tex": "mine"})
    assert main(["train", "--out", out]) == 2
    assert message in capsys.readouterr().err
    assert contents(bucket) == {"thesis.tex": b"mine"}


def test_a_save_renames_no_folder_as_gcsfuse_cannot(tmp_path, monkeypatch):
    import numpy as np

    def files_only(rename):
        def guarded(old, new, **options):
            assert not os.path.isdir(old), old  # noqa: PTH112
            return rename(old, new, **options)

        return guarded

    for name in ("rename", "replace"):
        monkeypatch.setattr(os, name, files_only(getattr(os, name)))
    checkpoint.save(tmp_path / "saved", {"x": np.ones(3)}, {})
    assert checkpoint.damage(tmp_path / "saved") is None


@pytest.mark.slow
def test_two_hosts_share_nothing_but_the_bucket(bucket, corpus, tmp_path):
    """They score one run of a sweep from its weights, and train another."""
    options = {"rows": ["base"], "seeds": 1, "workers": 0, "mesh": "data=1"}
    run_sweep(
        load_sweep("table3"), out=URL, settings=TINY | {"data.source": str(corpus)}, **options
    )
    first = json.loads(contents(bucket)["runs/base/seed-0/record.json"])
    put(bucket, {"runs/base/seed-0/record.json": json.dumps(first | {"status": "interrupted"})})
    arguments = ["sweep", "table3", "--rows", "base", "--seeds", 2, "--data", corpus, *flags(TINY)]
    codes, outputs = ended(on_two_hosts(*arguments, "--out", URL))
    assert codes == [0, 0], outputs
    assert f"The report is {URL}/report.html" in outputs[0][0]
    runs = download(bucket, tmp_path) / "runs/base"
    assert_close(record_of(runs / "seed-0")["metrics"], first["metrics"], 1e-4)
    assert record_of(runs / "seed-0")["sentences"]["bleu"] == first["sentences"]["bleu"]
    second = record_of(runs / "seed-1")
    assert [each["hosts"] for each in second["environments"]] == [2]
    scores = evaluate_run(runs / "seed-1", mesh="data=1")
    assert scores["dev_loss"] == pytest.approx(second["metrics"]["dev_loss"], 1e-4)
