# Every target builds the environments that it needs under .venvs/.
PYTHON ?= python3
IN := $(PYTHON) tools/environments.py
PYTEST := -m pytest -q -n auto --maxprocesses 4 --dist loadfile

.PHONY: demo docs test lint test-torch test-tf test-pythons test-install test-oldest test-prioritized test-long gallery bench bench-scan clean

demo:
	@$(IN) torch examples/demo.py run audit spec
	@$(IN) tf examples/demo.py reverb
	@$(IN) torch examples/demo.py next

docs:
	@$(IN) docs -m mkdocs build --strict
	@echo "To read the manual, open build/site/index.html."

test: lint docs test-torch test-tf test-pythons test-install

lint:
	@$(IN) torch -m ruff check .
	@$(IN) torch -m ruff format --check .
	@$(IN) torch -m mypy
	@$(IN) torch -c "from importlinter.cli import lint_imports_command as lint; lint()"

# The core tests run without the compiled module here, and with it in every other environment.
test-torch:
	@SPECGUARD_PURE_PYTHON=1 $(IN) torch $(PYTEST) tests/core tests/torch_stack/properties
	@$(IN) torch $(PYTEST) tests/torch_stack -m "not prioritized"

test-tf:
	@$(IN) tf $(PYTEST) tests/core tests/tf_stack

test-pythons:
	@$(IN) py310 $(PYTEST) tests/core
	@$(IN) py313 $(PYTEST) tests/core

test-install:
	@$(IN) torch -m pytest -q tests/install

# The oldest supported version of each library. Every environment runs, even if an earlier one fails.
# Stable-Baselines3 2.3 has no n-step returns, so the run with three steps is left out.
SUITES := tests/torch_stack/libraries
test-oldest:
	@$(IN) oldest -m pytest -q $(SUITES)/test_torchrl_conformance.py $(SUITES)/test_gymnasium.py \
		$(foreach name,conformance contrib storing training,$(SUITES)/test_sb3_$(name).py) \
		tests/oldest/test_gymnasium_0_29.py -k "not (same_weights and three)"; first=$$?; \
	$(IN) oldest-isaac -m pytest -q tests/oldest/test_isaac_lab_2.py || first=1; \
	$(IN) oldest-tianshou -m pytest -q $(SUITES)/test_tianshou_conformance.py tests/oldest/test_gymnasium_0_28.py \
		&& exit $$first

# Needs a 5.5 GB torch build, the one that TorchRL's C++ extension loads with.
test-prioritized:
	@$(IN) prioritized -m pytest -q tests/torch_stack/libraries/test_torchrl_prioritized.py

test-long:
	@SPECGUARD_PROFILE=long $(IN) torch $(PYTEST) tests/core/properties tests/torch_stack/properties
	@SPECGUARD_PROFILE=long $(IN) tf $(PYTEST) tests/tf_stack/properties

# `make gallery ONLY=time_limit` runs the programs whose names contain that.
gallery:
	@$(IN) torch -m gallery $(if $(ONLY),"$(ONLY)")

bench:
	@for pure in 0 1; do \
		export SPECGUARD_PURE_PYTHON=$$pure; $(IN) torch -m specguard --version; \
		for name in checks inserts training; do $(IN) torch -m benchmarks.$$name || exit; done; \
	done
	@$(IN) torch -m benchmarks.buffers
	@$(IN) tf -m benchmarks.buffers
	@$(IN) torch -m benchmarks.jax_loop
	@$(IN) torch -m benchmarks.isaac

bench-scan:
	@$(IN) datasets benchmarks/scan.py; first=$$?; $(IN) datasets -m benchmarks.audit && exit $$first

clean:
	rm -rf .venvs build dist specguard/arrays/*.so
