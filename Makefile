PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest -q
UV := $(BIN)/uv
LOCK := $(UV) pip compile --quiet --generate-hashes --universal --no-header --no-annotate \
	--python-version 3.11

.PHONY: demo test lint test-slow test-lowest test-browser test-container test-models audit bench schemas lock

demo: .venv/runtime
	$(BIN)/python -m tests.demo

test: lint
	.ci/tools ffmpeg openapi
	$(BIN)/python -m compileall -q -x examples oloproof
	$(PYTEST) -n auto

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

test-slow: .venv/dev
	.ci/tools ffmpeg
	$(PYTEST) -n auto -m slow

test-lowest: .venv/dev
	.ci/tools ffmpeg openapi
	$(UV) venv --quiet --clear --python $(BIN)/python .cache/lowest
	$(UV) pip install --quiet --python .cache/lowest --resolution lowest-direct --editable ".[media,parquet,workbench]"
	$(UV) pip freeze --quiet --python .cache/lowest --exclude-editable > .cache/lowest/pins.txt
	$(UV) pip install --quiet --python .cache/lowest --constraint .cache/lowest/pins.txt --group dev
	# The published schemas are the locked pydantic's text, and their checker needs the locked click.
	.cache/lowest/bin/python -m pytest -q -n auto -k "not published_schemas and not githubs_schemas"

test-browser: .venv/dev
	.ci/tools ffmpeg chromium firefox-esr nginx
	$(PYTEST) -m browser

test-container: .venv/dev
	.ci/tools builder docker-registry act actionlint
	PATH="$(CURDIR)/.cache/tools/bin:$$PATH" $(PYTEST) -m container

test-models: .venv/dev
	.ci/tools ffmpeg espeak-ng
	$(PYTEST) -m models

audit: .venv/dev
	$(BIN)/python -m tests.audit $(ONLY)

bench: .venv/dev
	.ci/tools ffmpeg builder
	$(BIN)/python -m tests.bench $(ONLY)

schemas: .venv/dev
	$(BIN)/python -m tests.docs.schemas

lock:
	$(LOCK) pyproject.toml --extra media --group build -o requirements/runtime.txt
	echo pyarrow | $(LOCK) - -o requirements/parquet.txt
	echo uv | $(LOCK) - -o requirements/uv.txt
	$(LOCK) pyproject.toml --all-extras --group build --group dev -o requirements/dev.txt

.venv/runtime .venv/dev: .venv/%: requirements/%.txt pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --require-hashes -r $<
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@
