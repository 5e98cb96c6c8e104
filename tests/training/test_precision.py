from types import SimpleNamespace

import jax.numpy as jnp
import pytest

from attn_research.core.errors import UserError
from attn_research.training.mesh import compute_type

H100 = SimpleNamespace(platform="gpu", compute_capability="9.0")


def test_the_environment_decides_for_auto_only(monkeypatch):
    assert compute_type("auto", H100) == jnp.bfloat16
    monkeypatch.setenv("ATTN_PRECISION", "float32")
    assert compute_type("auto", H100) == jnp.float32
    assert compute_type("bfloat16", H100) == jnp.bfloat16
    monkeypatch.setenv("ATTN_PRECISION", "half")
    with pytest.raises(UserError, match="ATTN_PRECISION.*'half'"):
        compute_type("auto", H100)
