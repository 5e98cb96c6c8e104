"""Two real processes on loopback."""

import pytest

from tests.support import (
    PAIRS,
    TINY,
    assert_close,
    attn,
    flags,
    free_port,
    logged,
    record_of,
    start,
    wait_until,
    weights_of,
    write_pairs,
)

pytestmark = pytest.mark.slow
SETTINGS = TINY | {"train.steps": 80, "train.checkpoint_every": 80, "optimizer.warmup_steps": 1000}


def on_two_hosts(*arguments):
    place = ["--coordinator", f"127.0.0.1:{free_port()}", "--hosts", 2, "--mesh", "fsdp=2"]
    env = {"GLOO_SOCKET_IFNAME": "lo"}
    return [start(*arguments, *place, "--host-index", n, env=env) for n in range(2)]


def ended(hosts):
    try:
        outputs = [host.communicate(timeout=400) for host in hosts]
    finally:
        for host in hosts:
            host.kill()
    return [host.returncode for host in hosts], outputs


def test_two_hosts_stop_together_and_one_continues(corpus, tmp_path):
    arguments = ["train", "--data", corpus, *flags(SETTINGS), "--out"]
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    hosts, log = on_two_hosts(*arguments, parts), parts / "metrics.jsonl"
    wait_until(lambda: log.exists() and b"dev_loss" in log.read_bytes(), *hosts)
    hosts[1].terminate()
    codes, outputs = ended(hosts)
    assert codes == [130, 143], outputs
    assert record_of(parts)["status"] == "interrupted"
    assert "resuming" in attn(*arguments, parts).stderr
    attn(*arguments, whole)
    assert logged(parts, "step", "tokens") == logged(whole, "step", "tokens")
    assert_close(logged(parts, "dev_loss")[1::2], logged(whole, "dev_loss")[1::2], 1e-4)
    found, expected = (weights_of(folder)["embedding"] for folder in (parts, whole))
    assert_close(found, expected, 1e-3)
    assert [each["hosts"] for each in record_of(parts)["environments"]] == [2, 1]


def test_two_hosts_score_a_single_dev_line_as_one_does(tmp_path):
    """The test of a bucket has two hosts score seven."""
    corpus = write_pairs(tmp_path / "text", train=PAIRS[:60], dev=PAIRS[60:61])
    arguments = ["sweep", "table3", "--rows", "base", "--seeds", 1, "--data", corpus, *flags(TINY)]
    codes, outputs = ended(on_two_hosts(*arguments, "--out", tmp_path / "two"))
    assert codes == [0, 0], outputs
    assert ["The report is" in output for output, _ in outputs] == [True, False]
    attn(*arguments, "--out", tmp_path / "one", "--workers", 0)
    two, one = (record_of(tmp_path / name / "runs/base/seed-0") for name in ("two", "one"))
    assert_close(two["metrics"], one["metrics"], 1e-4)
    assert two["sentences"]["bleu"] == one["sentences"]["bleu"]


def test_hosts_that_do_not_share_their_output_folder_are_refused_at_once(tmp_path):
    place = ["--coordinator", f"127.0.0.1:{free_port()}", "--hosts", 2]
    env = {"GLOO_SOCKET_IFNAME": "lo"}
    command = ["train", *place, "--host-index"]
    codes, outputs = ended(
        [start(*command, n, "--out", tmp_path / str(n), env=env) for n in (0, 1)]
    )
    assert codes == [2, 2], outputs
    assert all("the hosts do not share" in errors for _, errors in outputs)
    assert not list(tmp_path.glob("*/*"))
