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
# The allocator keeps its memory, as in the pool's own workers.
test: lint
	$(BIN)/python -m compileall -q gnnguard_audit
	OMP_NUM_THREADS=1 MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=1000000000 MALLOC_ARENA_MAX=1 \
		$(BIN)/pytest tests -n 2 --dist loadfile --no-loadscope-reorder -m "not slow" $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(INSTALLED): pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e ".[dev]"
	touch $@
