# Each target sets up what it needs in $(VENV), with the newest supported Python that is installed:
# Python 3.11 stops at JAX 0.10, whose convolutions are slower.
PYTHON ?= $(or $(shell .ci/find-python 3.13 3.12 3.11),python3)
VENV ?= .venv
BIN := $(VENV)/bin
BENCHMARKS := certify_mlp certify_own certify_at certify_radii certify_resnet certify_records \
	certify_pytorch certify_black_boxes certify_tasks serve train_convnets small_calls \
	discrete_noise readers profile_votes startup

.PHONY: demo fig3 test test-slow lint docs bench gpu-check

demo: $(VENV)/.has-core
	$(BIN)/python experiments/demo.py

fig3: $(VENV)/.has-core
	$(BIN)/python experiments/fig3_cifar.py $(ARGS)

test: $(VENV)/.has-test
	$(BIN)/python -m pytest -n 2 --dist worksteal -m "not slow" $(ARGS)

test-slow: $(VENV)/.has-test
	$(BIN)/python -m pytest -n 2 --dist worksteal -m slow $(ARGS)

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: $(VENV)/.has-docs
	$(BIN)/mkdocs build --strict

# With TORCH_PYTHON set, PyTorch's baselines run in that interpreter, and it is not installed here.
bench: $(VENV)/.has-$(if $(TORCH_PYTHON),core,bench)
	for name in $(BENCHMARKS); do $(BIN)/python benchmarks/$$name.py || exit; done

# Where there is an NVIDIA driver, JAX is installed for it. CUDA=cuda13 chooses the other build.
CUDA ?= $(if $(shell command -v nvidia-smi),cuda12,test)
gpu-check: $(VENV)/.has-test $(VENV)/.has-$(CUDA)
	$(BIN)/python benchmarks/gpu_check.py $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".$(if $(filter core,$*),,[$*])"
	touch $@
