PYTHON ?= python3
BIN := .venv/bin
# One thread for each worker. A file stays on one worker, which then builds its fixtures once.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

.PHONY: demo check lint test peers kenlm

demo: .venv/.installed
	$(BIN)/everlearn demo

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Every test that needs no PyTorch and no download.
check: lint
	$(PYTEST) -p without_torch

test: lint
	$(PYTEST)
	NUMBA_BOUNDSCHECK=1 $(PYTEST) tests/stream tests/fuzz

peers: .venv/.installed-dev
	$(BIN)/pip install --quiet "pip>=25.1"
	$(BIN)/pip install --quiet --group peers

# The peer for `python -m benchmarks speed`. It needs CMake, a C++ compiler and Boost.
kenlm: .venv/.installed-dev
	mkdir -p build/kenlm
	$(BIN)/pip download --quiet --no-deps --no-binary kenlm --dest build kenlm==0.3.0
	tar -xf build/kenlm-0.3.0.tar.gz -C build
	cmake -S build/kenlm-0.3.0 -B build/kenlm -DCMAKE_BUILD_TYPE=Release -DKENLM_MAX_ORDER=10
	cmake --build build/kenlm --parallel 2 --target lmplz build_binary kenlm_benchmark query

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
