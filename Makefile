PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo docs generated test

demo: .venv/installed
	$(BIN)/slidemix demo

docs: .venv/installed
	$(BIN)/mkdocs build --strict

generated: .venv/installed
	$(BIN)/python tools/generate.py

test: docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --dist loadfile --cov

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable ".[dev]"
	touch $@
