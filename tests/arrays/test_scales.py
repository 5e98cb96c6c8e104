"""Each scale's data, against what is known of it from elsewhere."""

import gzip
import io
import shutil
import tarfile

import numpy as np
import pytest

from attn_research import SCALES, UserError, fetched, members, override, pinned
from attn_research.core.files import cache_folder
from experiments.scales import beams, policy, probes, sensors
from tests.support import real_data


def test_no_weighting_of_the_sensors_beats_the_optimum():
    found = sensors.draw(20_000, 0)
    readings, noise = found["inputs"][..., 0], np.exp(found["inputs"][..., 1])
    error = np.square(found["baseline_the_optimum"] - found["labels"]).mean()
    assert error == pytest.approx((1 / (1 + (noise**-2).sum(1))).mean(), rel=0.03)
    for power in (1, 3):
        other = (readings / noise**power).sum(1) / (noise**-power).sum(1)
        assert np.square(other - found["labels"]).mean() > error


def test_the_beams_share_out_the_channels_power_as_a_fourier_transform_does():
    found = beams.draw(200, 0)
    np.testing.assert_allclose(found["labels"].sum(1), beams.BEAMS / beams.ANTENNAS, rtol=1e-5)
    pilots = found["inputs"].reshape(200, -1, 2) @ [1, 1j]
    spectrum = np.fft.fftshift(abs(np.fft.fft(pilots, beams.BEAMS) / beams.ANTENNAS) ** 2, axes=1)
    np.testing.assert_allclose(found["baseline_the_matched_filter"], spectrum, atol=1e-5)


def test_an_actions_reward_depends_on_its_rivals_and_not_on_their_order():
    found = policy.draw(50, 0)
    actions = found["inputs"][..., policy.FEATURES :]
    fit = (1 + np.tanh((found["inputs"][..., : policy.FEATURES] * actions).sum(-1))) / 2
    apart = [[np.linalg.norm(a - np.mean(rivals, 0)) for a in rivals] for rivals in actions]
    np.testing.assert_allclose(found["labels"], fit * np.tanh(np.array(apart) / 2), atol=1e-5)


def test_the_probes_answers_are_those_of_a_plain_program():
    def examples(make):
        dev = make()["dev"]
        return zip(dev["inputs"][:50].tolist(), dev["labels"][:50].tolist(), strict=True)

    for inputs, labels in examples(probes.splits):
        stored = dict(zip(inputs[:16:2], inputs[1:16:2], strict=True))
        assert labels == [-1] * 16 + [stored[key] - 16 for key in inputs[16:]]
    for inputs, labels in examples(probes.copying):
        assert labels == [-1] * 20 + [x for x in inputs if x < 16]
    shuffles = ["012", "021", "102", "120", "201", "210"]
    for inputs, labels in examples(probes.tracking):
        assert labels == [
            int(shuffles[x][cup]) for x, cup in zip(inputs, [0, *labels], strict=False)
        ]


def downloaded(name, content):
    (folder := cache_folder() / "downloads").mkdir(parents=True, exist_ok=True)
    with (folder / name).open("wb") as file:
        shutil.copyfileobj(content, file)


def test_a_linear_forecast_of_etth1_has_the_published_error():
    """Zeng et al. 2023 give 0.375 for DLinear and 1.295 for repeating the last value."""
    with gzip.open(real_data("ett") / "ETTh1.csv.gz") as file:
        downloaded("ETTh1.csv", file)
    facts = SCALES["series"].task.prepare(SCALES["series"]).facts
    assert facts["examples"]["test"] == 2785 * 7
    assert facts["baselines"]["a linear model"]["test_mse"] == pytest.approx(0.375, abs=0.01)
    assert facts["baselines"]["the last value"]["test_mse"] == pytest.approx(1.295, abs=0.002)


@pytest.mark.slow
def test_the_official_test_set_of_spoken_digits_has_300_clips():
    with (real_data("spoken-digits") / "recordings.tar.xz").open("rb") as file:
        downloaded("spoken-digits.tar.gz", file)
    store = SCALES["audio"].task.prepare(SCALES["audio"])
    assert store.facts["examples"] == {"train": 2400, "dev": 300, "test": 300}
    assert np.bincount(store.split("test")["labels"]).tolist() == [30] * 10


@pytest.mark.slow
def test_no_protein_family_is_in_two_splits_and_a_residue_is_never_shown_its_own_kind():
    with (real_data("proteins") / "bm5-unbound-ca.tar.xz").open("rb") as file:
        downloaded("bm5-clean.tar.gz", file)
    store = SCALES["proteins"].task.prepare(SCALES["proteins"])
    train, dev, test = map(store.split, ("train", "dev", "test"))
    assert not {*train["groups"]} & {*dev["groups"], *test["groups"]}
    assert (dev["inputs"][:, 0] == 20).all()
    assert (dev["positions"][:, 1:] != dev["positions"][:, :1]).all()
    bonded = abs(dev["positions"] - dev["positions"][:, :1]) == 1
    assert np.median(dev["distances"][:, 0][bonded]) == pytest.approx(3.8, abs=0.02)


def test_a_download_is_read_by_name_and_refused_if_it_is_other_data(tmp_path):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w:gz") as archive:
        for name in ("top/b.wav", "top/a.wav", "top/a.wav.txt"):
            (info := tarfile.TarInfo(name)).size = len(name)
            archive.addfile(info, io.BytesIO(name.encode()))
    content.seek(0)
    downloaded("clips.tar.gz", content)
    found = members(fetched("http://127.0.0.1:9/unused", "clips.tar.gz"), r"\.wav")
    assert list(found.items()) == [("a.wav", b"top/a.wav"), ("b.wav", b"top/b.wav")]
    with pytest.raises(UserError, match="should have 00"):
        pinned(found["a.wav"], "00")
    with pytest.raises(UserError, match="defines no function named sorting"):
        config = override(SCALES["probes"], {"data.source": "scale:probes:sorting"})
        config.task.prepare(config)
