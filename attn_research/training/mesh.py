"""Where arrays live. Sharding is a set of rules on parameter paths; the layers know none of it."""

import contextlib
import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from jax.typing import DTypeLike
from jaxtyping import Bool

from attn_research.core.errors import require, unknown
from attn_research.training.process import compiler_options

AXES = ("data", "fsdp", "tensor")
ROWS = ("data", "fsdp")
KEPT_PROGRAMS = 32  # of each kind; every round of a comparison returns to each of its rows
_RULES = (
    (r"(query|key|value|hidden|gate)/kernel$", ("fsdp", "tensor")),
    (r"out/kernel$|(^|/)(embedding|output)$", ("tensor", "fsdp")),
)
# The first leaves out sums by atomic additions; without the second, timings choose the kernels.
_REPEATABLE = {"xla_gpu_exclude_nondeterministic_ops": True, "xla_gpu_autotune_level": 0}


@contextlib.contextmanager
def products_in(dtype: DTypeLike) -> Iterator[None]:
    """Unless told, JAX multiplies float32 in TF32 on a GPU and in bfloat16 on a TPU."""
    exact = jnp.dtype(dtype) == jnp.float32
    with jax.default_matmul_precision("highest") if exact else contextlib.nullcontext():
        yield


def compute_type(precision: str, device: Any) -> DTypeLike:
    if precision == "auto":
        precision = os.environ.get("ATTN_PRECISION") or "auto"
        require(
            precision in ("auto", "float32", "bfloat16"),
            f"ATTN_PRECISION must be auto, float32 or bfloat16, not {precision!r}",
        )
    if precision == "auto":
        capability = getattr(device, "compute_capability", "0") if device.platform == "gpu" else "0"
        fast = device.platform == "tpu" or not capability[0].isdigit() or float(capability) >= 8
        precision = "bfloat16" if fast else "float32"
    return jnp.bfloat16 if precision == "bfloat16" else jnp.float32


def wants_repeatable_bits() -> bool:
    setting = os.environ.get("ATTN_REPEATABLE") or "0"
    require(setting in ("0", "1"), f"ATTN_REPEATABLE must be 0 or 1, not {setting!r}")
    return setting == "1"


def arrange(devices: Sequence[Any], shape: tuple[int, ...]) -> np.ndarray:
    """Near devices share the last axes, which carry the most traffic."""
    slices = [getattr(device, "slice_index", 0) for device in devices]
    if devices[0].platform == "tpu" and len(set(slices)) == 1:
        # It knows the wiring of whole slices, and refuses some parts of one.
        with contextlib.suppress(AssertionError, NotImplementedError, ValueError):
            return mesh_utils.create_device_mesh(shape, devices, allow_split_physical_axes=True)
    order = sorted(range(len(devices)), key=lambda n: (slices[n], devices[n].process_index))
    return np.array(devices, object)[order].reshape(shape)


def parse_mesh(text: str) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for part in text.split(","):
        name, _, size = (word.strip() for word in part.partition("="))
        if name not in AXES:
            raise unknown("mesh axis", name, [*AXES, "pmap"])
        require(
            re.fullmatch(r"[1-9]\d{0,6}", size) is not None and name not in sizes,
            f"--mesh gives each axis once, with its size, as in data=2,fsdp=2; not {text!r}",
        )
        sizes[name] = int(size)
    return sizes


