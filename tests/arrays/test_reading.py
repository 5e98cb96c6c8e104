"""Arrays and series as users save them: the same result, or a refusal that names the cause."""

import datetime
import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from attn_research import Choice, Classification, Forecasting, Regression, UserError
from attn_research.arrays.encoding import in_patches, moments
from attn_research.arrays.table import read_series
from attn_research.cli.main import main
from tests.arrays.support import blobs, config_of, prepared, saved

TRAIN, DEV = blobs(40, 0), blobs(12, 1)
SHORT = Forecasting(context=8, horizon=4, patches=2)


def with_value(array, index, value):
    (changed := array.copy())[index] = value
    return changed


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"inputs": with_value(DEV["inputs"], (3, 1, 2), np.nan)}, r"inputs\[3, 1, 2\] is nan"),
        ({"inputs": with_value(DEV["inputs"], (0, 0, 0), 1e300)}, "finite in float32"),
        ({"labels": DEV["labels"][:-1]}, "labels has 11 examples, and inputs has 12"),
        ({"labels": DEV["labels"] + 0.5}, "whole numbers.*task=Regression"),
        (
            {"labels": DEV["labels"] + 1},
            "dev set has the class 2, and the training set none",
        ),
        ({"labels": DEV["labels"] - 1}, "classes must be from 0"),
        ({"labels": np.zeros((12, 5), int)}, 'set task.readout="each"'),
        ({"labels": np.array(["a"] * 12)}, "labels must be an array of real numbers"),
        ({"labels": None}, "needs an array named labels; it has inputs, lengths"),
        ({"inputs": DEV["inputs"][..., :2]}, r"inputs is \(5, 2\) in .*dev.npz, and \(5, 3\)"),
        ({"inputs": DEV["inputs"][..., None]}, "For images, set task.patches"),
        ({"inputs": DEV["inputs"][:, 0, 0]}, r"must be \[examples, length"),
        ({"inputs": DEV["inputs"] * 1j}, "real numbers"),
        ({"inputs": np.array([[1], [1, 2]] * 6, object)}, "pickled objects, which are never"),
        ({"lengths": DEV["lengths"] + 9}, "lengths must be from 1 to 5"),
        ({"lengths": None}, "lengths is missing in .*dev.npz"),
        ({"label": DEV["labels"]}, "label has the shape"),
        ({"mask": np.ones((12, 5, 5))}, "mask must be of booleans"),
        ({name: x[:12] for name, x in TRAIN.items()}, "fewer than two examples that are not also"),
    ],
)
def test_bad_arrays_are_refused_by_name(tmp_path, changes, message):
    dev = {name: x for name, x in (DEV | changes).items() if x is not None}
    with pytest.raises(UserError, match=message):
        prepared(saved(tmp_path, train=TRAIN, dev=dev))


def test_a_pickle_under_an_arrays_name_is_not_loaded(tmp_path, capsys):
    (saved(tmp_path, train=TRAIN) / "dev.npz").write_bytes(pickle.dumps(DEV))
    assert main(["prepare", "--scale", "audio", "--data", str(tmp_path)]) == 2
    assert "dev.npz is not an .npz file" in capsys.readouterr().err


def test_other_spellings_and_compression_give_the_same_data(tmp_path):
    clean = prepared(saved(tmp_path / "clean", train=TRAIN, dev=DEV)).facts
    other = saved(tmp_path / "other", Train={name.title(): x for name, x in TRAIN.items()})
    np.savez_compressed(other / "val.npz", **DEV | {"labels": DEV["labels"][:, None]})
    assert prepared(other).facts == clean


def test_a_dev_example_that_is_also_trained_on_is_left_out_whatever_its_padding(tmp_path):
    copies = {name: x[TRAIN["lengths"] < 5][:3].copy() for name, x in TRAIN.items()}
    copies["inputs"][:, -1] = 0
    dev = {name: np.concatenate([x, copies[name]]) for name, x in DEV.items()}
    store = prepared(saved(tmp_path, train=TRAIN, dev=dev))
    assert store.facts["notices"] == ["3 dev examples are also in the training set, and left out"]
    np.testing.assert_array_equal(store.split("dev")["inputs"], DEV["inputs"])


