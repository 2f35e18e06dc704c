PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable
# Tests compare with this package. It asks for torchvision, which it needs only for its examples.
INSTALL_MUP := $(BIN)/pip install --quiet --no-deps mup==1.0.0
PYTEST := $(BIN)/pytest --numprocesses=2 --dist=worksteal

.PHONY: run test quick lint bench docs leaderboard

run: .venv/has-all
	$(BIN)/optrun optimizer=lamb scheduler=cosine

test: .venv/has-dev
	$(PYTEST)

quick: .venv/has-dev
	$(PYTEST) -m "not slow"

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/has-bench
	$(BIN)/python benchmarks/run.py $(ONLY)

docs: .venv/has-all
	$(BIN)/python docs/generate.py

# It takes hours. If it is stopped, the same target goes on. To start afresh, delete the folder.
BOARD ?= outputs/leaderboard
leaderboard: .venv/has-all
	$(BIN)/optrun $(if $(wildcard $(BOARD)),resume $(BOARD),compare experiment=leaderboard out=$(BOARD))
	$(BIN)/python -m leaderboard $(BOARD)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# One stamp for each extra of pyproject.toml.
.venv/has-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[$*]'
	$(if $(filter dev,$*),$(INSTALL_MUP))
	touch $@
