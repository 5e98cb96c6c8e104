"""Makes every call check its jaxtyping shapes, where beartype is installed."""

import importlib.util
import typing

import jaxtyping

PACKAGES = ("layers", "parts", "training", "analysis")
PACKAGES += ("text.decoding.beam", "text.decoding.method", "text.decoding.sampling")
ENFORCED = importlib.util.find_spec("beartype") is not None


def enforce():
    """Before the packages are imported."""
    if ENFORCED:
        names = [f"attn_research.{name}" for name in PACKAGES]
        jaxtyping.install_import_hook(names, "tests.shapes.checked")


def _arrays_in(hint):
    if isinstance(hint, type) and issubclass(hint, jaxtyping.AbstractArray):
        return [hint]
    return [array for part in typing.get_args(hint) for array in _arrays_in(part)]


def checked(function):
    """Arrays only: a wrong setting must meet the package's own error, as it does for a user."""
    import beartype

    hints = {name: hint for name, hint in function.__annotations__.items() if _arrays_in(hint)}
    # JAX rebuilds a pytree around any leaves: shardings, placeholders, arrays with more axes.
    if not hints or function.__name__ == "__init__":
        return lambda *arguments, **options: None
    for hint in hints.values():
        for array in _arrays_in(hint):
            array.array_type = typing.Any  # NumPy's serve wherever JAX's do
    function.__annotations__ = hints
    return beartype.beartype(function)
