PYTHON ?= python3
MARKS ?= not slow
JOBS ?= 2
THREADS ?= 1
BIN = .venv/bin

.PHONY: run test lint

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

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e .
	touch $@

.venv/installed-test: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e '.[test]'
	touch $@ .venv/installed
