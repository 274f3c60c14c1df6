PYTHON ?= python3
BIN := .venv/bin
STUBS ?= clients/python
# Tests start hundreds of processes, and each would compile the project again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo orders test packages versions cluster lint proto schema check-stubs bench faults

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/reach demo

orders: install
	$(BIN)/python examples/orders/run.py

test: install
	$(BIN)/pytest --numprocesses 4 --dist loadgroup --ignore tests/deploy

packages: install
	$(BIN)/pytest --numprocesses 3 --dist loadfile $(addprefix tests/deploy/test_,packages.py sdk_package.py manifests.py)

versions: install
	$(BIN)/pytest tests/deploy/test_versions.py

cluster: install
	$(BIN)/pytest tests/deploy/test_cluster.py

lint: install check-stubs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	cd clients/python && $(abspath $(BIN))/mypy && $(abspath $(BIN))/mypy --platform win32 --exclude /testing/
	$(BIN)/lint-imports
	$(BIN)/python -m tests.typescript.checks
	"$$($(BIN)/python -c 'import asyncio, agentreach.testing.programs as p; print(asyncio.run(p.find("buf")))')" lint proto

# Stubs from later generators refuse older runtimes, and make some newer ones warn. These load on all of them.
GENERATOR := $(BIN)/uv tool run --quiet --python '>=3.11,<3.13' --from grpcio-tools==1.62.3 --with 'setuptools<80'

proto: install
	$(GENERATOR) python -m grpc_tools.protoc --proto_path=proto \
		--plugin=$(BIN)/protoc-gen-mypy --plugin=$(BIN)/protoc-gen-mypy_grpc \
		--python_out=$(STUBS) --mypy_out=quiet:$(STUBS) \
		--grpc_python_out=$(STUBS) --mypy_grpc_out=quiet:$(STUBS) proto/agentreach/v1/*.proto

schema: install
	$(BIN)/reach policy schema > docs/policy.schema.json

check-stubs: install
	fresh=$$(mktemp -d) && trap 'rm -r "$$fresh"' EXIT && $(MAKE) --silent proto STUBS="$$fresh" && \
		diff -r -x __pycache__ -x __init__.py "$$fresh/agentreach/v1" clients/python/agentreach/v1

bench: install
	$(BIN)/python -m benchmarks $(ARGS)

faults: install
	$(BIN)/python -m tests.faults $(ARGS)
