# Every target sets up what it needs in .venv. Only Python 3.11+ and make are required.
PYTHON ?= python3
BIN := .venv/bin
# Python compiles and keeps only the modules that are imported, which is faster than pip's way.
unexport PYTHONDONTWRITEBYTECODE
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt
PEERS := $(MAKE) --no-print-directory --file benchmarks/peers.mk PYTHON=$(PYTHON)
LEROBOT_TESTS ?= tests/in_lerobot
OLDEST := .venv-oldest
OLDEST_PYTHON ?= python3.10
# Under tests/: what imports a package of an extra other than `test`.
NEED_EXTRAS := tools/weigh tools/explore policy serving training engine/test_cluster.py \
	bundle/pooling/test_false_alarms.py \
	released/test_interface.py released/test_version_2.py released/test_version_4.py released/test_fine_tune.py \
	released/test_version_5.py released/test_baseline.py sources/test_memory.py stream/test_torch.py \
	test_imports.py test_joints.py test_reference.py

.PHONY: demo test docs site lint format slow gpu lerobot oldest interop peers bench closed-loop pusht-tokenizers transfer weights corrections cache-quality clean

demo: .venv/.train  ## Fit generated datasets, then train on them briefly
	rm -rf robomix-demo/run
	$(BIN)/robomix demo --out robomix-demo
	$(BIN)/robomix train robomix-demo/mixture.json --bundle robomix-demo/bundle \
		--out robomix-demo/run --no-images --steps 300 --val-every 150

test: lint site  ## Style, types, layers, the manual and tests
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

docs: .venv/.dev  ## Generate the reference from the code, then build the manual in site/
	$(BIN)/python -m docgen
	$(MAKE) --no-print-directory site

# `test` does not generate the reference, so that a test can tell when it is out of date.
site: .venv/.dev
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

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

gpu: .venv/.dev  ## Training and serving on a CUDA device, against the CPU
	ROBOMIX_TEST_GPU=1 $(BIN)/pytest tests/training/test_gpu.py

lerobot:  ## Launches with the real LeRobot, in its own environment (6 GB; needs micromamba)
	$(PEERS) .peers/lerobot/.installed
	OMP_NUM_THREADS=1 .peers/lerobot/bin/pytest $(LEROBOT_TESTS)

oldest: $(OLDEST)/.installed  ## The tests that need no extra, on the oldest declared versions
	OMP_NUM_THREADS=1 $(OLDEST)/bin/pytest $(NEED_EXTRAS:%=--ignore tests/%) \
		--deselect tests/released/test_released.py::test_a_version_1_checkpoint

interop: .venv/.dev peers  ## Against the real OpenTau, LeRobot, transformers and openpi client
	$(BIN)/pytest tests/interop
	for name in lerobot lerobot06; do .peers/$$name/bin/pytest tests/in_lerobot || exit; done

peers:  ## Install those in .peers (about 30 GB; needs micromamba)
	$(PEERS)

bench: .venv/.dev  ## The figures in docs/project/benchmarks.md
	$(BIN)/python -m benchmarks

closed-loop: .venv/.dev  ## Fit, train and roll out on Push-T and on Meta-World
	$(BIN)/python -m benchmarks.pusht --fresh
	$(BIN)/python -m benchmarks.closed_loop --fresh

pusht-tokenizers: .venv/.dev  ## On Push-T: what a tokenizer costs a policy that acts by tokens
	$(BIN)/python -m benchmarks.pusht_tokenizers --fresh

transfer: .venv/.dev  ## On Meta-World: one head for two robots, and fine-tuning
	$(BIN)/python -m benchmarks.transfer --fresh

weights: .venv/.dev  ## Learned weights: on Meta-World in closed loop, and on real SO-101 data
	$(BIN)/python -m benchmarks.weights --fresh

corrections: .venv/.dev  ## On Meta-World: all frames of corrected rollouts, keep_frames and loss_weight
	$(BIN)/python -m benchmarks.corrections --fresh

cache-quality: .venv/.dev  ## A policy trained from the video cache, against one trained on decoded video
	$(BIN)/python -m benchmarks.cache_quality

clean:
	rm -rf .venv $(OLDEST) robomix-demo site benchmarks/results

.venv/.%: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(INSTALL) --editable '.[$*]'
	touch $@

# pip cannot choose the lowest versions, so uv lists them. They then hold for the test tools too.
$(OLDEST)/.installed: pyproject.toml
	$(OLDEST_PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet uv
	$(@D)/bin/uv pip compile --quiet --python $(@D)/bin/python --resolution lowest-direct \
		--output-file $(@D)/versions.txt pyproject.toml
	$(@D)/bin/uv pip install --quiet --python $(@D)/bin/python --constraint $(@D)/versions.txt \
		--editable '.[test]'
	touch $@
