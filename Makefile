PYTHON ?= python3
BIN := .venv/bin
# Python compiles a module when it is first imported, and most never are. Many tests start a process, so keep the result.
INSTALL := -m pip install --quiet --disable-pip-version-check --no-compile
unexport PYTHONDONTWRITEBYTECODE
# Each of pytest's workers has a core, so the libraries need no threads of their own.
PYTEST := -m pytest -q -n auto --dist worksteal
export OMP_NUM_THREADS := 1
export OPENBLAS_NUM_THREADS := 1

.PHONY: demo test test-torch test-newest lint docs

demo: .venv/base
	@mkdir -p demo
	$(BIN)/occupancy run riverswim --horizon 20 --episodes 100000 --plot demo/regret.png --csv demo/regret.csv

test: .venv/test
	$(BIN)/python tests/compile_kernels.py
	$(BIN)/python $(PYTEST)

test-torch: .venv/test
	$(BIN)/python $(INSTALL) torch==2.13.0
	$(BIN)/python -m pytest -q tests/test_torch.py

# The tests that depend most on Python's own insides, on the newest Python. It is fetched with micromamba.
test-newest: .venv/newest/ready
	.venv/newest/bin/python $(PYTEST) tests/test_fingerprints.py tests/test_sweeps_stay_current.py tests/test_jit.py \
		tests/test_model_files.py -k 'not (lambdas or notebook or cluster or damage or first_release)'

lint: .venv/lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/docs
	$(BIN)/sphinx-build -W -q -c docs . build/site

.venv/base: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python $(INSTALL) --editable .
	@touch $@

.venv/test .venv/lint .venv/docs: .venv/%: .venv/base
	$(BIN)/python $(INSTALL) --editable '.[$*]'
	@touch $@

.venv/newest/ready: pyproject.toml
	micromamba create --quiet --yes --prefix $(CURDIR)/.venv/newest --channel conda-forge python=3.14 pip
	.venv/newest/bin/python $(INSTALL) --editable . hypothesis pytest pytest-xdist
	@touch $@
