PYTHON ?= python3
# Not from the environment, where the name may mean a folder that isn't ours to fill.
VENV := .venv
PIP := $(VENV)/bin/python -m pip --disable-pip-version-check
UV_PIN := $(shell grep '^uv==' requirements/dev.txt | cut -d' ' -f1)

.PHONY: demo test install lock

demo: install
	$(VENV)/bin/fedtab demo

test: install
	$(VENV)/bin/tox

install: $(VENV)/.installed

# uv takes half the time, but knows nothing of the mirror, proxy or CA that pip is set to use.
$(VENV)/.installed: pyproject.toml requirements/dev.txt
	@$(PYTHON) -c 'import sys; v = sys.version_info[:2]; sys.exit(not (3, 11) <= v <= (3, 14) and \
		"fedtab needs Python 3.11 to 3.14, not %d.%d: make PYTHON=python3.14 $(MAKECMDGOALS)" % v)'
	test -x $(VENV)/bin/pip || $(PYTHON) -m venv $(VENV)
	@echo Installing the libraries, which takes a minute or two
	@if $(PIP) config list | grep -E '^[^=]*(index|links|proxy|cert|trusted)' >/dev/null; then \
		$(PIP) install --quiet --no-deps --no-compile -r requirements/dev.txt -e . && \
		{ $(VENV)/bin/python -W ignore -m compileall -qq -j0 -x /tests/ $(VENV)/lib || true; }; \
	else \
		$(PIP) install --quiet $(UV_PIN) && $(VENV)/bin/uv pip install --quiet --python $(VENV) \
			--compile-bytecode -r requirements/dev.txt -e .; \
	fi
	$(VENV)/bin/python -m compileall -q fedtab serverapp clientapp deploy
	touch $@

# Pin again after a change to the dependencies in pyproject.toml.
COMPILE := $(VENV)/bin/uv pip compile pyproject.toml --quiet --universal --python-version 3.11 \
	--no-annotate --custom-compile-command 'make lock'
lock:
	$(COMPILE) -o requirements/runtime.txt
	$(COMPILE) -o requirements/dev.txt --all-extras --group dev -c requirements/runtime.txt
