"""Short forms of the soak and the fuzzer, and a disk that fills."""

import shutil
import signal
import subprocess

import pytest

from tests.support import (
    LONG,
    ROOT,
    assert_close,
    attn,
    flags,
    record_of,
    start,
    wait_until,
    weights_of,
)
from tests.tools.fuzz import PARSERS, fuzz
from tests.tools.soak import soak
from tests.tools.unguard import GUARDS


@pytest.mark.parametrize("parser", PARSERS)
def test_fuzzed_input_ends_in_results_or_our_own_errors(parser):
    assert min(fuzz(parser, lambda count: count < 2000)) > 10


def test_the_list_of_guards_still_matches_the_code():
    for fault, entry in GUARDS.items():
        assert entry["guard"] in (ROOT / "attn_research" / entry["file"]).read_text("utf-8"), fault
        file, words = entry["test"]
        assert words.split()[0] in (ROOT / "tests" / file).read_text("utf-8"), fault


@pytest.mark.slow
@pytest.mark.parametrize("command", ["sweep", "screen"])
def test_a_command_survives_sigkill(tmp_path, command):
    assert soak(tmp_path, command, kills=4).keys() - {"the start"}


@pytest.fixture
def disk(tmp_path):
    (folder := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", folder]).returncode:
        pytest.skip("needs the right to mount a small file system")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.mark.slow
def test_a_full_disk_is_named_and_loses_nothing_already_saved(corpus, disk, tmp_path):
    arguments = ["train", "--data", corpus, *flags(LONG)]
    out, junk = disk / "run", disk / "junk"

    def saved():
        return {path.parent.name for path in out.glob("checkpoints/*/manifest.json")}

    for room in (0, 60_000):  # a log meets the first, and a checkpoint the second
        earlier, process = saved(), start(*arguments, "--out", out)
        wait_until(lambda earlier=earlier: saved() - earlier, process)
        process.send_signal(signal.SIGSTOP)
        kept = saved()
        junk.write_bytes(bytes(shutil.disk_usage(disk).free - room))
        process.send_signal(signal.SIGCONT)
        messages = process.communicate(timeout=120)[1]
        assert process.returncode == 1
        assert "No space left" in messages.splitlines()[-1], messages
        assert "Traceback" not in messages, messages
        assert max(kept) in saved()
        junk.unlink()
    assert record_of(out)["status"] == "failed"
    assert "resuming" in attn(*arguments, "--out", out).stderr
    attn(*arguments, "--out", tmp_path / "calm")
    assert_close(weights_of(out), weights_of(tmp_path / "calm"), 0)
