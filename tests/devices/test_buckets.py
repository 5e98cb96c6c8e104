"""gs:// folders, against a stand-in for Cloud Storage on loopback."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus

import pytest
import requests
from gcp_storage_emulator import server
from gcp_storage_emulator.handlers import objects

from attn_research import (
    UserError,
    evaluate_run,
    load_run,
    load_sweep,
    run_sweep,
    train,
    write_report,
)
from attn_research.core import buckets, lease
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
    wait_until,
    weights_of,
)

URL, PREFIX = "gs://lab/a folder/out", "a folder/out/"
LEASE = ".claims/lease"


class StandIn:
    """The emulator, with what it lacks: generation matches, and a scope that may not patch."""

    def __init__(self, port):
        self.address, self.uploaded = f"http://127.0.0.1:{port}", []
        self.refuses = lambda name: False

    def upload(self, request, response, storage):
        if "upload_id" in request.query:  # a later part of a large file
            return objects.insert(request, response, storage)
        meta = request.data.get("meta", request.data)
        name, wanted = meta["name"], request.query.get("ifGenerationMatch")
        stored = storage.objects.get("lab", {}).get(name, {"generation": "0"})
        if self.refuses(name):
            response.status = HTTPStatus.FORBIDDEN
        elif wanted and wanted != [stored["generation"]]:
            response.status = HTTPStatus.PRECONDITION_FAILED
        else:
            objects.insert(request, response, storage)
            self.uploaded.append(name.removeprefix(PREFIX))

    def patch(self, request, response, storage):
        response.status = HTTPStatus.FORBIDDEN

    def call(self, method, path, **options):
        answer = requests.request(method, f"{self.address}/{path}", timeout=60, **options)
        answer.raise_for_status()
        return answer


@pytest.fixture
def bucket(monkeypatch):
    """With these settings the client looks for no credentials, and for no other host."""
    stand_in = StandIn(port := free_port())
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", stand_in.address)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.setenv("GCSFS_NO_TELEMETRY", "1")
    monkeypatch.setattr(lease, "BEAT", 0.1)
    monkeypatch.setattr(lease, "SILENCE", 0.5)
    for _, handlers in server.HANDLERS:
        if handlers.get("POST") is objects.insert:
            monkeypatch.setitem(handlers, "POST", stand_in.upload)
        if "PATCH" in handlers:
            monkeypatch.setitem(handlers, "PATCH", stand_in.patch)
    monkeypatch.setattr(server, "_read_data", exactly(server._read_data))
    with server.create_server("127.0.0.1", port, in_memory=True, default_bucket="lab"):
        yield stand_in


def exactly(read):
    """The emulator parses an upload as an email, and so loses a CR at the end of a file."""

    def read_exactly(handler, query):
        if query.get("uploadType") != ["multipart"]:
            return read(handler, query)
        _, meta, content = server._read_raw_data(handler).split(b"\n\n", 2)
        meta, content = json.loads(meta.partition(b"\n")[0]), content.rpartition(b"\n--")[0]
        return {"meta": meta, "content": content, "content-type": "application/octet-stream"}

    return read_exactly


def contents(bucket):
    items = bucket.call("GET", "storage/v1/b/lab/o").json().get("items", [])
    return {
        x["name"].removeprefix(PREFIX): bucket.call("GET", f"lab/{x['name']}").content
        for x in items
    }


def put(bucket, files):
    """As someone else would, so it does not count among the uploads."""
    for name, content in files.items():
        meta = json.dumps({"name": PREFIX + name}).encode()
        content = content.encode() if isinstance(content, str) else content
        body = b"--\n\n%b\n--\n\n%b\n--" % (meta, content)
        bucket.call("POST", "upload/storage/v1/b/lab/o?uploadType=multipart", data=body)
        bucket.uploaded.remove(name)


def delete(bucket, names):
    for name in names:
        bucket.call("DELETE", f"storage/v1/b/lab/o/{PREFIX}{name}")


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
    delete(bucket, contents(bucket))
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


def test_what_vouches_goes_up_last_and_only_our_own_files_are_deleted(bucket):
    put(bucket, {"record.json": "old", "old/arrays/a": "1", "kept/arrays/a": "2"})
    with opened(URL, write=True) as folder:
        put(bucket, {"notes.txt": "added meanwhile"})
        shutil.rmtree(folder / "old")
        (folder / "kept").rename(folder / "moved")
        (folder / "moved/manifest.json").write_text("whole")
        write_atomically(folder / "record.json", "new")
        order = [name for name in bucket.uploaded if name != LEASE]
        assert order == ["moved/arrays/a", "moved/manifest.json", "record.json"]
    assert contents(bucket) == {
        "record.json": b"new",
        "moved/arrays/a": b"2",
        "moved/manifest.json": b"whole",
        "notes.txt": b"added meanwhile",
    }


@pytest.mark.parametrize("second", [URL, f"{URL}/runs/base", "gs://lab/a folder"])
def test_a_second_writer_is_refused_while_the_first_lives(bucket, second, monkeypatch):
    monkeypatch.setattr(lease, "SILENCE", 300)
    with opened(URL, write=True) as folder:
        with pytest.raises(UserError, match="another command is writing"):
            opened(second, write=True).__enter__()
        folder.mkdir(parents=True)
        write_atomically(folder / "record.json", "the first's")
    assert contents(bucket) == {"record.json": b"the first's"}


def test_a_worker_uploads_what_it_commits_and_leaves_the_launchers_copy_alone(bucket):
    program = f"""
