# The first interpreter that runs, starting with the version in .python-version. Each is also tried
# outside this directory, where pyenv does not insist on that version.
CANDIDATES := python$(shell cat .python-version) python3.15 python3.13 python3
PRINT_IF_SUPPORTED := import sys; assert sys.version_info >= (3, 12); print(sys.executable)
PYTHON ?= $(shell for name in $(CANDIDATES); do for directory in . /; do \
	(cd $$directory && $$name -c '$(PRINT_IF_SUPPORTED)' 2>/dev/null) && exit; done; done)
BIN := .venv/bin
INSTALL_GENSIM := $(BIN)/python -m svae.text.install_gensim

# The version that CI tests. With `make TORCH=`, a torch that .venv already has stays.
TORCH ?= torch==2.16.0

.PHONY: app test lint benchmark gpu-check

app: .venv/app-ready
	$(BIN)/streamlit run app.py

test: .venv/dev-ready
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --dist worksteal

lint: .venv/dev-ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: .venv/dev-ready
	$(BIN)/python -m benchmarks

gpu-check: export SVAE_FUSED_CUDA = 1
gpu-check: .venv/dev-ready
	$(BIN)/python -c "import svae; print(svae.load('svae', 'cuda'))"
	$(BIN)/pytest tests/training/test_devices.py tests/model/test_triton_kernels.py -k "cuda or fused"
	$(BIN)/python -m benchmarks --only train --device cuda

$(BIN)/pip:
	@"$(PYTHON)" --version 2>/dev/null || { echo "svae needs Python 3.12 or later." >&2; exit 1; }
	"$(PYTHON)" -m venv .venv

.venv/app-ready: requirements.txt pyproject.toml | $(BIN)/pip
	$(BIN)/pip install $(TORCH) --editable .
	$(INSTALL_GENSIM) || echo "The app runs without gensim. To try again: $(INSTALL_GENSIM)" >&2
	touch $@

.venv/dev-ready: requirements.txt pyproject.toml | $(BIN)/pip
	$(BIN)/pip install $(TORCH) --editable ".[dev]"
	$(INSTALL_GENSIM)
	touch $@ .venv/app-ready
