"""A residue's kind, from its neighbours in space (Docking Benchmark 5, Vreven et al. 2015)."""

import numpy as np
from scipy import sparse, spatial

from attn_research import Classification, array_base, fetched, members, override, pinned
from attn_research.layers import MinDistance, RelativeBuckets
from attn_research.parts import DistanceBias, Sinks

URL = "https://github.com/haddocking/BM5-clean/archive/ff8ee220587a84fc70732f8cb2e2bbc5929199c2.tar.gz"
SHA256 = "2f0a11b1fd2f246af25ad66c0033797a1a909e2895b5cc627ebcfdc016120c81"
KINDS = "ALA ARG ASN ASP CYS GLN GLU GLY HIS ILE LEU LYS MET PHE PRO SER THR TRP TYR VAL".split()  # noqa: SIM905
HIDDEN, NEAREST, WORD, SHARED_WORDS = len(KINDS), 16, 5, 0.04


def neighbourhoods(lines: list[str], family: int) -> dict[str, np.ndarray]:
    """An example for each residue: itself with its kind hidden, and then those nearest to it."""
    kinds = np.array([KINDS.index(x[17:20]) for x in lines], np.int8)
    points = np.array([[float(x[n : n + 8]) for n in (30, 38, 46)] for x in lines])
    near = spatial.KDTree(points).query(points, NEAREST)[1]
    gaps = np.linalg.norm(points[near][:, None] - points[near][:, :, None], axis=-1)
    return {
        "inputs": np.where(np.arange(NEAREST) == 0, HIDDEN, kinds[near]).astype(np.int8),
        "labels": kinds[near[:, 0]],
        "positions": near.astype(np.int16),
        "distances": gaps.astype(np.float16),
        "groups": np.full(len(near), family),
    }


def families(proteins: list[list[str]]) -> np.ndarray:
    """Two proteins are joined if they share 4% of the shorter one's runs of five residues."""
    runs = [
        {"".join(x[17:20] for x in p[n - WORD : n]) for n in range(WORD, len(p))} for p in proteins
    ]
    alike = [[len(a & b) >= SHARED_WORDS * min(len(a), len(b)) for b in runs] for a in runs]
    return sparse.csgraph.connected_components(np.array(alike))[1]


def splits() -> dict[str, dict[str, np.ndarray]]:
    files = members(fetched(URL, "bm5-clean.tar.gz"), r"(^|structures-matched/)\w+_u\.pdb")
    atoms = ([x for x in text.decode().splitlines() if x[:4] == "ATOM"] for text in files.values())
    proteins = [[x[:54] for x in lines if x[12:16] == " CA "] for lines in atoms]
    pinned("".join(map("".join, proteins)).encode(), SHA256)
    proteins = [[x for x in lines if x[17:20] in KINDS] for lines in proteins]
    parts: dict[str, list[dict[str, np.ndarray]]] = {"train": [], "dev": [], "test": []}
    for lines, family in zip(proteins, families(proteins), strict=True):
        # Three of each family are kept, so that the antibodies do not swamp the rest.
        split = parts[{0: "dev", 1: "test"}.get(family % 7, "train")]
        if len(lines) >= NEAREST and sum(x["groups"][0] == family for x in split) < 3:
            split.append(neighbourhoods(lines, family))
    return {s: {k: np.concatenate([x[k] for x in p]) for k in p[0]} for s, p in parts.items()}


base = override(
    array_base(
        Classification(readout="first"), source=__file__, steps=2000, batch_tokens=64 * NEAREST
    ),
    {
        "model.d_model": 32,
        "model.d_ff": 64,
        "model.d_k": 8,
        "model.d_v": 8,
        "model.scale_embeddings": True,
        "model.positions": RelativeBuckets(),
        "model.encoder_mask": MinDistance(2),  # bonded neighbours are always 3.8 Å apart
        "model.attention": (DistanceBias(), Sinks()),
    },
)
