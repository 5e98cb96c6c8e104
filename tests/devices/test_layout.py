import dataclasses
import itertools
import math
import os
import re
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from attn_research import UserError, load_run, override, train
from attn_research.analysis import inspect
from attn_research.training import process
from attn_research.training.mesh import Layout, arrange
from attn_research.training.peaks import peak_flops
from tests.support import assert_close, weights_of


def shapes(count):
    sizes = [n for n in range(1, count + 1) if count % n == 0]
    return [shape for shape in itertools.product(sizes, repeat=3) if math.prod(shape) == count]


def tpus(kind, *sides):
    places = enumerate(itertools.product(*map(range, sides)))
    common = {"platform": "tpu", "device_kind": kind, "core_on_chip": 0, "slice_index": 0}
    return [SimpleNamespace(id=n, coords=x, process_index=n // 4, **common) for n, x in places]


@pytest.mark.parametrize(
    "devices",
    [
        tpus("TPU v5 lite", 2, 4, 1),
        tpus("TPU v5 lite", 2, 4, 1)[:3],
        tpus("TPU v5 lite", 2, 4, 1)[:6],
        tpus("TPU v6 lite", 4, 4, 1),
        tpus("TPU v4", 2, 2, 4),
        tpus("TPU v5p", 4, 4, 4),
    ],
    ids=len,
)
def test_every_shape_of_mesh_fits_a_tpu_slice(devices):
    for shape in shapes(len(devices)):
        mesh = arrange(devices, shape)
        assert mesh.shape == shape
        assert sorted(device.id for device in mesh.flat) == list(range(len(devices)))


def test_gpus_on_several_nodes_form_a_mesh_whose_last_axes_stay_within_a_node():
    gpus = [
        SimpleNamespace(id=n, platform="gpu", slice_index=n % 2, process_index=n % 2)
        for n in range(8)
    ]
    nodes = np.vectorize(lambda gpu: gpu.slice_index)(arrange(gpus, (2, 2, 2)))
    assert nodes.reshape(2, 4).tolist() == [[0] * 4, [1] * 4]


@pytest.mark.parametrize(
    ("kind", "teraflops"),
    [
        ("TPU v5e", 197),
        ("TPU v5 lite", 197),
        ("TPU v5", 459),
        ("TPU7x", 1153.5),
        ("TPU v4 lite", None),
        ("NVIDIA L4", 121),
        ("NVIDIA L40", None),
        ("NVIDIA A100-SXM4-80GB", 312),
        ("NVIDIA A100-SXM4-80GB MIG 1g.10gb", None),
        ("NVIDIA H200 NVL", 835),
        ("NVIDIA GH200 480GB", 989),
    ],
)
def test_a_device_never_takes_the_peak_of_one_with_a_like_name(kind, teraflops):
    assert peak_flops(kind) == (teraflops and teraflops * 1e12)


def test_a_gpus_kernels_are_not_timed_unless_xla_flags_asks(monkeypatch):
    jax.devices()  # which reads XLA_FLAGS, once
    monkeypatch.setenv("XLA_FLAGS", "")
    monkeypatch.setattr(process, "_has_cuda_plugin", lambda: False)
    options = process.compiler_options("gpu")
    assert jax.jit(lambda x: x + 1, compiler_options=options)(1) == 2  # XLA knows them
    process.compile_quickly_for_gpus()
    assert os.environ["XLA_FLAGS"] == ""
    monkeypatch.setattr(process, "_has_cuda_plugin", lambda: True)
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_autotune_level=4")
    process.compile_quickly_for_gpus()
    wanted = "--xla_gpu_autotune_level=4 --xla_gpu_enable_triton_gemm=false"
    assert os.environ["XLA_FLAGS"] == wanted
    assert process.compiler_options("gpu") == {}


def test_repeatable_bits_reach_the_compiler_of_a_gpu_alone(monkeypatch):
    monkeypatch.setenv("ATTN_REPEATABLE", "1")
    assert not Layout.of().repeatable
    layout = dataclasses.replace(Layout.of(), repeatable=True)
    assert layout.jit(lambda x: x + 1)(1) == 2  # XLA refuses an option that it does not know
    monkeypatch.setattr(jax, "jit", lambda _, compiler_options: compiler_options)
    assert layout.jit(abs)["xla_gpu_exclude_nondeterministic_ops"]
    monkeypatch.setenv("ATTN_REPEATABLE", "yes")
    with pytest.raises(UserError, match="ATTN_REPEATABLE must be 0 or 1"):
        Layout.of()


def test_a_level_in_xla_flags_is_not_overruled(monkeypatch):
    layout = Layout.of("data=1", jax.devices("cpu")[:1])
    monkeypatch.setattr(jax, "jit", lambda _, compiler_options: compiler_options)
    monkeypatch.setenv("XLA_FLAGS", "--xla_backend_optimization_level=3")
    assert layout.jit(abs) is None
    monkeypatch.delenv("XLA_FLAGS")
    assert layout.jit(abs) == {"xla_backend_optimization_level": 1}


@pytest.mark.slow
@pytest.mark.parametrize("mesh", ["data=1", "pmap"])
def test_every_product_of_a_float32_run_asks_for_float32(mesh, config, tmp_path):
    """In training, evaluation, search and inspection, as XLA is handed them."""
    config = override(config, {"train.precision": "float32", "model.d_ff": 24, "train.steps": 2})
    before = jax.config.read("jax_dump_ir_to")
    jax.config.update("jax_dump_ir_to", str(tmp_path / "programs"))
    try:
        with jax.default_matmul_precision("default"):
            train(config, out=tmp_path / "run", mesh=mesh)
            if mesh != "pmap":
                inspect(load_run(tmp_path / "run", mesh=mesh), "A dog.", output="Ein Hund.")
    finally:
        jax.config.update("jax_dump_ir_to", before)
    programs = {path.name: path.read_text() for path in (tmp_path / "programs").glob("*.mlir")}
    products = {name: re.findall(r"stablehlo.dot_general .*", x) for name, x in programs.items()}
    assert sum(map(bool, products.values())) >= 3
    for name, lines in products.items():
        assert all("[HIGHEST, HIGHEST]" in line for line in lines), name


def test_bfloat16_keeps_the_devices_fastest_products():
    def product(x):
        with Layout.of("data=1").tracing(x.dtype):
            return x @ x

    with jax.default_matmul_precision("default"):
        for dtype, exact in (("float32", True), ("bfloat16", False)):
            text = jax.jit(product).lower(jax.ShapeDtypeStruct((2, 2), dtype)).as_text()
            assert ("HIGHEST" in text) == exact


@pytest.mark.gpu
@pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU")
def test_with_attn_repeatable_a_run_compiled_anew_has_the_same_bits(config, run, tmp_path):
    jax.clear_caches()
    train(config, out=tmp_path, mesh="data=1")
    assert_close(weights_of(tmp_path), weights_of(run), 0)
