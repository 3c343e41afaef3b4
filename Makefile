# Each target installs what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
OLDEST := .venv/oldest

.PHONY: demo test lint docs test-docs test-package test-oldest

demo: .venv/has-core
	$(BIN)/coverfold demo

test: .venv/has-test
	$(BIN)/pytest -q -n auto

lint: .venv/has-test .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# From scratch, or a page that has not changed would keep its warnings to itself.
docs: .venv/has-docs
	rm -rf docs/api
	$(BIN)/sphinx-build -q -E -W --keep-going docs docs/_build

test-docs: .venv/has-test
	$(BIN)/pytest -q -n auto docs/test_pages.py

test-package: .venv/has-lint
	bash .ci/package

# The oldest NumPy has wheels only up to Python 3.12. Its Numba gets a cache of its own.
test-oldest: | $(BIN)/python
	$(BIN)/python -m pip install -q uv
	$(BIN)/uv venv -q --clear -p $(BIN)/python $(OLDEST)
	$(BIN)/uv pip install -q -p $(OLDEST) --resolution lowest-direct -e ".[test]"
	NUMBA_CACHE_DIR="$(CURDIR)/$(OLDEST)/cache" $(OLDEST)/bin/pytest -q -n auto

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q --disable-pip-version-check -e ".$(if $(filter core,$*),,[$*])"
	touch $@
