PYTHON ?= python3
BIN := .venv/bin
CLIPSEL := $(BIN)/clipsel

# What `make bench` measures on. Each of DATA holds classes: subfolders, .txt or vector files.
DATA ?= sample_data/clothes sample_data/sentences
PAIRS ?=
PHOTOS ?= sample_data/clothes
TEXTS ?= sample_data/sentences
LARGE ?=

# Ray probes cloud metadata addresses and listens on every interface, so it gets only a loopback.
ISOLATED := unshare --map-root-user --net sh -c 'ip link set lo up && exec "$$@"' isolated

.PHONY: demo test test-ray lint docs bench bench-accuracy bench-speed bench-cuda bench-ray

demo: .venv/.dev
	$(CLIPSEL) score sample_data/clothes
	$(CLIPSEL) compare sample_data/queries/clothes --mask coat-vs-pullover.mask.json
	$(CLIPSEL) compare sample_data/queries/pets --examples sample_data/pets
	$(CLIPSEL) compare sample_data/queries/pets --label kitten --label puppy
	$(CLIPSEL) compare --text "it purrs" --text "it barks at the door" --examples sample_data/sentences
	$(CLIPSEL) find sample_data/clothes sample_data/pets --label cat --top 8
	$(CLIPSEL) sort sample_data/clothes sample_data/pets --label cat --label dog --label clothing

test: .venv/.dev
	$(BIN)/pytest

test-ray: .venv/.ray
	$(ISOLATED) $(BIN)/pytest -m cluster

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.dev
	$(BIN)/python -m tests.command_reference > docs/commands.md

bench: bench-accuracy bench-speed

bench-accuracy: .venv/.bench
	mkdir -p build
	$(BIN)/python -m benchmarks.divergences --plot build/sweeps.png
	$(BIN)/python -m benchmarks.against_k $(DATA) --pairs $(PAIRS) --splits 10
	$(BIN)/python -m benchmarks.accuracy $(DATA) --pairs $(PAIRS) --splits 10
	$(BIN)/python -m benchmarks.many_classes $(DATA) --splits 10
	$(BIN)/python -m benchmarks.verdict $(DATA) --pairs $(PAIRS)
	$(BIN)/python -m benchmarks.label_help $(DATA) --pairs $(PAIRS)
	$(BIN)/python -m benchmarks.drift $(DATA) --pairs $(PAIRS) --splits 20
	$(BIN)/python -m benchmarks.rare $(DATA)
	$(BIN)/python -m benchmarks.find $(DATA)
	$(BIN)/python -m benchmarks.find_masks $(DATA)
	$(BIN)/python -m benchmarks.sort $(DATA)

bench-speed: .venv/.bench
	$(BIN)/python -m benchmarks.speed $(PHOTOS)
	$(BIN)/python -m benchmarks.speed $(PHOTOS) --model accurate --count 120
	$(BIN)/python -m benchmarks.speed $(TEXTS) --count 2000
	$(BIN)/python -m benchmarks.speed $(TEXTS) --model text --count 5000
	$(if $(LARGE),$(BIN)/python -m benchmarks.speed $(LARGE) --count 100)
	$(BIN)/python -m benchmarks.service --photos $(PHOTOS) --texts $(TEXTS)
	$(BIN)/python -m benchmarks.find --speed 5000 100000 1000000
	$(BIN)/python -m benchmarks.sort --speed 100000 1000000
	$(BIN)/python -m benchmarks.scale
	$(BIN)/python -m benchmarks.limits
	$(BIN)/python -m benchmarks.fit_time $(firstword $(DATA)) --examples 32

bench-cuda: .venv/.bench
	$(BIN)/pytest tests/test_devices.py
	$(BIN)/python -m benchmarks.cuda

bench-ray: .venv/.ray .venv/.bench
	mkdir -p build
	$(CLIPSEL) embed sample_data/queries/pets -o build/fetched.npy
	$(ISOLATED) $(BIN)/python -m benchmarks.cluster $(PHOTOS)

# A stamp for each installed extra.
.venv/.%: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev,$*]'
	touch $@
