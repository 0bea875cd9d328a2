# Every target sets up what it needs in .venv. Only Python 3.11+ and make are required.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test lint format slow interop peers bench closed-loop clean

demo: .venv/.train  ## Fit generated datasets, then train on them briefly
	rm -rf robomix-demo/run
	$(BIN)/robomix demo --out robomix-demo
	$(BIN)/robomix train robomix-demo/mixture.json --bundle robomix-demo/bundle \
		--out robomix-demo/run --no-images --steps 300 --val-every 150

test: lint  ## Style, types, layers and tests
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.dev
	$(BIN)/ruff check --fix
	$(BIN)/ruff format

slow: .venv/.dev  ## Installing from a wheel and from git; training a pretrained backbone
	$(BIN)/pytest tests/slow

interop: .venv/.dev peers  ## Against the real OpenTau, LeRobot, transformers and openpi client
	$(BIN)/pytest tests/interop

peers:  ## Install those in .peers (about 20 GB; needs micromamba)
	$(MAKE) --no-print-directory --file benchmarks/peers.mk PYTHON=$(PYTHON)

bench: .venv/.dev  ## The table in docs/benchmarks.md
	$(BIN)/python -m benchmarks

closed-loop: .venv/.dev  ## Record, check, fit, train and roll out on Meta-World
	$(BIN)/python -m benchmarks.closed_loop --fresh

clean:
	rm -rf .venv robomix-demo benchmarks/results

.venv/.%: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(INSTALL) --editable '.[$*]'
	touch $@
