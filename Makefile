# Each target sets up .venv first, if it has to. ARGS goes to pytest: make audit ARGS="-k generated".
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: audit examples test lint

audit: $(INSTALLED)
	$(BIN)/pytest audits $(ARGS)

examples: $(INSTALLED)
	$(BIN)/pytest audits/tasks $(ARGS)

# Each of the two workers has one core, on which more threads would only wait for each other.
test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest tests -n 2 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(INSTALLED): pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e ".[dev]"
	touch $@
