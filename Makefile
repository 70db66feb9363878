# Every target sets up what it needs. Only Python 3.10 or later and make must be there.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: bench test test-slow test-full lint calibrate targets speed gpu-wheels test-gpu

bench: $(VENV)/.installed
	$(BIN)/python scripts/bench.py

# More workers than cores, because most tests spend their time waiting for a workload.
PARALLEL ?= --numprocesses 4 --dist loadgroup

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest $(PARALLEL) -m "not (slow or stack or full or gpu)" $(PYTEST_ARGS)

test-slow: $(VENV)/.installed-dev
	$(BIN)/python -m pytest $(PARALLEL) -m "(slow or stack) and not (full or gpu)" $(PYTEST_ARGS)

test-full: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -m "not gpu" $(PYTEST_ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

calibrate: $(VENV)/.installed-dev $(VENV)/.installed-calibrate
	PYTHONPATH=tests $(BIN)/python -m speed.calibrate $(CALIBRATE_ARGS)

targets: $(VENV)/.installed-dev $(VENV)/.installed-calibrate
	PYTHONPATH=tests $(BIN)/python -m speed.targets $(TARGETS_ARGS)

speed: $(VENV)/.installed
	$(BIN)/python -m speed.overhead
	$(BIN)/python -m speed.audit
	$(BIN)/python -m speed.census
	$(BIN)/python -m speed.explained
	PYTHONPATH=tests $(BIN)/python -m speed.attach
	$(BIN)/python -m speed.sweep
	$(BIN)/python -m speed.stacks
	PYTHONPATH=tests $(BIN)/python -m speed.bisect_commits
	$(BIN)/python -m speed.publish_nights

$(BIN)/python:
	$(PYTHON) -m venv $(VENV) || { rm -rf $(VENV); exit 1; }

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-input --editable .
	touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet --no-input --editable ".[$*]"
	touch $@

# A GPU host is often offline. Run `make gpu-wheels GPU_PYTHON=3.12` elsewhere, and carry its wheels over.
GPU_PYTHON ?= 3.12
GPU_NEEDS := bc-detect-secrets cloudpickle filelock jinja2 landlockpy lmdb memray msgspec nvidia-ml-py packaging \
	platformdirs psutil pytest pytest-xdist rich seccompy tomli typer exceptiongroup

gpu-wheels: | $(BIN)/python
	rm -rf .gpu/wheels-$(GPU_PYTHON)
	$(BIN)/python -m pip download --quiet --only-binary :all: --python-version $(GPU_PYTHON) \
		--dest .gpu/wheels-$(GPU_PYTHON) $(GPU_NEEDS)

# DEVICE=cpu rehearses it without a card.
DEVICE ?= cuda

test-gpu:
	rm -rf .gpu/site
	wheels=.gpu/wheels-$$($(PYTHON) -c 'import sysconfig; print(sysconfig.get_python_version())'); \
	if [ -d $$wheels ]; then \
		for wheel in $$wheels/*.whl; do $(PYTHON) -m zipfile --extract $$wheel .gpu/site || exit; done; \
	else \
		echo "There is no $$wheels, so pip needs the network."; \
		$(PYTHON) -m pip install --quiet --target .gpu/site $(GPU_NEEDS); \
	fi
	PYTHONPATH="$(CURDIR)/harness:$(CURDIR)/.gpu/site:$(CURDIR)/.gpu/apex$${PYTHONPATH:+:$$PYTHONPATH}" \
		LEAKBENCH_TEST_DEVICE=$(DEVICE) PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 $(PYTHON) -m pytest -p xdist.plugin \
		--numprocesses logical --maxprocesses 12 --maxschedchunk 1 -m gpu -ra tests/gpu $(PYTEST_ARGS)
