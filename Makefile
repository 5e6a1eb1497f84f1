PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo docs test

demo: .venv/.installed
	$(BIN)/rate-torch demo

docs: .venv/.installed-dev
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning docs docs/_build

test: docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
	$(BIN)/pytest

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: setup.cfg | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.installed-dev: setup.cfg | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@ .venv/.installed
