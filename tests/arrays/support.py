"""Small arrays whose right answers are known."""

import numpy as np

from attn_research import Classification, array_base, override

TINY = {f"model.{x}": y for x, y in {"layers": 1, "d_model": 16, "d_ff": 16, "heads": 2}.items()}
TINY |= {"model.d_k": 8, "model.d_v": 8, "optimizer.peak_rate": 0.02, "train.log_every": 10}


def blobs(count, seed):
    """The class is the sign of the first feature's mean over an example's real positions."""
    random = np.random.default_rng(seed)
    inputs, lengths = random.normal(size=(count, 5, 3)), random.integers(2, 6, count)
    labels = (inputs[..., 0] * (np.arange(5) < lengths[:, None])).sum(1) > 0
    return {"inputs": 100 + 7 * inputs, "labels": labels.astype(int), "lengths": lengths}


def saved(folder, **splits):
    folder.mkdir(parents=True, exist_ok=True)
    for name, arrays in splits.items():
        np.savez(folder / f"{name}.npz", **arrays)
    return folder


def config_of(source, task=None, **changes):
    base = array_base(task or Classification(), source=str(source), steps=60, batch_tokens=150)
    return override(base, TINY | {x.replace("__", "."): y for x, y in changes.items()})


def prepared(source, task=None, **changes):
    config = config_of(source, task, **changes)
    return config.task.prepare(config)
