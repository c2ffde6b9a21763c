PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check
BASE := .venv/.base
INSTALLED := .venv/.installed
# The release that actline is developed against. Where pip has a CPU build of it, it takes that.
TORCH := torch==2.13.0
AV := $(shell grep -o 'av>=[0-9.]*' pyproject.toml)
# Tiny networks gain nothing from threads, so each core runs its own files of tests.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

.PHONY: install demo test quick lint bench

install: $(INSTALLED)

demo: $(BASE)
	$(BIN)/actline demo

test: $(INSTALLED)
	$(PYTEST)

quick: $(INSTALLED)
	$(PYTEST) -m "not slow"

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks $(ARGS)

# What the demo needs. A supported torch that is already in .venv stays.
$(BASE): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("actline needs Python 3.11 or later. Name one: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	@$(PIP) show --quiet torch 2>/dev/null || $(PIP) install '$(TORCH)' \
		|| echo "Could not install $(TORCH). Trying any supported release."
	$(PIP) install --editable .
	@$(PIP) install --only-binary av '$(AV)' \
		|| echo "Could not install PyAV, which reads videos. The demo will start from features."
	@touch $@

$(INSTALLED): $(BASE)
	$(PIP) install --editable '.[dev]'
	@$(PIP) install --only-binary av --editable '.[video]' \
		|| echo "Could not install the extra video. The tests that read videos will fail."
	@touch $@
