import os
import socket

from tests.compiling import QUICK

# Before JAX and SciPy start. The threads of BLAS and OpenMP spin while they wait for a busy core.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ["JAX_PLATFORMS"] = os.environ.get("ATTN_TEST_PLATFORM", "cpu")
os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"  # for layers that are tested alone
os.environ["JAX_TRACEBACK_IN_LOCATIONS_LIMIT"] = "0"  # each op's source lines slow the lowering
if os.environ["JAX_PLATFORMS"] == "cpu":
    os.environ["XLA_FLAGS"] = f"--xla_force_host_platform_device_count=8 {QUICK}"
else:  # several processes share the accelerator, and the CPU gives the reference
    os.environ["JAX_PLATFORMS"] += ",cpu"
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    os.environ["ATTN_REPEATABLE"] = "1"
    os.environ["ATTN_PRECISION"] = "float32"  # which the tolerances are for; the doctor has both

import filelock
import hypothesis
import pytest

from tests import shapes

shapes.enforce()
hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("quick")
pytest.register_assert_rewrite("tests.support")


def pytest_configure():
    from attn_research.training import process  # only once the shapes are enforced

    process.collect_garbage_seldom()
    process.compile_quickly_for_gpus()


@pytest.fixture(scope="session", autouse=True)
def common(tmp_path_factory):
    """A folder that all test processes share; the cache goes here, and not to the user's."""
    folder = tmp_path_factory.getbasetemp()
    folder = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    os.environ["ATTN_CACHE"] = str(folder / "cache")
    os.environ["TFDS_DATA_DIR"] = str(folder / "tfds")
    # So that a program is compiled once, whichever test process or command needs it first.
    import jax

    for name, value in (
        ("compilation_cache_dir", os.environ.get("ATTN_TEST_COMPILED") or str(folder / "compiled")),
        ("persistent_cache_min_compile_time_secs", 0),
    ):
        os.environ[f"JAX_{name.upper()}"] = str(value)
        jax.config.update(f"jax_{name}", value)
    return folder


@pytest.fixture(autouse=True)
def loopback_only(request, monkeypatch):
    """Only the tests of pretrained models may look up another host."""
    resolve = socket.getaddrinfo

    def guarded(host, *arguments, **options):
        if host not in (None, "127.0.0.1", "localhost"):
            pytest.fail(f"a test tried to reach {host}")
        return resolve(host, *arguments, **options)

    if request.path.name != "test_pretrained.py":
        monkeypatch.setattr(socket, "getaddrinfo", guarded)


@pytest.fixture(scope="session")
def corpus(common):
    from tests.support import PAIRS, write_pairs

    with filelock.FileLock(common / "corpus.lock"):
        if not (common / "corpus").exists():
            write_pairs(common / "corpus", train=PAIRS[:60], dev=PAIRS[60:67], test=PAIRS[67:72])
    return common / "corpus"


@pytest.fixture(scope="session")
def config(corpus):
    from attn_research import SCALES, override
    from tests.support import TINY

    return override(SCALES["demo"], TINY | {"data.source": str(corpus)})


@pytest.fixture(scope="session")
def run(common, config):
    """A finished run, never interrupted. Tests that change it work on a copy."""
    from attn_research import train

    with filelock.FileLock(common / "run.lock"):
        train(config, out=common / "run", mesh="data=1")
    return common / "run"
