PYTHON ?= python3
UV_PIN := $(shell grep '^uv==' requirements/dev.txt | cut -d' ' -f1)

.PHONY: demo test install lock

demo: install
	.venv/bin/fedtab demo

test: install
	.venv/bin/tox

install: .venv/.installed

.venv/.installed: pyproject.toml requirements/dev.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"fedtab needs Python 3.11 or later: make PYTHON=python3.11 $(MAKECMDGOALS)")'
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet --disable-pip-version-check $(UV_PIN)
	.venv/bin/uv pip install --quiet --python .venv --compile-bytecode -r requirements/dev.txt -e .
	touch $@

# Pin again after a change to the dependencies in pyproject.toml.
COMPILE := .venv/bin/uv pip compile pyproject.toml --quiet --universal --python-version 3.11 \
	--no-annotate --custom-compile-command 'make lock'
lock:
	$(COMPILE) -o requirements/runtime.txt
	$(COMPILE) -o requirements/dev.txt --extra simulation --group dev -c requirements/runtime.txt
