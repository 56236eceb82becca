PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: demo test lint env

demo: env
	$(BIN)/panoomni detect panoomni/assets/hotel_room.jpg --out-dir outputs/demo
	$(BIN)/python tools/train.py configs/omniact3d/quick.py
	$(BIN)/python tools/test.py configs/omniact3d/quick.py work_dirs/omniact3d_quick/best.pth \
		--show-dir $(CURDIR)/outputs/demo/quick
	PATH="$(CURDIR)/$(BIN):$$PATH" tools/dist_train.sh configs/panogsdet/quick.py 2
	$(BIN)/python tools/test.py configs/panogsdet/quick.py work_dirs/panogsdet_quick/best.pth \
		--show-dir $(CURDIR)/outputs/demo/quick-rooms --score-thr 0.2
	@echo
	@echo "The real panorama:        outputs/demo/vis/hotel_room.jpg.png"
	@echo "The shapes, just learnt:  outputs/demo/quick/"
	@echo "The rooms, just learnt:   outputs/demo/quick-rooms/"

test: env $(VENV)/oracles/spconv
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadfile $(ARGS)

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

env: $(VENV)/.ready

$(VENV)/.ready: export PIP_CONSTRAINT := $(CURDIR)/constraints.txt
$(VENV)/.ready: setup.py constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -e '.[dev]'
	$(BIN)/panoomni setup
	touch $@

# The CPU spconv is a test's oracle. It stays off Python's path, where it would overwrite a CUDA build's files.
$(VENV)/oracles/spconv: | env
	$(BIN)/python -m pip install --quiet --no-warn-conflicts --constraint constraints.txt --target $(@D) spconv
