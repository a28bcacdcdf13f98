# Each target builds the virtual environment that it needs. CLIENT=31 pins the kubernetes package.
PYTHON ?= python3
# More than the cores, since a test spends most of its time waiting for a server.
WORKERS ?= 8
VENV := .venv$(CLIENT)
BIN := $(VENV)/bin
PINS := $(if $(CLIENT),"kubernetes==$(CLIENT).*" "kubernetes_asyncio==$(CLIENT).*")

.PHONY: demo test lint bench simulate kills operators soak matrix check-install

demo: $(VENV)/.with-metrics
	@$(BIN)/resilient-watch --demo

# The tests start many interpreters, which share the bytecode of the first.
test: $(VENV)/.with-test
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -q -n $(WORKERS) --dist worksteal $(ARGS)

lint: $(VENV)/.with-test $(VENV)/.with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.with-bench
	$(MAKE) CLIENT=35 .venv35/.with-metrics
	$(MAKE) CLIENT=36 .venv36/.with-metrics
	$(BIN)/python -m benchmarks --python 35=.venv35/bin/python --python 36=.venv36/bin/python $(ARGS)

simulate: $(VENV)/.with-test
	$(BIN)/python -m tests.simulation $(ARGS)

kills: $(VENV)/.with-test
	$(BIN)/python -m tests.checkpoint $(ARGS)

operators: $(VENV)/.with-test
	$(BIN)/python -m tests.controller.simulation
	FULL_SIZE=1 $(BIN)/pytest -q tests/controller/test_scenarios.py $(ARGS)

soak: $(VENV)/.with-test
	$(BIN)/python -m tests.soak $(ARGS)

matrix:
	$(PYTHON) -m tests.matrix $(ARGS)

check-install: $(VENV)/.with-test
	$(BIN)/python -m tests.install

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.with-%: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[$*]" $(PINS)
	@touch $@
