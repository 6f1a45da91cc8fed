# Each target sets up all that it needs: system packages, and a virtual environment in .venv.
PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest -n auto --dist worksteal

.PHONY: demo test test-long lint

demo: .venv/.product
	@.ci/need c++:g++
	$(BIN)/xnorite demo

test: .venv/.tests
	@.ci/need c++:g++ iverilog:iverilog verilator:verilator dtc:device-tree-compiler mkimage:u-boot-tools
	$(PYTEST)

test-long: .venv/.tests
	@.ci/need c++:g++ iverilog:iverilog /usr/share/datasets/fashion-mnist:dataset-fashion-mnist
	$(BIN)/pip install --quiet --editable '.[photographs]'
	$(PYTEST) -m long
	$(BIN)/python -m sim_tests.mutation
	sim_tests/armhf/run

lint: .venv/.tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/pyright

$(BIN)/pip:
	@$(PYTHON) -c 'import ensurepip' 2> /dev/null || .ci/need ensurepip:python3-venv
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/.tests: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[test]'
	@touch $@ .venv/.product
