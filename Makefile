PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
GPU := $(shell command -v nvidia-smi)
# One notebook's cells have to run in one process, in order. Processes share a GPU's memory.
# Sorted by their number of tests, the files with a few long ones would come last.
PYTEST := $(BIN)/pytest -n auto $(if $(GPU),--maxprocesses 4) --dist loadscope --no-loadscope-reorder
# With a GPU, the tests that need it to themselves have a run of their own.
ALONE := $(if $(GPU),$(BIN)/pytest tests -m alone)
# A GPU with no toolkit gets nvcc from NVIDIA's wheels.
WITH_NVCC := $(shell command -v nvidia-smi >/dev/null && ! command -v nvcc >/dev/null && echo ,cuda)
# mypy takes the time in which the tests wait. Either can fail the target.
beside_mypy = nice -n 19 $(BIN)/mypy & $(1); status=$$?; wait $$! && exit $$status
# Some fifty processes import the package, and each would compile it.
unexport PYTHONDONTWRITEBYTECODE
# Or glibc gives each large buffer back when it is freed, and the next one has to fault it in again.
test test-quick test-full: export GLIBC_TUNABLES := glibc.malloc.trim_threshold=268435456:glibc.malloc.mmap_threshold=33554432

.PHONY: install lab test test-quick test-full lint style refresh site

lab: $(VENV)/installed-lab
	$(BIN)/llmspeed-lab start . $(START_FLAGS)

install: $(VENV)/installed-lab

test: style
	$(ALONE)
	$(call beside_mypy,$(PYTEST) --nbval -m "not alone")

test-quick: style
	$(call beside_mypy,$(PYTEST) tests -m "not slow and not alone")

test-full: style
	$(ALONE)
	$(call beside_mypy,$(PYTEST) --nbval --full -m "not alone")

lint: style
	$(BIN)/mypy

style: $(VENV)/installed-test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports --no-cache --no-logo
	@find llmspeed_lab tests tools -name '*.cu' -o -name '*.cuh' -o -name '*.h' -o -name '*.cpp' \
		| xargs $(BIN)/clang-format --dry-run --Werror

# After a change to a lesson, a kernel or the recorded results.
refresh: $(VENV)/installed-test
	$(BIN)/python -m tools.carry_record
	$(BIN)/python tools/record_resources.py
	$(BIN)/python tools/link_glossary.py
	$(BIN)/python tools/refresh_notebooks.py
	$(BIN)/python tools/refresh_docs.py

site: $(VENV)/installed-site
	$(BIN)/mkdocs build

# pip would take a minute to compile all that it installs, of which the tests import little.
$(VENV)/installed-test: export PIP_COMPILE := 0

$(VENV)/installed-%: pyproject.toml tools/install_torch.py | $(BIN)/pip
	$(BIN)/python tools/install_torch.py
	$(BIN)/pip install --quiet --editable ".[$*,transformers$(WITH_NVCC)]"
	touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv $(VENV)
