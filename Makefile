PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: env example test lint verifier bench lock

env: $(VENV)/ready

$(VENV)/ready: requirements.lock pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --require-hashes -r requirements.lock
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

example: env
	rm -rf build/example
	$(BIN)/evibag keygen build/example/key
	$(BIN)/evibag export docs/example-run -o build/example/run.tar --pin $$(cat docs/example-run.pin) \
		-p jsonl -p parquet --key build/example/key --store build/example/store
	$(BIN)/evibag verify build/example/run.tar --trust build/example/key.pub

test: env
	$(BIN)/pytest -n auto --dist worksteal $(ARGS)

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

verifier: env
	$(BIN)/python -m tools.build_verifier dist/evibag-verify.pyz

bench: env
	$(BIN)/python -m bench $(ARGS)

# Needs uv. Add ARGS=--upgrade to move to the newest releases.
lock:
	uv pip compile --quiet pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
		--generate-hashes --no-header --no-annotate -o requirements.lock $(ARGS)
