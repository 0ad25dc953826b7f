PYTHON ?= python3
BIN := .venv/bin

.PHONY: install test lint demo

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install -c constraints.txt -e ".[mujoco,export,video,cluster,dev]"
	touch $@

test: install
	$(BIN)/pytest -n auto --maxprocesses 8 --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

demo: install
	$(BIN)/sb3-gauss compare --study examples/demo.yml --out runs/demo
