# 3.14, until kornia-rs, which kornia needs, has a build for 3.15.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
READY := .venv/ready
OLDEST ?= .venv-oldest
QUICK = HF_HUB_OFFLINE=1 OMP_NUM_THREADS=1 $(1)/pytest -m "not slow" -n auto --maxprocesses 4

.PHONY: demo test test-slow test-oldest lint

demo: $(READY)
	HF_HUB_OFFLINE=1 $(BIN)/bentwood demo --out out

test: $(READY)
	$(call QUICK,$(BIN))

# In the files' own order. By default those with few tests, which take longest, would run last.
test-slow: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest -m slow -n auto --maxprocesses 4 --dist loadfile \
		--no-loadscope-reorder

test-oldest: $(OLDEST)/ready
	$(call QUICK,$(OLDEST)/bin)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(READY): pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

# A machine that has the oldest libraries already. Installing bentwood must change none of them,
# and add none that constraints-oldest.txt lacks. The tests' own tools are the newest.
$(OLDEST)/ready: pyproject.toml constraints-oldest.txt .python-version
	$(PYTHON) -m venv --clear $(OLDEST)
	$(OLDEST)/bin/pip install --quiet --requirement constraints-oldest.txt
	$(OLDEST)/bin/pip freeze > $(OLDEST)/before.txt
	$(OLDEST)/bin/pip install --quiet --editable ".[detector,studio]"
	$(OLDEST)/bin/pip freeze --exclude-editable | diff $(OLDEST)/before.txt -
	awk -F== '!seen[$$1]++' constraints-oldest.txt constraints.txt > $(OLDEST)/constraints.txt
	$(OLDEST)/bin/pip install --quiet --constraint $(OLDEST)/constraints.txt --editable ".[dev]"
	touch $@
