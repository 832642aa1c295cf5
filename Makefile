# A front for CMake that first installs what is missing. `make help` lists the targets.
BUILD ?= build
VENV ?= .venv
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
PREFIX ?= /usr/local
FUZZ ?= model npy tc bundle tuning
FUZZ_SECONDS ?= 60

EXAMPLE := models/tiny_encoder
MODEL ?= $(EXAMPLE)/model.onnx
ifeq ($(MODEL),$(EXAMPLE)/model.onnx)
  ARGS ?= --inputs $(EXAMPLE)/test_data_set_0 --verify
endif

# Through the environment, so that the shell does not read the path as a command.
export MODEL PREFIX
export CMAKE_FLAGS
export CMAKE_GENERATOR ?= Ninja
CONFIGURE = cmake -S . -B $(BUILD) $(CMAKE_FLAGS)

.PHONY: build run install package wheel test test-all fuzz lint operators clean help

build: ## Build build/bin/onnx-tc, onnx-tc-run and the library
	@scripts/setup.sh build
	$(CONFIGURE)
	cmake --build $(BUILD) -j $(JOBS) --target onnx-tc onnx-tc-run

run: build ## Run the example model; MODEL=FILE runs another, and ARGS='--device cpu' adds options
	$(BUILD)/bin/onnx-tc-run $(ARGS) -- "$$MODEL"

install: build ## Install the programs and the library under PREFIX, by default /usr/local
	cmake --install $(BUILD) --prefix "$$PREFIX"

package: build ## Write a .deb and a tarball into build/packages
	cd $(BUILD) && cpack

wheel: ## Write a Python wheel, with its shared libraries, into dist
	@scripts/setup.sh wheel $(VENV)
	scripts/wheel.sh $(VENV) dist

test: CTEST_FLAGS := --label-exclude long
test: test-all ## Build and run the quick tests

test-all: ## Build and run every test
	@scripts/setup.sh test $(VENV)
	$(CONFIGURE) -DOTC_PYTHON="$(abspath $(VENV))/bin/python" \
	  -DOTC_TORCH_PYTHON="$(abspath $(wildcard $(VENV)-torch/bin/python))"
	cmake --build $(BUILD) -j $(JOBS)
	ctest --test-dir $(BUILD) -j $(JOBS) --output-on-failure --no-tests=error $(CTEST_FLAGS)

fuzz: build ## Fuzz each parser for a minute; FUZZ=model chooses one, and FUZZ_SECONDS=900 the time
	@scripts/setup.sh test $(VENV)
	ONNX_TC="$(abspath $(BUILD))/bin/onnx-tc" tests/fuzz/run.sh $(BUILD)/fuzz $(VENV)/bin/python $(FUZZ_SECONDS) $(FUZZ)

lint: ## Run clang-format, clang-tidy, shellcheck, ruff and mypy
	@scripts/setup.sh lint $(VENV)
	$(CONFIGURE)
	cmake --build $(BUILD) -j $(JOBS) --target onnxtc
	scripts/lint.sh $(BUILD) $(VENV)

operators: ## Rewrite the table in docs/operators.md
	@scripts/setup.sh test $(VENV)
	$(CONFIGURE)
	cmake --build $(BUILD) -j $(JOBS) --target print_table
	$(VENV)/bin/python scripts/operator_table.py $(BUILD)/tests/bin/print_table

clean: ## Remove the build folder
	rm -rf $(BUILD)

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /make \1\t/p' Makefile
