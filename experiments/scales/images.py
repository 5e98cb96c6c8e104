"""A vision Transformer on Fashion-MNIST (Xiao, Rasul and Vollgraf 2017; MIT licence)."""

import gzip

import numpy as np

from attn_research import Classification, array_base, fetched, pinned

SHA256 = "71f30403b19a558acc1ed561522a427eb8214d5f61bb11f897a94b04de4da7a3"
DEV = 5000  # the last of the training images


def splits() -> dict[str, dict[str, np.ndarray]]:
    import tensorflow_datasets as tfds  # slow to import; its own reader would need TensorFlow

    urls = {x.filename: url for url, x in tfds.builder("fashion_mnist").url_infos.items()}
    files = [gzip.decompress(fetched(urls[x], x).read_bytes()) for x in sorted(urls)]
    pinned(b"".join(files), SHA256)
    test, images = (np.frombuffer(x, np.uint8, offset=16).reshape(-1, 28, 28) for x in files[::2])
    answers, labels = (np.frombuffer(x, np.uint8, offset=8) for x in files[1::2])
    return {
        "train": {"inputs": images[:-DEV], "labels": labels[:-DEV]},
        "dev": {"inputs": images[-DEV:], "labels": labels[-DEV:]},
        "test": {"inputs": test, "labels": answers},
    }


task = Classification(readout="class_token", patches=4)
base = array_base(task, source=__file__, steps=3000, batch_tokens=64 * 16)
