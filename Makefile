# The front door; CMake does the building.
#
#   make            the C library, in build/lib
#   make demo       each operation on the best device present, checked and timed
#   make test       every test that this machine can run
#   make test-gpu   the CUDA tests; fails if there is no device
#   make bench      the benchmark; pass options as ARGS="--rows 'index_*'"
#   make lint       formatters, linters and the type checker
#
# The targets that need Python packages install them into .venv. PYTHON=python3 uses that
# interpreter and its packages as they are instead. CMAKE_ARGS goes to CMake.

BUILD ?= build
JOBS ?= $(shell nproc)

ifeq ($(origin PYTHON),command line)
packages =
else
PYTHON = $(CURDIR)/.venv/bin/python
packages = $(addprefix .venv/has-,$(1))
endif

with_package = PYTHONPATH=$(abspath $(BUILD))/python $(PYTHON)
need = @command -v $(1) >/dev/null || { echo "$(1) was not found: install $(2)"; exit 1; }
configure = cmake -S . -B $(BUILD) $(addprefix -DPython_EXECUTABLE=,$(shell command -v $(PYTHON))) \
  $(CMAKE_ARGS)
compile = cmake --build $(BUILD) --parallel $(JOBS)
c_files = $(shell find backends bench examples include python src tests -regex '.*\.\(c\|h\|cu\|cuh\)')

MAKEFLAGS += --no-print-directory
.PHONY: all library package demo test test-gpu bench lint clean
.NOTPARALLEL:

all: library

library:
	$(call need,cmake,cmake)
	$(configure)
	$(compile)

package: $(call packages,build)
	$(call need,cmake,cmake)
	$(configure) -DTENSIEVE_PYTHON=ON
	$(compile)

demo: library
	$(BUILD)/bin/tensieve-demo

test: $(call packages,test) package
	ctest --test-dir $(BUILD) --parallel $(JOBS) --output-on-failure
	$(with_package) -m pytest -n $(JOBS)

test-gpu: $(call packages,test) package
	$(BUILD)/bin/quickstart cuda
	ctest --test-dir $(BUILD) --parallel $(JOBS) --output-on-failure --label-regex gpu
	$(with_package) -m pytest -n $(JOBS) -m gpu

bench: $(call packages,bench) package
	$(compile) --target tensieve-bench-peers
	$(with_package) -m bench $(ARGS)

lint: $(call packages,build lint)
	$(call need,clang-format,clang-format)
	$(call need,clang-tidy,clang-tidy)
	$(configure) -DTENSIEVE_PYTHON=ON
	@clang-format --dry-run --Werror $(c_files)
	@printf '%s\n' $(filter %.c,$(c_files)) | \
	  xargs -P $(JOBS) -n 4 clang-tidy -p $(BUILD) --quiet
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m ruff check
	$(PYTHON) -m mypy

clean:
	rm -rf $(BUILD)

.venv/has-pip:
	@python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
	  { echo "python3 must be 3.11 or newer: install python3-dev and python3-venv"; exit 1; }
	python3 -m venv .venv || { echo "Python's venv module is needed: install python3-venv"; exit 1; }
	$(PYTHON) -m pip install --quiet 'pip>=25.1'
	touch $@

.venv/has-%: pyproject.toml .venv/has-pip
	$(PYTHON) -m pip install --quiet --no-compile --group $*
	touch $@
