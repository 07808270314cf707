VERSION := $(shell cat .python-version)
# `make gpu-check ENV_PYTHON=python3` uses an environment that already has the package, as in a CUDA image.
ENV_PYTHON := .venv/bin/python
DEV_INSTALL := $(if $(filter .venv/%,$(ENV_PYTHON)),.venv/.installed-dev)
# The fraction of the full-size workloads that gpu-check runs.
SCALE ?= $(if $(shell nvidia-smi -L 2>/dev/null),1,0.01)
GPU_STEPS := agreement extraction_608 kmeans_large chi2_large predict hollywood2

.PHONY: demo test gpu-check gpu-check-tests

demo: .venv/.installed
	.venv/bin/python train.py

test: .venv/.installed-dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports
	.venv/bin/pytest -q -n 2

# One process per step, because a CUDA error invalidates its process's context.
gpu-check: $(DEV_INSTALL)
	@$(MAKE) --keep-going --jobs=1 --no-print-directory gpu-check-tests $(GPU_STEPS:%=gpu-check-%)

gpu-check-tests: $(DEV_INSTALL)
	$(ENV_PYTHON) -m pytest -q -n auto --maxprocesses 12 --dist worksteal

# A step refuses options that it does not use: only `agreement` takes --data, and only the others --scale.
SCALED_OPTIONS = --scale $(SCALE) $(filter-out --data=%,$(subst --data ,--data=,$(OPTIONS)))

gpu-check-%: $(DEV_INSTALL)
	$(ENV_PYTHON) -m gazenet benchmark --steps '[$*]' $(if $(filter agreement,$*),$(OPTIONS),$(SCALED_OPTIONS)) \
		--out runs/gpu-check/$* --overwrite true

# The first interpreter of that version: PYTHON, one on PATH, or uv's.
.venv/bin/python$(VERSION):
	@for candidate in $(PYTHON) python$(VERSION) python3 "$$(uv python find $(VERSION) 2>/dev/null)"; do \
		if "$$candidate" -V 2>/dev/null | grep -qF "Python $(VERSION)."; then \
			exec "$$candidate" -m venv --clear .venv; \
		fi; \
	done; \
	echo "Python $(VERSION) not found: run 'uv python install $(VERSION)', or get it from python.org." >&2; exit 1

.venv/.installed: pyproject.toml .venv/bin/python$(VERSION)
	.venv/bin/pip install --quiet -e .
	touch $@

.venv/.installed-dev: pyproject.toml .venv/bin/python$(VERSION)
	.venv/bin/pip install --quiet -e '.[dev]'
	touch $@ .venv/.installed
