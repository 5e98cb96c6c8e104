"""The makers' published bfloat16 peaks, for model FLOP utilisation and time estimates."""

import re

# By JAX's `device_kind`: dense TFLOP/s for one JAX device. NVIDIA's sheets give twice these, "with
# sparsity". A kind that is not listed, such as a part of a GPU, has no peak rather than a guess.
_PEAKS = {
    "TPU v4": 275,
    "TPU v5e|TPU v5 lite": 197,
    "TPU v5p|TPU v5": 459,
    "TPU v6e|TPU v6 lite": 918,
    "TPU7x": 2307 / 2,  # a chip is two devices
    r"NVIDIA A100[- ](SXM4-\d+GB|PCIE-\d+GB|\d+GB PCIe)": 312,
    "NVIDIA L4": 121,
    "NVIDIA L40S": 362,
    "NVIDIA H100 PCIe": 756,
    "NVIDIA H[12]00 NVL": 835,
    r"NVIDIA H100 80GB HBM3|NVIDIA H200|(NVIDIA )?GH200 \d+G(B| HBM3e)": 989,
    "NVIDIA B200": 2250,
    "NVIDIA GB200": 2500,
}


def peak_flops(device_kind: str) -> float | None:
    found = (peak for kind, peak in _PEAKS.items() if re.fullmatch(kind, device_kind))
    return next((peak * 1e12 for peak in found), None)
