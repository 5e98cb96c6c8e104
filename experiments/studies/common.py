"""What the studies share: a small model on arrays, its training, and the command."""

import argparse
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, PRNGKeyArray
from matplotlib.figure import Figure

from attn_research import SCALES, ArrayModel, load_run, override, train
from attn_research.analysis import capture_attention
from attn_research.layers import Learned
from attn_research.parts import PostNorm

SEEDS, LOG_EVERY = 3, 5
SMALL = {
    **{"model.d_model": 32, "model.d_ff": 64, "model.d_k": 8, "model.d_v": 8},
    **{"model.wiring": PostNorm(), "model.positions": Learned(24)},
    **{"optimizer.peak_rate": 5e-3, "optimizer.weight_decay": 0.0, "train.log_every": LOG_EVERY},
}
Findings = dict[str, Any]
Examples = dict[str, Any]


def fit(
    training: Examples, dev: Examples, steps: int, changes: dict[str, Any]
) -> tuple[list[ArrayModel], Float[np.ndarray, "seeds logged"]]:
    """Each seed's model and training losses, from the scale `images` with these changes."""
    models, losses = [], []
    with tempfile.TemporaryDirectory() as folder:
        for name, examples in {"train": training, "dev": dev}.items():
            np.savez(Path(folder, f"{name}.npz"), **examples)
        own = {"data.source": folder, "train.steps": steps, "optimizer.warmup_steps": steps // 10}
        for seed in range(SEEDS):
            out = Path(folder, str(seed))
            train(override(SCALES["images"], SMALL | own | changes | {"seed": seed}), out=out)
            models.append(load_run(out))
            lines = (out / "metrics.jsonl").read_text().splitlines()
            losses.append([x["loss"] for x in map(json.loads, lines) if "loss" in x])
    return models, np.array(losses)


def outputs_of(model: ArrayModel, inputs: Array, places: Any) -> Array:
    """From inputs as `model.batch` scales them, so that they can be differentiated."""
    return model.network.apply({"params": model.params}, inputs, places)[0]


def attention_of(
    model: ArrayModel, inputs: Any, **others: Any
) -> Float[Array, "layers batch heads q k"]:
    @jax.jit
    def weights(batch: Any) -> Array:
        with capture_attention() as found:
            outputs_of(model, batch.inputs, batch.places)
        return jnp.stack(list(found.values()))

    return weights(model.batch(inputs, **others))


def held_out() -> PRNGKeyArray:
    return jax.random.key(1000)


def panels(count: int) -> tuple[Figure, Any]:
    figure = Figure(figsize=(3.6 * count, 3.1), layout="constrained")
    return figure, figure.subplots(1, count)


def command(study: Callable[[], tuple[Findings, Figure]]) -> None:
    parser = argparse.ArgumentParser(description="Draws the study, and prints what it measured.")
    parser.add_argument("figure", type=Path, help="a .png, .svg or .pdf file to write")
    path = parser.parse_args().figure
    if path.suffix not in (".png", ".svg", ".pdf") or not path.parent.is_dir():
        parser.error(f"{path} must end in .png, .svg or .pdf, and its folder must exist")
    findings, figure = study()
    figure.savefig(path, dpi=100)
    for name, values in findings.items():
        print(f"{name}: {json.dumps(np.round(np.asarray(values, float), 6).tolist())}")
