# Each target first makes the virtual environment that it needs.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# PyCUDA is built from source, which takes the CUDA toolkit.
CUDA := $(shell command -v nvidia-smi >/dev/null && command -v nvcc >/dev/null && echo ,cuda)
COMPILER := $(shell command -v cc >/dev/null || echo ,cc)
PROGRAMS ?= 5000
SEED ?= $(shell date +%s)

.PHONY: demo test test-slow test-bytecode lint fuzz sanitize bench paper supported

demo: $(VENV)/has-pocl
	$(BIN)/python -m liftgpu demo

test: $(VENV)/has-test
	$(BIN)/python -m pytest -n auto -m 'not slow' $(ARGS)

# The rest: large corpora, generated programs, Dask, and most tests on OpenCL.
test-slow: $(VENV)/has-test
	$(BIN)/python -m pytest -n auto -m slow $(ARGS)

# The tests that depend on the version of CPython, as in `make test-bytecode PYTHON=python3.14 VENV=.venv314`.
test-bytecode: $(VENV)/has-test
	$(BIN)/python -m pytest -n auto -m bytecode $(ARGS)

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p liftgpu -p bench -p tools

fuzz: $(VENV)/has-test
	$(BIN)/python -m pytest -n auto -k 'generated or test_subscripts.py or test_idioms.py or damaged_text' \
		--programs $(PROGRAMS) --seed $(SEED) $(ARGS)

sanitize: $(VENV)/has-test
	for tool in memcheck racecheck; do compute-sanitizer --tool $$tool --error-exitcode 1 \
		$(BIN)/python -m pytest tests/conformance/test_conformance.py \
		tests/passes/test_reductions.py tests/passes/test_scratch.py tests/passes/test_groups.py \
		tests/passes/test_collectives.py tests/passes/test_wavefronts.py \
		tests/specialise/test_idioms.py tests/codegen/test_tiles.py \
		tests/codegen/test_tile_option.py -k cuda --exact-buffers || exit; done

bench: $(VENV)/has-bench
	$(BIN)/python -m bench $(ARGS)

# paper/liftgpu.pdf, and docs/performance.md with its plots, from the files in bench/results.
paper: $(VENV)/has-paper
	$(BIN)/python -m bench.publish $(ARGS)

# The list of supported functions, for the monitor and for the manual, after a rule has been added.
supported: $(VENV)/has-test
	$(BIN)/python -m tools.catalogue

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-%: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[$*$(CUDA)$(COMPILER)]'
	touch $@
