# Every target builds the environments that it needs under .venvs/.
PYTHON ?= python3
IN := $(PYTHON) tools/environments.py
TOGETHER := $(PYTHON) tools/together.py
PYTEST := -m pytest -q -n auto --maxprocesses 4 --dist loadfile

.PHONY: demo docs test lint test-torch test-tf test-pythons test-pure test-compiled test-install test-oldest test-prioritized test-long gallery bench bench-scan clean

demo:
	@$(IN) torch examples/demo.py run audit spec
	@$(IN) tf examples/demo.py reverb
	@$(IN) torch examples/demo.py next

docs:
	@$(IN) docs -m mkdocs build --strict
	@echo "To read the manual, open build/site/index.html."

# The environments come first, because building one rewrites the compiled module, which running tests load.
# Then two targets run at a time, the longest first, so that no core waits for the last tests of a run.
test:
	@$(TOGETHER) 3 $(addprefix environment-,torch tf py310 py313 docs)
	@$(TOGETHER) 2 test-torch test-tf test-pure test-compiled test-install lint docs

environment-%:
	@$(IN) $*

lint:
	@$(IN) torch -m ruff check .
	@$(IN) torch -m ruff format --check .
	@$(IN) torch -m mypy
	@$(IN) torch -c "from importlinter.cli import lint_imports_command as lint; lint()"

# Each scan of an HDF5 file forks, which is many times slower in a process that has imported the frameworks.
FORKING := $(wildcard tests/torch_stack/sources/test_hdf5_*.py)
test-torch:
	@$(IN) torch $(PYTEST) tests/torch_stack $(addprefix --ignore=,$(FORKING)) -m "not prioritized"
	@$(IN) torch $(PYTEST) $(FORKING)
	@SPECGUARD_PURE_PYTHON=1 $(IN) torch $(PYTEST) tests/torch_stack/properties

# The compiled module is built against NumPy 2. These core tests hold it to the 1.26 that TensorFlow needs.
USE_COMPILED := checking guarding libraries rules/test_aliasing.py rules/test_rules.py \
	$(foreach name,compiled fast_path one_checker,properties/test_$(name).py)
test-tf:
	@$(IN) tf $(PYTEST) tests/tf_stack $(addprefix tests/core/,$(USE_COMPILED))

test-pythons: test-pure test-compiled

# All of tests/core, without the compiled module on the oldest Python and NumPy, and with it on the newest.
# Where that Python is not installed, the next environment in the list stands in.
test-pure:
	@SPECGUARD_PURE_PYTHON=1 $(IN) py310,tf,torch $(PYTEST) tests/core

test-compiled:
	@$(IN) py313,torch $(PYTEST) tests/core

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
