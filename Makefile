# Every target sets up what it needs in .venv. Only test-cluster needs root.
PYTHON ?= python3
BENCHMARKS ?= everything slurm schedulers store scale selections explain site_file tables sessions counters events gpus runner comparison report node_health backtest simulation_accuracy simulation
BIN := .venv/bin
PARALLEL_PYTEST := $(BIN)/pytest -q -n auto --maxprocesses 8 --dist worksteal

.PHONY: demo test test-slow test-cluster lint docs benchmark pins

demo: .venv/product
	$(BIN)/corehours examples demo --force
	$(BIN)/corehours summary demo/sacct.txt --site demo/site.yaml
	$(BIN)/corehours report demo/sacct.txt --site demo/site.yaml -o report.html

# Each core has a worker, so more Polars threads only compete. The other targets test with several threads.
test: .venv/tools
	$(BIN)/python -m compileall -q src
	POLARS_MAX_THREADS=1 $(PARALLEL_PYTEST)

test-slow: .venv/tools
	$(PARALLEL_PYTEST) -m 'slow and not cluster'

test-cluster: .venv/tools
	$(BIN)/pytest -q -m cluster

lint: .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: .venv/tools
	$(BIN)/python docs/reference.py
	COREHOURS_UPDATE_DOCS=1 $(PARALLEL_PYTEST) -m slow tests/docs

benchmark: .venv/product
	$(BIN)/pip install -q -c constraints.txt -e '.[peers]'
	status=0; for name in $(BENCHMARKS); do $(BIN)/python benchmarks/$$name.py || status=1; done; exit $$status

# Update constraints.txt to the newest versions that pyproject.toml allows.
pins:
	rm -rf .venv
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e '.[dev,peers]'
	$(BIN)/pip freeze --exclude-editable >constraints.txt

.venv/product: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15) and "corehours needs Python 3.15 or later; try make PYTHON=python3.15")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q --disable-pip-version-check -c constraints.txt -e .
	touch $@

.venv/tools: .venv/product
	$(BIN)/pip install -q --disable-pip-version-check -c constraints.txt -e '.[dev]'
	touch $@
