PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt

.DEFAULT_GOAL := help
.PHONY: help install demo sandbox lint format generate unit test test-aws clean

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  %-10s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

install: .venv/.installed ## Build .venv/ with Rollcall and its sandbox

demo: install ## Show Rollcall at work, with no cluster, Docker or AWS account
	@$(BIN)/rollcall demo

sandbox: install ## Run a local cluster, a Cloud Map emulator and Rollcall until Ctrl-C
	@$(BIN)/rollcall sandbox up

lint: .venv/.dev ## Check style, types, imports and generated files
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/python scripts/generate.py --check

format: .venv/.dev ## Fix what lint can fix
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format .

generate: .venv/.dev ## Rewrite the references and the chart's CRDs and schema
	$(BIN)/python scripts/generate.py

unit: .venv/.dev ## Run the tests that need no control plane (seconds)
	$(BIN)/pytest -q tests/unit

test: .venv/.dev ## Run every test
	$(BIN)/pytest -q --durations=10

test-aws: .venv/.dev ## Run the Cloud Map contract tests against your own AWS account
	$(BIN)/pytest -v tests/contract/test_cloud_map.py --real-aws

clean: ## Remove .venv/ and the sandbox's files
	rm -rf .venv .sandbox

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Rollcall needs Python 3.11 or later: try make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --no-compile --editable '.[sandbox]'
	@touch $@

.venv/.dev: .venv/.installed
	$(PIP) --editable '.[sandbox,dev]'
	@touch $@
