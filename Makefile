PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: env example test lint verifier bench lock

# The locks alone decide what is installed: pip resolves nothing, and builds with the locked backend.
INSTALL := $(BIN)/pip install --quiet --no-deps --no-build-isolation

env: $(VENV)/dev-ready

$(VENV)/product-ready: locks/product.txt pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --require-hashes -r locks/product.txt
	$(INSTALL) --editable .
	touch $@

$(VENV)/dev-ready: locks/builders.txt locks/dev.txt $(VENV)/product-ready
	$(INSTALL) --require-hashes -r locks/builders.txt
	$(INSTALL) --require-hashes -r locks/dev.txt
	touch $@

example: $(VENV)/product-ready
	rm -rf build/example
	$(BIN)/evibag keygen build/example/key
	$(BIN)/evibag export docs/example-run -o build/example/run.tar --pin $$(cat docs/example-run.pin) \
		-p jsonl -p parquet --key build/example/key --store build/example/store
	$(BIN)/evibag verify build/example/run.tar --trust build/example/key.pub
	$(BIN)/python -m tools.study_builder build/example
	$(BIN)/evibag seal build/example/runs --key build/example/key >/dev/null
	$(BIN)/evibag study build/example/runs -o build/example/study.tar --trust build/example/key.pub \
		--key build/example/key --add docs/example-study/CITATION.cff --add docs/example-study/rai.json \
		--add build/example/study.json --files-at https://harbour.example/gate-trials/files --store build/example/store
	$(BIN)/evibag deposit build/example/study.tar build/example/public --trust build/example/key.pub --publish internal
	$(BIN)/evibag verify build/example/public --trust build/example/key.pub

test: env
	$(BIN)/pytest -n auto --dist worksteal $(ARGS)

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

verifier: $(VENV)/product-ready
	$(BIN)/python -m tools.build_verifier dist/evibag-verify.pyz

bench: env
	$(BIN)/python -m bench $(ARGS)

# Needs uv. Add ARGS=--upgrade to move to the newest releases.
LOCK := uv pip compile --quiet --universal --python-version 3.11 --generate-hashes --no-header --no-annotate
lock:
	$(LOCK) pyproject.toml --all-extras --group dev -o locks/dev.txt $(ARGS)
	$(LOCK) pyproject.toml --group install --constraint locks/dev.txt -o locks/product.txt
	$(LOCK) --group builders --constraint locks/dev.txt -o locks/builders.txt $(ARGS)
	$(LOCK) locks/checkers.in -o locks/checkers.txt $(ARGS)
	$(LOCK) locks/spark.in -o locks/spark.txt $(ARGS)
	bash .ci/lock
