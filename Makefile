# Every target builds the environments that it needs under .venvs/.
PYTHON ?= python3
IN := $(PYTHON) tools/environments.py
PYTEST := -m pytest -q -n auto --maxprocesses 4 --dist loadfile

.PHONY: demo test lint test-torch test-tf test-pythons test-install test-prioritized test-long bench bench-scan clean

demo:
	@$(IN) tf -W ignore::RuntimeWarning examples/batched_env_reverb.py
	@$(IN) torch examples/dtype_drift_torch.py

test: lint test-torch test-tf test-pythons test-install

lint:
	@$(IN) torch -m ruff check .
	@$(IN) torch -m ruff format --check .
	@$(IN) torch -m mypy
	@$(IN) torch -c "from importlinter.cli import lint_imports_command as lint; lint()"

test-torch:
	@$(IN) torch $(PYTEST) tests/core tests/torch_stack -m "not prioritized"

test-tf:
	@$(IN) tf $(PYTEST) tests/core tests/tf_stack

test-pythons:
	@$(IN) py310 $(PYTEST) tests/core
	@$(IN) py313 $(PYTEST) tests/core

test-install:
	@$(IN) torch -m pytest -q tests/install

# Needs a 5.5 GB torch build, the one that TorchRL's C++ extension loads with.
test-prioritized:
	@$(IN) prioritized -m pytest -q tests/torch_stack/libraries/test_torchrl_prioritized.py

test-long:
	@SPECGUARD_PROFILE=long $(IN) torch $(PYTEST) tests/core/properties tests/torch_stack/properties
	@SPECGUARD_PROFILE=long $(IN) tf $(PYTEST) tests/tf_stack/properties

bench:
	@$(IN) torch -m benchmarks.checks
	@$(IN) torch -m benchmarks.buffers
	@$(IN) tf -m benchmarks.buffers
	@$(IN) torch -m benchmarks.training

bench-scan:
	@$(IN) torch benchmarks/scan.py

clean:
	rm -rf .venvs build dist
