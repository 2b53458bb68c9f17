# Each target sets up what it needs in .venv. Only Python 3.11 or later is required.
PYTHON ?= python3
NEWEST_PYTHON ?= 3.14
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python

.PHONY: demo test test-newest lint docs wheel lowest benchmark

demo: .venv/.run
	@$(BIN)/python examples/demo.py

# With LONG=1, also the examples at full size, and the clusters.
test: .venv/.test
	$(BIN)/python -m compileall -q nasrun callbacks search_spaces  # for each process that tests start
	$(BIN)/pytest -q -n 3 $(if $(LONG),,-m 'not long')

# The core tests, on the newest Python that TensorFlow supports. uv finds or fetches it.
test-newest: $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(NEWEST_PYTHON) build/newest
	$(BIN)/uv pip install --quiet --python build/newest --editable . hypothesis pytest-timeout pytest-xdist
	env -u PYTHONDONTWRITEBYTECODE build/newest/bin/pytest -q -n 2 -m 'not long' \
		tests/test_evaluation.py tests/test_failures.py tests/test_objective.py tests/test_problem.py \
		tests/_tf/test_private.py tests/artifacts/test_format_1.py tests/workers/test_workers.py

# mypy and import-linter read the installed layout, in which all three folders are one package.
lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/layout && mkdir -p build/layout
	cp -R nasrun build/layout/ && cp -R callbacks search_spaces build/layout/nasrun/
	cd build/layout && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../mypy nasrun
	cd build/layout && ../../$(BIN)/lint-imports ../../pyproject.toml --no-cache

docs: .venv/.dev
	$(BIN)/sphinx-build -q -W -E docs build/html

# The wheel is built from the sdist, so both must be whole.
wheel: $(BIN)/uv
	rm -rf build/dist && $(BIN)/uv build --quiet --python $(BIN)/python --out-dir build/dist
	UV=$(abspath $(BIN))/uv .ci/try-install $(abspath $(BIN))/python $$PWD/build/dist/*.whl

lowest: $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python build/lowest
	$(BIN)/uv pip install --quiet --compile-bytecode --python build/lowest \
		--resolution lowest-direct --editable '.[test]'
	build/lowest/bin/pytest -q -n 3

benchmark: .venv/.test
	$(BIN)/python benchmarks/evaluation.py

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "nasrun needs Python 3.11 or later: make PYTHON=python3.11")'
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet uv

.venv/.run: pyproject.toml | $(BIN)/uv
	@echo "Installing nasrun and TensorFlow into .venv. This takes a few minutes, once."
	@$(INSTALL) --editable .
	@touch $@

.venv/.test .venv/.dev: .venv/.%: .venv/.run
	@$(INSTALL) --editable '.[$*]'
	@touch $@