@dataclass(frozen=True)
class Layout:
    mesh: Mesh
    pmap: bool = False
    repeatable: bool = False  # whether a GPU is held to the same bits, as other devices always are

    @classmethod
    def of(cls, text: str | None = None, devices: Sequence[Any] | None = None) -> Self:
        """`text` is "pmap" or like "data=2,fsdp=2". By default every device takes its own rows."""
        devices = jax.devices() if devices is None else devices
        pmap = text == "pmap"
        sizes = {"data": len(devices)} if text is None or pmap else parse_mesh(text)
        count = math.prod(sizes.values())
        one_host = jax.process_count() == 1
        require(one_host or not pmap, "--mesh pmap runs on one host; use data=N on several")
        require(
            count == len(devices) or (one_host and count < len(devices)),
            f"--mesh {text} needs {count} devices, and there are {len(devices)}",
        )
        shape = tuple(sizes.get(axis, 1) for axis in AXES)
        auto = (AxisType.Auto,) * len(AXES)
        repeatable = wants_repeatable_bits() and devices[0].platform == "gpu"
        require(not (pmap and repeatable), "ATTN_REPEATABLE does not reach --mesh pmap; use data=N")
        mesh = Mesh(arrange(list(devices)[:count], shape), AXES, axis_types=auto)
        return cls(mesh, pmap, repeatable)

    def __str__(self) -> str:
        sizes = (f"{axis}={size}" for axis, size in self.mesh.shape.items() if size > 1)
        return "pmap" if self.pmap else ",".join(sizes) or "data=1"

    @property
    def device(self) -> Any:
        return self.mesh.devices.flat[0]

    @property
    def row_shards(self) -> int:
        return math.prod(self.mesh.shape[axis] for axis in ROWS)

    @property
    def replicated(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec())

    def by_rows(self, axis: int = 0) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec(*[None] * axis, ROWS))

    def shardings(self, tree: Any) -> Any:
        """For parameters, or a state that holds them. An axis skips a size it does not divide."""

        def sharding(path: Any, x: Any) -> NamedSharding:
            name = jax.tree_util.keystr(path, simple=True, separator="/")
            axes = next((axes for pattern, axes in _RULES if re.search(pattern, name)), ())
            spec: list[str | None] = [None] * len(x.shape)
            if len(axes) == len(x.shape):
                sizes = zip(axes, x.shape, strict=True)
                spec = [axis if size % self.mesh.shape[axis] == 0 else None for axis, size in sizes]
            elif fits := [size for size in x.shape if size % self.mesh.shape["fsdp"] == 0]:
                spec[x.shape.index(max(fits))] = "fsdp"  # any other array, by its longest side
            return NamedSharding(self.mesh, PartitionSpec(*spec))

        return jax.tree.map_with_path(sharding, tree)

    def jit(self, function: Callable[..., Any], **options: Any) -> Any:
        compiler = compiler_options(self.device.platform) | (_REPEATABLE if self.repeatable else {})
        return jax.jit(function, compiler_options=compiler or None, **options)

    def abstract(self, tree: Any) -> Any:
        """The tree's shapes and types, placed by the rules."""
        return jax.tree.map(
            lambda x, sharding: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding),
            *(tree, self.shardings(tree)),
        )

    def own_rows(self, rows: int) -> Bool[np.ndarray, " rows"]:
        """The rows of a batch that this host's devices hold."""
        own = np.zeros(rows, bool)
        for index in self.by_rows().addressable_devices_indices_map((rows,)).values():
            own[index] = True
        return own

    def put_rows(self, tree: Any, axis: int = 0) -> Any:
        """Host arrays onto the mesh. Only this host's own rows are read."""
        sharding = self.by_rows(axis)
        if sharding.is_fully_addressable:
            return jax.device_put(tree, sharding)
        return jax.tree.map(
            lambda x: jax.make_array_from_callback(x.shape, sharding, x.__getitem__), tree
        )

    @contextlib.contextmanager
    def tracing(self, dtype: DTypeLike = jnp.float32) -> Iterator[None]:
        """Within jit, around a model that computes in `dtype` and around its gradient."""
        with products_in(dtype), self._split_by_rows():
            yield

    @contextlib.contextmanager
    def _split_by_rows(self) -> Iterator[None]:
        """Keeps activations split by rows, so that it is the weights that travel.

        A Flax module names in `split_by_rows` the methods whose results this applies to.
        """
        if self.mesh.size == 1:
            yield
            return

        def constrain(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
            result = call(*args, **kwargs)
            if context.method_name in getattr(context.module, "split_by_rows", ()):
                return jax.lax.with_sharding_constraint(result, self.by_rows())
            return result

        with (
            nn.intercept_methods(constrain),
            jax.sharding.use_abstract_mesh(self.mesh.abstract_mesh),
        ):
            yield
