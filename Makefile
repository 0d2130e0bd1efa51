PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: install demo test lint clients bench bench-device studies lock

install: $(READY)

$(READY): pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --requirement requirements.lock
	$(BIN)/pip install --quiet --no-deps --editable .
	touch $@

# A run is never overwritten, so each demo gets a folder of its own.
demo: RUN := runs/demo-$(shell date +%Y%m%d-%H%M%S)
demo: $(READY)
	$(BIN)/holdstep train holdstep/CartPole-v0 --steps 60000 --out $(RUN)
	$(BIN)/holdstep audit $(RUN) --out $(RUN)/audit

test: $(READY)
	$(BIN)/pytest --quiet --numprocesses 2 --dist worksteal

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Other people's libraries, and a robot's bare install. DATA is the folder of the public data.
clients: $(READY)
	$(BIN)/pip install --quiet --constraint requirements.lock --editable ".[clients]"
	$(BIN)/pytest --quiet clients $(if $(DATA),--data=$(DATA))

bench: $(READY)
	$(BIN)/pip install --quiet --constraint requirements.lock --editable ".[bench]"
	$(BIN)/python -m benchmarks.speed

# Its default size is for a GPU. On a CPU, try ARGS="--tasks Hopper --envs 16".
bench-device: $(READY)
	$(BIN)/python -m benchmarks.devices $(ARGS)

studies: $(READY)
	$(BIN)/pip install --quiet --constraint requirements.lock "rsl-rl-lib>=6"
	for study in studies/*.toml; do $(BIN)/python -m studies.$$(basename $$study .toml) || exit 1; done

# Resolves in a scratch environment. torch pins its own CUDA packages, which differ between systems.
lock:
	$(PYTHON) -m venv --clear build/lock
	build/lock/bin/pip install --quiet ".[dev,logs,warp]"
	build/lock/bin/pip freeze --exclude holdstep | grep -Ev '^(nvidia-|cuda-|triton=)' > requirements.lock
