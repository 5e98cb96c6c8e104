"""Where arrays live. Sharding is a set of rules on parameter paths; the layers know none of it."""

import contextlib
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import flax.linen as nn
import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from jaxtyping import Bool

from attn_research.errors import require, unknown
from attn_research.layers import Block
from attn_research.models.transformer import Transformer

AXES = ("data", "fsdp", "tensor")
ROWS = ("data", "fsdp")
KEPT_PROGRAMS = 32  # of each kind; every round of a comparison returns to each of its rows
_RULES = (
    (r"(query|key|value|hidden|gate)/kernel$", ("fsdp", "tensor")),
    (r"out/kernel$|(^|/)(embedding|output)$", ("tensor", "fsdp")),
    (r"", ("fsdp",)),
)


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
        return cls(jax.make_mesh(shape, AXES, auto, devices=list(devices)[:count]), pmap)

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
            axes = next(axes for pattern, axes in _RULES if re.search(pattern, name))
            sizes = zip(axes, x.shape, strict=False)
            spec = (axis if size % self.mesh.shape[axis] == 0 else None for axis, size in sizes)
            return NamedSharding(self.mesh, PartitionSpec(*spec))

        return jax.tree.map_with_path(sharding, tree)

    def jit(self, function: Callable[..., Any], **options: Any) -> Any:
        # On a CPU, LLVM's first level compiles a third sooner, and the program runs as fast.
        on_cpu = self.device.platform == "cpu"
        compiler = {"xla_backend_optimization_level": 1} if on_cpu else None
        return jax.jit(function, compiler_options=compiler, **options)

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
    def tracing(self) -> Iterator[None]:
        """Within jit: keeps activations split by rows, so that it is the weights that travel."""
        if self.mesh.size == 1:
            yield
            return

        def constrain(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
            result, method = call(*args, **kwargs), (type(context.module), context.method_name)
            if method in ((Block, "__call__"), (Transformer, "_embed")):
                return jax.lax.with_sharding_constraint(result, self.by_rows())
            return result

        with (
            nn.intercept_methods(constrain),
            jax.sharding.use_abstract_mesh(self.mesh.abstract_mesh),
        ):
            yield
