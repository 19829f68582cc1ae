# Each target sets up what it needs in $(VENV) and rebuilds, in place, only what has changed.
# ARGS goes to the program that the target runs: make test ARGS="-k tape", make bench ARGS="--rows add".

PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
COMPILED = $(subst /,.,$(basename $(shell find eagercy -name '*.pyx')))
PYTEST := -m pytest --numprocesses=auto --maxprocesses=4
export PATH := $(BIN):$(PATH)

.PHONY: help build demo docs test test-newest test-oldest test-arm test-windows build-macos sanitize fuzz lint format typecheck bench wheel clean
.NOTPARALLEL:

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 14

build: $(VENV)/.has-build ## Compile the extension modules in place
	$(BIN)/python setup.py --quiet build_ext --inplace
	$(BIN)/python -m compileall -q eagercy

demo: build $(VENV)/.has-demo ## Compile the gradient of a NumPy model, and train a digit classifier through a Python op
	$(BIN)/python examples/numpy_model.py
	$(BIN)/python examples/digits.py $(ARGS)

docs: build $(VENV)/.has-docs ## Build the manual in build/site; fail on a broken link or an undocumented public name
	$(BIN)/python -m sphinx --quiet --jobs auto --fresh-env --fail-on-warning \
		--conf-dir docs/site --doctree-dir build/doctrees . build/site

test: build $(VENV)/.has-test ## Run the tests
	$(BIN)/python $(PYTEST) $(ARGS)

test-newest: $(VENV)/.has-build ## Run the tests on the newest CPython and NumPy
	tools/platform newest $(ARGS)

test-oldest: $(VENV)/.has-build ## Run the tests on the oldest CPython and NumPy that are supported
	tools/platform oldest $(ARGS)

test-arm: $(VENV)/.has-build $(VENV)/.has-cross ## Build for Arm Linux, and run the tests under qemu
	tools/platform arm $(ARGS)

test-windows: $(VENV)/.has-build $(VENV)/.has-cross ## Build for Windows, and run the tests under Wine
	tools/platform windows $(ARGS)

build-macos: $(VENV)/.has-build $(VENV)/.has-cross ## Compile and link for macOS on Arm
	tools/platform macos

sanitize: $(VENV)/.has-build $(VENV)/.has-test ## Run the tests under AddressSanitizer and UBSan (Linux, GCC)
	tools/sanitized $(PYTEST) --capture=sys $(ARGS)

fuzz: $(VENV)/.has-build $(VENV)/.has-test ## Run the fuzzer under the sanitizers: make fuzz ARGS="--calls 1000000"
	LARGEST_MB=32 tools/sanitized -m tests.fuzz $(ARGS)

lint: $(VENV)/.has-lint ## Check style in Python and Cython
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	find eagercy tests bench examples \( -name '*.pyx' -o -name '*.pxd' \) -exec $(BIN)/cython-lint {} +

format: $(VENV)/.has-lint ## Mend what the linter can mend by itself
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

typecheck: build $(VENV)/.has-typecheck ## Check types, and the stubs against the compiled modules
	$(BIN)/python -m mypy
	$(BIN)/python -m mypy.stubtest --mypy-config-file pyproject.toml \
		--allowlist tools/stubtest-allowlist.txt --ignore-unused-allowlist $(COMPILED)

bench: build $(VENV)/.has-bench ## Install the peers (several GB) and time eagercy beside them
	$(BIN)/python -m bench $(ARGS)

wheel: $(VENV)/.has-wheel ## Build the sdist and from it a wheel in dist/; on Linux, a manylinux wheel in wheelhouse/
	rm -rf dist wheelhouse
	$(BIN)/python -m build $(ARGS)
ifeq ($(shell uname),Linux)
	$(BIN)/auditwheel repair --strip --wheel-dir wheelhouse dist/*.whl
endif

clean: ## Remove everything built, but keep the virtual environment
	rm -rf build docs/reference dist wheelhouse *.egg-info
	find eagercy -name '*.so' -delete

# The .pth file stands in for an editable install, which would compile everything again on each run.
$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)
	pwd > "$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/eagercy.pth"

$(VENV)/.has-%: pyproject.toml | $(VENV)/pyvenv.cfg
	$(BIN)/python tools/requirements.py $* > $@.txt
	$(BIN)/python -m pip install --quiet --requirement $@.txt
	mv $@.txt $@
