"""The makers' published bfloat16 peaks, for model FLOP utilisation and time estimates."""

# By the start of JAX's `device_kind`, the longer names first: dense FLOP/s for one JAX device.
_PEAK_FLOPS = {
    "TPU v6": 918e12,
    "TPU v5 lite": 197e12,
    "TPU v5": 459e12,
    "TPU v4": 275e12,
    "NVIDIA H200": 989e12,
    "NVIDIA H100 PCIe": 756e12,
    "NVIDIA H100 80GB HBM3": 989e12,
    "NVIDIA A100": 312e12,
}


def peak_flops(device_kind: str) -> float | None:
    return next((peak for kind, peak in _PEAK_FLOPS.items() if device_kind.startswith(kind)), None)
