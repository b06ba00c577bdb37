# Ray and ONNX Runtime have no build for a later Python than this file names.
PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
BIN := .venv/bin
INSTALL ?= $(BIN)/pip install

.PHONY: demo test lint oldest bench

demo: .venv/with-core
	$(BIN)/palate demo

# A third worker fills the time for which the tests of the service only wait.
test: .venv/with-dev
	$(BIN)/pytest -n 3 --dist loadfile

lint: .venv/with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The smoke test, on the lowest version of each dependency that pyproject.toml allows.
oldest: .venv/with-dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/oldest
	$(BIN)/uv pip install --quiet --python .venv/oldest --resolution lowest-direct --editable ".[all]"
	$(BIN)/uv pip install --quiet --python .venv/oldest httpx hypothesis pytest pytest-xdist xlsxwriter
	.venv/oldest/bin/pytest tests/test_smoke.py -n 2 --dist worksteal

bench: .venv/with-bench
	$(BIN)/python -m benchmarks $(ONLY)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/with-%: pyproject.toml | $(BIN)/python
	$(INSTALL) --quiet --editable ".$(if $(filter core,$*),,[$*])"
	touch $@