import sys, pathlib
from attn_research.core import files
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
        put(bucket, {LEASE: "the other's"})
        write_atomically(folder / "record.json", "stale")
    assert contents(bucket) == {"record.json": b"the other's", LEASE: b"the other's"}


@pytest.mark.parametrize("left", [LEASE, ".claims/0123abcd", "runs/base/.claims/lease"])
def test_what_a_killed_writer_left_is_taken_over(bucket, left, caplog):
    put(bucket, {"record.json": "half done", left: "a dead command's"})
    with opened(URL, write=True) as folder:
        write_atomically(folder / "record.json", (folder / "record.json").read_text() + ", done")
    assert "is claimed; waiting" in caplog.text
    assert contents(bucket) == {"record.json": b"half done, done"}


@pytest.mark.parametrize("left", [{}, {LEASE: "a dead command's"}])
def test_of_two_writers_that_start_together_one_goes_on(bucket, left, monkeypatch):
    """Both have seen the same bucket before either uploads."""
    put(bucket, left)
    upload, together, refused = lease.Lease._upload, threading.Barrier(2), threading.Event()

    def at_once(*given):
        if threading.current_thread().name.startswith("writer"):
            together.wait(60)
        upload(*given)

    def write(name):
        try:
            with opened(URL, write=True) as folder:
                folder.mkdir(parents=True)
                assert refused.wait(20)
                write_atomically(folder / "record.json", name)
                return name
        except UserError as error:
            refused.set()
            return str(error)

    monkeypatch.setattr(lease.Lease, "_upload", at_once)
    with ThreadPoolExecutor(2, "writer") as threads:
        winner, loser = sorted(threads.map(write, "AB"), key=len)
    assert "another command is writing" in loser
    assert contents(bucket) == {"record.json": winner.encode()}


def test_a_lease_outlives_a_refusal_or_two(bucket):
    refusals = [True, True]
    with opened(URL, write=True) as folder:
        bucket.refuses = lambda name: bool(refusals) and refusals.pop()
        wait_until(lambda: not refusals and bucket.uploaded.count(LEASE) > 2)
        folder.mkdir(parents=True)
        write_atomically(folder / "record.json", "whole")
    assert contents(bucket) == {"record.json": b"whole"}


@pytest.mark.parametrize("sigint", [signal.default_int_handler, signal.SIG_IGN])
def test_a_lease_that_cannot_be_renewed_stops_the_work_and_its_uploads(
    bucket, monkeypatch, request, sigint
):
    before = signal.signal(signal.SIGINT, sigint)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    monkeypatch.setattr(lease, "PATIENCE", 0.3)
    put(bucket, {"record.json": "old"})
    stopped = pytest.raises(OSError, match=f"cannot renew the lease: {URL}: Forbidden")
    with stopped, opened(URL, write=True) as folder:
        (folder / "record.json").write_text("new")
        bucket.refuses = lambda name: name.endswith(LEASE)
        threading.Event().wait(60)
        pytest.fail("the work went on")
    assert contents(bucket)["record.json"] == b"old"


def test_a_refused_upload_is_an_error_and_nothing_vouches_for_it(bucket):
    put(bucket, {"record.json": "old"})
    bucket.refuses = lambda name: name.endswith("metrics.jsonl")
    refused = pytest.raises(PermissionError, match=f"{URL}: Forbidden")
    with refused, opened(URL, write=True) as folder:
        (folder / "metrics.jsonl").write_text("{}")
        write_atomically(folder / "record.json", "new")
    assert contents(bucket) == {"record.json": b"old"}


def test_a_file_too_large_for_one_request_comes_back_whole(bucket):
    weights = random.Random(0).randbytes(6 * 2**20)
    with opened(URL, write=True) as folder:
        (folder / "weights/arrays").mkdir(parents=True)
        (folder / "weights/arrays/a").write_bytes(weights)
        write_atomically(folder / "record.json", "done")
    with opened(URL) as folder:
        buckets.fetch(folder / "weights")
        assert weights == (folder / "weights/arrays/a").read_bytes(), "it has changed"


def test_a_reader_that_looks_again_sees_what_changed(bucket):
    put(bucket, {"record.json": "old", "gone": "1", "weights/arrays/a": "1\r"})
    with opened(URL) as folder:
        put(bucket, {"record.json": "new"})
        delete(bucket, ["gone"])
        buckets.Copy.around(folder).pull()
        buckets.fetch(folder / "weights")
        assert files_of(folder) == {"record.json": b"new", "weights/arrays/a": b"1\r"}
    assert not bucket.uploaded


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
