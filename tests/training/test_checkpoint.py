import jax
import numpy as np
import pytest

from attn_research import UserError
from attn_research.training import checkpoint
from attn_research.training.mesh import Layout
from tests.support import assert_close

TREE = {"embedding": np.random.default_rng(0).normal(size=(64, 32)).astype(np.float32)}


def saved(parent, *steps):
    for step in steps:
        checkpoint.save(parent / str(step), jax.device_put(TREE), {"step": step})
    return parent


def largest_file(folder):
    return max(
        filter(lambda path: path.is_file(), folder.rglob("*")), key=lambda p: p.stat().st_size
    )


def flip_a_bit(folder):
    content = bytearray(largest_file(folder).read_bytes())
    content[len(content) // 2] ^= 1
    largest_file(folder).write_bytes(content)


@pytest.mark.parametrize(
    "harm",
    [
        lambda folder: (folder / "manifest.json").unlink(),
        lambda folder: (folder / "manifest.json").write_text('{"form'),
        lambda folder: largest_file(folder).write_bytes(largest_file(folder).read_bytes()[:100]),
        lambda folder: largest_file(folder).unlink(),
        flip_a_bit,
    ],
)
def test_a_damaged_or_empty_newest_step_is_passed_over_with_a_notice(tmp_path, harm, caplog):
    harm(saved(tmp_path, 1, 2) / "2")
    (tmp_path / "9").mkdir()
    assert checkpoint.newest_whole(tmp_path) == 1
    assert caplog.text.count("passing over checkpoint") == 2
    assert checkpoint.newest_whole(saved(tmp_path, 2)) == 2


def test_pruning_keeps_two_whole_checkpoints(tmp_path):
    (saved(tmp_path, 1, 2, 4) / "3").mkdir()
    checkpoint.prune(tmp_path, 4)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["2", "4"]


def test_arrays_return_on_any_mesh_and_are_never_cast(tmp_path):
    like = Layout.of("fsdp=2,tensor=2").abstract(TREE)
    tree, notes = checkpoint.restore(saved(tmp_path, 1) / "1", like)
    assert_close(tree, TREE, 0)
    assert (tree["embedding"].sharding, notes) == (like["embedding"].sharding, {"step": 1})
    half = Layout.of("data=1").abstract({"embedding": np.float16(TREE["embedding"])})
    with pytest.raises(UserError, match="float32"):
        checkpoint.restore(tmp_path / "1", half)


def test_a_newer_format_is_not_taken_for_damage(tmp_path):
    (saved(tmp_path, 1) / "1/manifest.json").write_text('{"format": 99}')
    with pytest.raises(UserError, match="upgrade"):
        checkpoint.newest_whole(tmp_path)
