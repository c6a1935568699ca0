# Every target builds the environments that it needs under .venvs/.
PYTHON ?= python3
IN := $(PYTHON) tools/environments.py
TOGETHER := $(PYTHON) tools/together.py
WORKERS ?= auto
PYTEST := -m pytest -q -n $(WORKERS) --maxprocesses 4 --dist loadfile

.PHONY: demo docs test lint test-torch test-tf test-pythons test-install test-oldest test-prioritized test-long gallery bench bench-scan clean
.PHONY: test-torch-main test-flashbax test-hdf5 test-torch-pure test-pure test-compiled

demo:
	@$(IN) torch examples/demo.py run audit spec
	@$(IN) tf examples/demo.py reverb
	@$(IN) torch examples/demo.py next

docs:
	@$(IN) docs -m mkdocs build --strict
	@echo "To read the manual, open build/site/index.html."

# The environments come first, because building one rewrites the compiled module, which running tests load.
# Then three targets run at a time, the longest first. That fills two cores, where pytest's workers would only
# repeat each other's imports.
test:
	@$(TOGETHER) 3 $(addprefix environment-,torch tf py310 py313 docs)
	@$(if $(filter 1 2,$(shell nproc 2>/dev/null)),WORKERS=0) $(TOGETHER) 3 test-torch-main test-pure test-compiled \
		test-tf test-flashbax test-install lint test-hdf5 test-torch-pure docs

environment-%:
	@$(IN) $*

lint:
	@$(IN) torch -m ruff check .
	@$(IN) torch -m ruff format --check .
	@$(IN) torch -m mypy
	@$(IN) torch -c "from importlinter.cli import lint_imports_command as lint; lint()"

test-torch: test-torch-main test-flashbax test-hdf5 test-torch-pure

FLASHBAX := $(wildcard tests/torch_stack/tracing/test_flashbax*.py)
HDF5 := $(wildcard tests/torch_stack/sources/test_hdf5_*.py)
test-torch-main:
	@$(IN) torch $(PYTEST) tests/torch_stack $(addprefix --ignore=,$(FLASHBAX) $(HDF5)) -m "not prioritized"

# These compile hundreds of small programs and run each once, so XLA is told to spend less on their machine code.
# That changes how floats are rounded, so tests that compare bits, and all other JAX tests, keep its defaults.
CHEAP_XLA := --xla_backend_optimization_level=0 --xla_cpu_use_fusion_emitters=false
test-flashbax:
	@XLA_FLAGS="$(CHEAP_XLA)" $(IN) torch $(PYTEST) $(FLASHBAX) -m "not default_xla"
	@$(IN) torch $(PYTEST) $(FLASHBAX) -m default_xla

# Each scan of an HDF5 file forks, which is far slower in a process that has imported all the frameworks.
test-hdf5:
	@$(IN) torch $(PYTEST) $(HDF5)

test-torch-pure:
	@SPECGUARD_PURE_PYTHON=1 $(IN) torch $(PYTEST) tests/torch_stack/properties

# The compiled module is built against NumPy 2. These core tests hold it to the 1.26 that TensorFlow needs.
USE_COMPILED := checking rules/test_aliasing.py properties/test_compiled.py properties/test_fast_path.py
test-tf:
	@$(IN) tf $(PYTEST) tests/tf_stack $(addprefix tests/core/,$(USE_COMPILED))

test-pythons: test-pure test-compiled

# All of tests/core, without the compiled module on the oldest Python and NumPy, and with it on the newest.
# The docs' examples run only in the second.
# Where that Python is not installed, the next environment in the list stands in.
test-pure:
	@SPECGUARD_PURE_PYTHON=1 $(IN) py310,tf,torch $(PYTEST) tests/core --ignore=tests/core/test_docs.py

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
