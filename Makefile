PYTHON ?= python3
MARKS ?= not slow
JOBS ?= 2
THREADS ?= 1
BIN = .venv/bin

.PHONY: run test lint constraints

run: .venv/installed
	$(BIN)/unmask serve $(ARGS)

test: .venv/installed-test
	OMP_NUM_THREADS=$(THREADS) $(BIN)/pytest -n $(JOBS) --dist loadfile -m '$(MARKS)' $(ARGS)

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npx --yes @biomejs/biome@2.2.4 ci .

constraints: | $(BIN)/pip
	$(BIN)/python scripts/refresh_constraints.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -c constraints.txt -e '.[plots]'
	touch $@

.venv/installed-test: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -c constraints.txt -e '.[test]'
	touch $@ .venv/installed
