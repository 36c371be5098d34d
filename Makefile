PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test check chaos bench

demo: .venv/.demo
	$(BIN)/python -m producer.demo

test: .venv/.dev
	$(BIN)/pytest -n 2 --dist loadfile

check: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

chaos: .venv/.dev
	$(BIN)/python -m tests.chaos

bench: .venv/.bench
	$(BIN)/python -m benchmarks --write
	$(BIN)/python -m benchmarks.interfaces --write

.venv/.%: pyproject.toml
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
