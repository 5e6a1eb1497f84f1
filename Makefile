PYTHON ?= python3
BIN := .venv/bin
# Workers of one thread each, because torch is very slow when its threads share cores.
WORKERS := --numprocesses auto --maxprocesses 4

.PHONY: demo docs test test-oldest

demo: .venv/.installed
	$(BIN)/rate-torch demo

docs: .venv/.installed-dev
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning docs docs/_build

test: docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest $(WORKERS)

# The library's tests, with every requirement at its lower bound.
test-oldest: .venv-oldest/.installed
	OMP_NUM_THREADS=1 .venv-oldest/bin/pytest $(WORKERS) $(addprefix --ignore=tests/test_,benchmarks.py examples.py package.py reproduction.py)

.venv-oldest/.installed: setup.cfg
	$(PYTHON) -m venv .venv-oldest
	sed -n '/^install_requires/,/^$$/s/>=/==/p' setup.cfg > .venv-oldest/bounds.txt
	.venv-oldest/bin/pip install --quiet --requirement .venv-oldest/bounds.txt --editable ".[test]"
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: setup.cfg | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.installed-dev: setup.cfg | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@ .venv/.installed
