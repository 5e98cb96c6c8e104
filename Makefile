PYTHON ?= python3
COLAB_PYTHON ?= python3.13
COLAB_TESTS ?= test_notebooks.py test_promises.py decoding inference models training \
	runs/test_train.py runs/test_lanes.py runs/test_edits.py \
	layers/test_standalone.py layers/test_kernels.py \
	data/test_downloads.py::test_archives_unpack_safely
BIN := .venv/bin
SYNC := $(BIN)/uv sync --quiet --locked --inexact --python $(BIN)/python

.PHONY: demo test test-slow test-gpu test-colab test-newest test-oldest lint docs peers

demo: .venv/installed
	$(BIN)/attn sweep demo

test: .venv/installed-dev
	$(BIN)/pytest -q -n 2 --dist worksteal -m "not slow"

test-slow: .venv/installed-reference
	$(BIN)/pytest -q -n 2 --dist worksteal -m slow --durations=15

test-gpu: .venv/installed-dev
	$(SYNC) --extra cuda
	ATTN_TEST_PLATFORM=cuda $(BIN)/pytest -q -n 4 --dist worksteal -m gpu

test-colab: .venv-colab/installed
	.venv-colab/bin/pytest -q -n 2 --dist worksteal -k "not slow or test_notebooks" \
		$(addprefix tests/,$(COLAB_TESTS))

test-newest: | $(BIN)/uv
	bash tests/tools/installed.sh highest $(COLAB_PYTHON)

test-oldest: | $(BIN)/uv
	bash tests/tools/installed.sh lowest-direct $(abspath $(BIN)/python)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

peers: .venv/installed-reference

docs: .venv/installed-dev
	$(SYNC) --group docs
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

.venv/installed: pyproject.toml uv.lock | $(BIN)/uv
	$(SYNC) --no-dev
	touch $@

.venv/installed-dev: .venv/installed
	$(SYNC)
	touch $@

# Through pip, which keeps a CPU build of PyTorch if you have installed or configured one.
.venv/installed-reference: .venv/installed-dev
	$(BIN)/python -m pip install --quiet --disable-pip-version-check torch==2.13.0
	$(SYNC) --group reference
	touch $@

.venv-colab/installed: pyproject.toml notebooks/colab-pins.txt | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(COLAB_PYTHON) .venv-colab
	$(BIN)/uv pip install --quiet --python .venv-colab -c notebooks/colab-pins.txt -e ".[pretrained,studies]" \
		hypothesis ipykernel nbclient pytest pytest-xdist
	touch $@
