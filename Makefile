PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench

demo: .venv/with-core
	$(BIN)/palate demo

test: .venv/with-dev
	$(BIN)/pytest -n 2 --dist loadfile

lint: .venv/with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/with-bench
	$(BIN)/python -m benchmarks $(ONLY)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/with-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".$(if $(filter core,$*),,[$*])"
	touch $@
