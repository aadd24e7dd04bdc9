# Each target sets up what it needs in $(VENV), from Python 3.11 or later.

PYTHON ?= python3
VENV ?= .venv
WORKERS ?= 4
SEED ?= 1
RUNS ?= 100
MINUTES ?= 5
BIN := $(VENV)/bin

.PHONY: help demo test lint format bench simulate chaos schemas setup

help:
	@echo "make demo                       336,776 flights through Kafka, into one entity for each aircraft"
	@echo "make test [ARGS=tests/codec]    the tests"
	@echo "make lint                       ruff, mypy and the import rules"
	@echo "make format                     what ruff can put right by itself"
	@echo "make bench [ARGS=--help]        the benchmarks"
	@echo "make simulate [SEED=] [RUNS=]   seeded faults, on the in-memory cluster"
	@echo "make chaos [MINUTES=]           faults among real processes"
	@echo "make schemas                    rewrite schemas/ from the code"

demo:
	@$(PYTHON) scripts/environment.py $(VENV) demo
	@$(BIN)/python -m demo

setup:
	@$(PYTHON) scripts/environment.py $(VENV) dev

test: setup
	$(BIN)/python -m pytest -n $(WORKERS) --dist worksteal -ra $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

format: setup
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

bench: setup
	$(BIN)/python -m benchmarks $(ARGS)

simulate: setup
	$(BIN)/python -m simulator --seed $(SEED) --runs $(RUNS) $(ARGS)

chaos: setup
	$(BIN)/python -m chaos --minutes $(MINUTES) $(ARGS)

schemas: setup
	$(BIN)/python -m scripts.schemas
