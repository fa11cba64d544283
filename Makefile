# The version in .python-version if it is on the path, or else the default one.
PREFERRED_PYTHON := python$(shell cat .python-version)
PYTHON ?= $(shell $(PREFERRED_PYTHON) -c '' 2>/dev/null && echo $(PREFERRED_PYTHON) || echo python3)
BIN := .venv/bin
# Named after the interpreter and written last, so that a .venv that is unfinished or belongs to
# another interpreter is rebuilt.
INSTALLED := .venv/.installed-$(shell $(PYTHON) -c \
	'import sys, zlib; print(zlib.crc32((sys.base_prefix + sys.version).encode()))')

.PHONY: install run test lint docs bench gpu-check wheel-check

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 14) or sys.exit("tbio needs Python 3.14 \
	or later, not %d.%d. Name one, as in: make PYTHON=python3.14" % sys.version_info[:2])'
	test -e $@ || $(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

run: $(INSTALLED)
	$(BIN)/tbio $(ARGS)

test: $(INSTALLED)
	$(BIN)/pytest $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(INSTALLED)
	$(BIN)/python docs/generate_api.py

bench: $(INSTALLED)
	$(BIN)/python -m experiments.bench $(ARGS)

# A GPU machine usually has its own PyTorch, built for its driver, and may be offline: use that.
gpu-check:
	@if [ ! -e $(INSTALLED) ] && $(PYTHON) -c 'import pandas, sklearn, torch' 2>/dev/null; \
	then $(PYTHON) -m experiments.gpu_check $(ARGS); \
	else $(MAKE) --silent install && $(BIN)/python -m experiments.gpu_check $(ARGS); fi

wheel-check: $(INSTALLED)
	PYTHON=$(PYTHON) bash .ci/wheel-check
