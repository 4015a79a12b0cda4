PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test

run: .venv/installed
	$(BIN)/lowtide serve $(ARGS)

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/pytest $(ARGS)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

# Opt-in: conversations with a real llama.cpp server. It needs micromamba.
LOWTIDE_TEST_LLAMA ?= .clients/llama
.PHONY: test-llama

test-llama: .venv/installed $(LOWTIDE_TEST_LLAMA)/smollm2-135m-instruct.gguf
	LOWTIDE_TEST_LLAMA=$(LOWTIDE_TEST_LLAMA) $(BIN)/pytest tests/clients/test_llama.py tests/assist/test_llama.py $(ARGS)

$(LOWTIDE_TEST_LLAMA)/smollm2-135m-instruct.gguf:
	micromamba create -y -p $(abspath $(@D))/env -c conda-forge 'llama.cpp=*=cpu*'
	$(PYTHON) -m venv $(@D)/convert
	$(@D)/convert/bin/pip install --quiet gguf huggingface-hub safetensors
	$(@D)/convert/bin/python tests/clients/smollm.py $@
