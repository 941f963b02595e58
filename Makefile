PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo generated test

demo: .venv/installed
	$(BIN)/slidemix demo

generated: .venv/installed
	$(BIN)/python tools/generate.py

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --cov

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable ".[dev]"
	touch $@