def test_features_are_scaled_by_the_real_positions_of_the_training_set_alone(tmp_path):
    data = prepared(
        saved(tmp_path, train=TRAIN, dev=DEV | {"inputs": 9 * DEV["inputs"]})
    ).description
    real = TRAIN["inputs"][np.arange(5) < TRAIN["lengths"][:, None]]
    np.testing.assert_allclose([data.mean, data.deviation], [real.mean(0), real.std(0)])


def test_a_users_function_is_run_again_so_that_a_file_it_reads_cannot_go_stale(tmp_path):
    (script := tmp_path / "mine.py").write_text(
        "import numpy as np, pathlib\n"
        "def splits():\n"
        "    here = pathlib.Path(__file__).parent\n"
        "    return {x: dict(np.load(here / f'{x}.npz')) for x in ('train', 'dev')}\n"
    )
    hashes = set()
    for seed in (1, 2):
        saved(tmp_path, train=TRAIN, dev=blobs(12, seed))
        hashes.add(prepared(script).facts["dev_hash"])
    assert len(hashes) == 2


@given(st.lists(st.integers(0, 9), min_size=1, max_size=5).filter(lambda x: sum(x) > 1))
@settings(max_examples=20)
def test_moments_in_pieces_are_numpys(sizes):
    x = 1e6 + np.random.default_rng(0).normal(size=(sum(sizes), 2))
    found = moments(np.split(x, np.cumsum(sizes)[:-1]))
    np.testing.assert_allclose(found, [x.mean(0), x.std(0)], rtol=1e-8)


