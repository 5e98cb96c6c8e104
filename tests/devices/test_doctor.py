import json
import re

import jax
import jax.numpy as jnp
import pytest

from attn_research.cli.main import main
from attn_research.layers import Blockwise, Plain
from attn_research.layers.cache import Cache
from attn_research.tools.doctor import checks, machine


def only(monkeypatch, *names):
    for name in set(checks.CHECKS) - set(names):
        monkeypatch.delitem(checks.CHECKS, name)


@pytest.mark.slow
def test_nothing_fails_on_eight_devices_and_what_is_skipped_says_why(capsys):
    assert main(["doctor", "--json"]) == 0
    printed = capsys.readouterr()
    found = {each["check"]: each for each in json.loads(printed.out)}
    passed = {name for name, each in found.items() if each["status"] == "ok"}
    assert {"training step, float32", "save and restore", "search", "whole run"} <= passed
    assert "data=2,fsdp=2,tensor=2" in found["training step, float32"]["detail"]
    assert found["CuDNN kernel, bfloat16"]["status"] == "skipped"
    assert "needs a GPU" in found["CuDNN kernel, bfloat16"]["detail"]
    assert f"jax {jax.__version__}" in printed.err


def slightly_too_sharp(self, params, q, k, v, context):
    return context.average(context.softmax(1.001 * context.logits(q, k)), v)


def without_a_gradient_for_keys(self, params, q, k, v, context):
    return context.average(context.softmax(context.logits(q, jax.lax.stop_gradient(k))), v)


def across_examples(self, params, q, k, v, context):
    merged = context.queries.replace(segments=jnp.minimum(context.queries.segments, 1))
    return Plain().attend(params, q, k, v, context.replace(queries=merged, keys=merged))


@pytest.mark.parametrize(
    ("wrong", "where"),
    [(slightly_too_sharp, ""), (without_a_gradient_for_keys, "/dk"), (across_examples, "packed/")],
)
def test_a_planted_kernel_fails_and_the_next_check_still_runs(wrong, where, monkeypatch, capsys):
    monkeypatch.setattr(Blockwise, "attend", wrong)
    only(monkeypatch, "Blockwise kernel, float32", "Splash kernel, bfloat16")
    assert main(["doctor"]) == 1
    assert re.search(f"failed +Blockwise.*{where}.* is off by.*\nskipped", capsys.readouterr().out)


def test_an_error_or_a_nan_is_a_failure_that_says_where(monkeypatch):
    monkeypatch.setattr(Plain, "attend", lambda self, params, q, k, v, context: v * jnp.nan)
    found = checks.examine("Plain kernel, float32")
    assert (found.status, "is off by inf" in found.detail) == ("failed", True)
    monkeypatch.setattr(Plain, "attend", lambda *_, context: 1 / 0)
    found = checks.examine("Plain kernel, float32")
    assert found.status == "failed"
    assert re.match(r"ZeroDivisionError.*\(tools/doctor/kernels.py:\d+\)", found.detail)


@pytest.mark.slow
def test_a_cache_that_forgets_fails_the_search(monkeypatch):
    from attn_research.text.decoding import programs

    append = Cache.append
    monkeypatch.setattr(Cache, "append", lambda self, x: append(self, x.replace(keys=0 * x.keys)))
    programs.programs_for.cache_clear()
    found = checks.examine("search")
    programs.programs_for.cache_clear()
    assert (found.status, found.detail[:16]) == ("failed", "scores is off by")


@pytest.mark.parametrize(("peak", "sign"), [(1.0, "that figure is wrong"), (1e30, "throttled")])
def test_a_share_of_peak_that_cannot_be_right_fails(peak, sign, monkeypatch):
    monkeypatch.setattr(machine, "peak_flops", lambda kind: peak)
    found = checks.examine("share of peak")
    assert found.status == "failed"
    assert sign in found.detail


def test_a_gpu_that_jax_does_not_see_is_a_failure(monkeypatch):
    monkeypatch.delenv("JAX_PLATFORMS")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(machine.shutil, "which", lambda name: name)
    found = checks.examine("devices")
    assert (found.status, "[cuda]" in found.detail) == ("failed", True)
