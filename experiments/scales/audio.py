"""Spoken digits, from spectrogram frames (Jackson et al.; CC BY-SA 4.0)."""

import io

import numpy as np
from scipy import signal
from scipy.io import wavfile

from attn_research import Classification, array_base, fetched, members, override, pinned

URL = (
    "https://github.com/Jakobovski/free-spoken-digit-dataset/archive/"
    "26eb9aaf76e81b692f806f9140c2d2777410d7a1.tar.gz"
)
SHA256 = "ddb17656a0bca4c5ddace082be188ca630516dc2ef1110afe3c4e9cc71173de4"
FRAMES, BANDS, WINDOW = 24, 32, 256


def frames(clip: bytes) -> np.ndarray:
    """Log energies in bands of equal mel width. The frames span the clip, however long it is."""
    rate, samples = wavfile.read(io.BytesIO(clip))
    starts = np.linspace(0, len(samples) - WINDOW, FRAMES).astype(int)
    windows = samples[starts[:, None] + np.arange(WINDOW)] * signal.windows.hann(WINDOW)
    mel = np.log1p(np.fft.rfftfreq(WINDOW, 1 / rate) / 700)
    bands = (1 - abs((BANDS + 1) * mel[:, None] / mel[-1] - np.arange(1, BANDS + 1))).clip(0)
    energy = np.log1p(abs(np.fft.rfft(windows)) ** 2 @ bands)
    return (energy - energy.max()).astype(np.float32)


def splits() -> dict[str, dict[str, np.ndarray]]:
    """Each speaker's takes 0 to 4 are the official test set. Takes 5 to 9 serve as dev."""
    clips = members(fetched(URL, "spoken-digits.tar.gz"), r"recordings/\w+\.wav")
    pinned(b"".join(clips.values()), SHA256)
    inputs = np.stack([frames(clip) for clip in clips.values()])
    digits, takes = np.array([name[:-4].split("_")[::2] for name in clips], int).T
    parts = {"train": takes >= 10, "dev": takes // 5 == 1, "test": takes < 5}
    return {name: {"inputs": inputs[x], "labels": digits[x]} for name, x in parts.items()}


base = override(
    array_base(Classification(), source=__file__, steps=1000, batch_tokens=32 * FRAMES),
    {"model.dropout": 0.1},
)
