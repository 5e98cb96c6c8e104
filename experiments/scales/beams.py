"""Choosing the best of 32 beams for a line of 16 antennas, from one noisy pilot at each."""

import numpy as np

from attn_research import Choice, array_base

ANTENNAS, BEAMS, NOISE = 16, 32, 0.3
PATHS = np.array([1, 0.4, 0.2])  # their usual amplitudes
PANEL = 4  # antennas that make one position


def steering(sines: np.ndarray) -> np.ndarray:
    """The phases of a wave at antennas that are half a wavelength apart."""
    return np.exp(1j * np.pi * sines[..., None] * np.arange(ANTENNAS))


def draw(count: int, seed: int) -> dict[str, np.ndarray]:
    random = np.random.default_rng(seed)

    def gaussian(width: int) -> np.ndarray:
        return random.normal(size=(count, width, 2)) @ [1, 1j] / np.sqrt(2)

    waves = steering(np.sin(random.uniform(-np.pi / 2, np.pi / 2, (count, len(PATHS)))))
    channel = ((PATHS * gaussian(len(PATHS)))[..., None] * waves).sum(1)
    channel /= np.sqrt((abs(channel) ** 2).mean(1, keepdims=True))
    pilots = channel + NOISE * gaussian(ANTENNAS)
    codebook = steering(np.linspace(-1, 1, BEAMS, endpoint=False)).conj().T / ANTENNAS
    inputs = np.stack([pilots.real, pilots.imag], axis=-1).reshape(count, -1, 2 * PANEL)
    return {
        "inputs": inputs.astype(np.float32),
        "labels": (abs(channel @ codebook) ** 2).astype(np.float32),
        "baseline_the_matched_filter": (abs(pilots @ codebook) ** 2).astype(np.float32),
    }


def splits() -> dict[str, dict[str, np.ndarray]]:
    return {"train": draw(256_000, 0), "dev": draw(5000, 1), "test": draw(5000, 2)}


base = array_base(Choice(), source=__file__, steps=4000, batch_tokens=128 * ANTENNAS // PANEL)
