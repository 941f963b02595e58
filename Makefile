PYTHON ?= python3
BIN := .venv/bin
FLOOR ?= build/floor

.PHONY: demo docs generated test test-floor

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
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --dist loadfile

test-floor: $(FLOOR)/installed
	OMP_NUM_THREADS=1 $(FLOOR)/bin/pytest --numprocesses auto --dist loadfile

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable ".[dev]"
	touch $@

# The oldest release that pyproject.toml allows of each dependency, with today's test tools.
$(FLOOR)/installed: pyproject.toml
	$(PYTHON) -m venv $(FLOOR)
	$(FLOOR)/bin/pip install uv
	$(FLOOR)/bin/uv pip compile --quiet --python $(FLOOR) --resolution lowest-direct pyproject.toml > $(FLOOR)/oldest.txt
	$(FLOOR)/bin/uv pip install --python $(FLOOR) --constraint $(FLOOR)/oldest.txt --editable ".[dev]"
	touch $@
