PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs

demo: .venv/has-core
	$(BIN)/coverfold demo

test: .venv/has-test
	$(BIN)/pytest -q -n auto

lint: .venv/has-test .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/has-docs
	$(BIN)/sphinx-build -q -W --keep-going docs docs/_build

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".$(if $(filter core,$*),,[$*])"
	touch $@