@given(st.integers(3, 9), st.integers(3, 9), st.integers(1, 3))
@settings(max_examples=20)
def test_patches_hold_every_pixel_once_and_in_its_place(height, width, across):
    image = 1.0 + np.arange(height * width).reshape(1, height, width, 1)
    tall, wide, patches = -(-height // across), -(-width // across), in_patches(image, across)[0]
    for row, column in np.ndindex(height, width):
        assert image[0, row, column, 0] in patches[row // tall * across + column // wide]
    assert np.count_nonzero(patches) == height * width


@pytest.mark.parametrize("task", [Regression(), SHORT])
def test_ten_times_the_data_takes_at_most_ten_times_the_memory(tmp_path, task):
    def peak(count):
        def draw(count):
            if task is SHORT:
                return {"series": np.random.default_rng(count).normal(size=(count, 3))}
            return blobs(count, count)

        folder = saved(tmp_path / str(count), train=draw(count), dev=draw(count // 5))
        tracemalloc.start()
        prepared(folder, task)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    peak(100)  # which imports what the others use
    assert peak(10_000) <= 10.1 * peak(1000)


def test_the_baselines_are_those_of_numpy(tmp_path):
    def draw(count):
        x = np.random.default_rng(count).normal(size=(count, 4))
        return {
            "inputs": x,
            "labels": np.abs(x[:, :3] + 3 * x[:, 3:] + 9),
            "baseline_ones": 0 * x[:, :3] + 1,
        }

    train, dev = draw(500), draw(50)
    found = prepared(folder := saved(tmp_path, train=train, dev=dev), Regression()).facts[
        "baselines"
    ]
    mean_error = np.square(dev["labels"] - train["labels"].mean(0)).mean()
    assert found["the mean"]["dev_mse"] == pytest.approx(mean_error)
    assert found["ones"]["dev_mse"] == pytest.approx(np.square(dev["labels"] - 1).mean())
    assert found["a linear model"]["dev_mse"] < 0.01 * mean_error
    by_chance = 100 * dev["labels"].mean(1).sum() / dev["labels"].max(1).sum()
    found = prepared(folder, Choice()).facts["baselines"]
    assert found["a random choice"]["dev_reward"] == pytest.approx(by_chance)


@pytest.mark.parametrize(
    ("task", "changes", "message"),
    [
        (None, {"model__tie_output": True}, "model.tie_output has no meaning"),
        (None, {"data__vocab_size": 500}, "data.vocab_size has no meaning"),
        (None, {"train__scheduled_sampling": 0.1}, "train.scheduled_sampling has no meaning"),
        (Regression(), {"train__label_smoothing": 0.1}, "train.label_smoothing has no meaning"),
        (Classification(readout="first"), {"model__decoder_only": True}, "would see nothing"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(task, changes, message):
    with pytest.raises(UserError, match=message):
        config_of("anywhere", task, **changes)


VALUES = np.random.default_rng(0).normal(20, 900, (120, 2)).round(2)
TIMES = [datetime.datetime(2020, 1, 30) + datetime.timedelta(hours=6 * n) for n in range(120)]


def lines(number=str, time=str, separator=","):
    rows = [["date", "load", "heat"]]
    rows += [[time(t), *map(number, x.tolist())] for t, x in zip(TIMES, VALUES, strict=True)]
    return [separator.join(row) for row in rows]


def written(tmp_path, text, encoding="utf-8"):
    (path := tmp_path / "series.csv").write_bytes("\r\n".join(text).encode(encoding))
    return path


@pytest.mark.parametrize(
    "text",
    [
        lines(),
        lines()[1:],
        ["Readings, 2020", "", *lines()[:9], ",,", *lines()[9:], "", ""],
        lines(lambda x: f"{x:,.2f}".translate(str.maketrans(",.-", ".,−")), separator=";"),
        lines(lambda x: f'"{x:,.2f}"'),
        lines(time=lambda t: t.strftime("%d/%m/%Y %H:%M"), separator="\t"),
        lines(time=lambda t: t.strftime("%m/%d/%Y %I:%M %p")),
        lines(time=lambda t: str(int(t.timestamp()))),
        [f"{n - 1 if n else ''},{x}," for n, x in enumerate(lines())],
    ],
)
def test_a_series_reads_the_same_however_it_was_saved(tmp_path, text):
    found, notices = read_series(written(tmp_path, text, "utf-16"), None, None)
    np.testing.assert_array_equal(found, VALUES)
    assert not notices


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ([lines()[0], *lines()[:0:-1]], "line 3: .* is not a time later than the line before"),
        ([*lines()[:5], "2020-01-31 00:00:00,,1", *lines()[6:]], "line 6: '' in column load"),
        ([*lines()[:5], "2020-01-31 00:00:00,1,NaN", *lines()[6:]], "line 6: 'NaN' in column heat"),
        ([lines()[0], "2020-01-30 00:00:00,,", *lines()[2:]], "line 2: '' in column load"),
        (["a,b", "n/a,1", *["2.5,3"] * 9], "line 2: 'n/a' in column a"),
        (["a", "NaN", "1", "2"], "line 2: 'NaN' in column a"),
        ([*lines(), "Total,5,6"], "line 122: 'Total' is not a time"),
        (lines(lambda x: "1,234", separator=";"), "could mark decimals or thousands"),
        (["load", "1", "2", "", "3"], "line 4 is blank"),
        (lines()[:40], "the dev part of the series has 8 steps, and needs 20"),
    ],
)
def test_a_series_that_cannot_be_trusted_is_refused(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        prepared(written(tmp_path, text), SHORT)


def test_a_series_is_split_by_time_and_scaled_on_its_training_part(tmp_path):
    store = prepared(written(tmp_path, lines()), SHORT)
    scaled = (VALUES - VALUES[:72].mean(0)) / VALUES[:72].std(0)
    for split, first, last in (("train", 8, 72), ("dev", 72, 96), ("test", 96, 120)):
        found = SHORT.examples(store.split(split))
        wanted = np.array(
            [scaled[t - 8 : t + 4, c] for t in range(first, last - 3) for c in (0, 1)]
        )
        np.testing.assert_allclose(np.hstack([found["inputs"], found["labels"]]), wanted, atol=1e-6)
    one = prepared(tmp_path / "series.csv", SHORT, data__columns="HEAT")
    np.testing.assert_allclose(one.split("train")["series"][:, 0], scaled[:72, 1], atol=1e-6)
