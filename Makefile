PYTHON ?= python3
BIN := .venv/bin

.PHONY: install test lint docs demo

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install -c constraints.txt -e ".[mujoco,export,video,cluster,minari,dev,docs]"
	touch $@

test: install
	$(BIN)/pytest -n auto --maxprocesses 8 --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: install
	sed -E 's#([("])docs/#\1#g' README.md > docs/index.md
	$(BIN)/zensical build --clean --strict

demo: install
	$(BIN)/sb3-gauss compare --study examples/demo.yml --out runs/demo
	$(BIN)/sb3-gauss video --algo gauss_sac --env Ant-v5 -f runs/demo/models/gauss-sac* -n 160 --out runs/demo/walk.mp4
	@echo "The plot is runs/demo/curves_seconds.png, and the video is runs/demo/walk.mp4."
