PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
INSTALLED := $(VENV)/.installed
BLENDER_VENV ?= .venv-blender
BLENDER_BIN := $(BLENDER_VENV)/$(notdir $(BIN))
COLAB_VENV ?= .venv-colab
COLAB_PYTHON ?= $(PYTHON)
# Official CLEVR scenes and images for the renderer's benchmark. Without them it draws its own and reports no fidelity.
CLEVR ?= $(wildcard ../shared/data/clevr)

.PHONY: install demo test test-quick lint check-wheel check-colab bench bench-render bench-scale bench-predictor bench-masking

install: $(INSTALLED)

$(INSTALLED): setup.cfg constraints.txt
	$(PYTHON) scripts/make_environment.py $(VENV)
	touch $@

demo: $(INSTALLED)
	test -e demo/clevr-implicit/data/diagnostic || $(BIN)/clevr-implicit build --images 100 --seed 1 --configs diagnostic --diagnostic-rows 48 --out demo/clevr-implicit --overwrite
	$(BIN)/clevr-implicit show demo/clevr-implicit --out demo/gallery.html
	$(BIN)/tie evaluate demo/clevr-implicit --examples demo/predictions.html
	$(BIN)/masking-bench run --out demo/masking --sample 2 --ratios 0.5 --overwrite
	$(BIN)/tie diagnose demo/clevr-implicit --model google/siglip-base-patch16-224 --out demo/diagnosis --overwrite
	@echo
	@echo 'Open next:'
	@echo '  demo/diagnosis/diagnosis.html   where SigLIP fails a comparison'
	@echo '  demo/gallery.html               the dataset'
	@echo '  demo/predictions.html           what the bundled models answer'
	@echo '  demo/masking/report.html        the masking benchmark'
	@echo 'To try your own sentence, run: $(BIN)/tie demo'

test: $(INSTALLED)
	$(BIN)/python -m pytest

test-quick: $(INSTALLED)
	$(BIN)/python -m pytest -m 'not slow and not network' -n auto --maxprocesses 4 --dist loadfile

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check-wheel: $(INSTALLED)
	$(BIN)/python scripts/check_wheel.py

check-colab:
	$(COLAB_PYTHON) scripts/check_colab.py $(COLAB_VENV)

bench: bench-render bench-scale bench-predictor bench-masking

# Blender pins its own NumPy, so it gets its own environment. bpy 5.0 needs Python 3.11.
$(BLENDER_VENV)/.installed:
	$(PYTHON) -m venv $(BLENDER_VENV)
	$(BLENDER_BIN)/python -m pip install --quiet 'bpy>=5.0'
	touch $@

bench-render: $(INSTALLED) $(BLENDER_VENV)/.installed
	$(BIN)/python benchmarks/render_speed.py --blender-python $(BLENDER_BIN)/python $(if $(CLEVR),--clevr $(CLEVR))

bench-scale: $(INSTALLED)
	$(BIN)/python benchmarks/build_scale.py
	$(BIN)/python benchmarks/label_readers.py
	$(BIN)/python benchmarks/near_copies.py
	$(BIN)/python benchmarks/build_twins.py

bench-predictor: $(INSTALLED)
	$(BIN)/python benchmarks/predictor_speed.py

bench-masking: $(INSTALLED)
	$(BIN)/python benchmarks/masking_masks.py
	$(BIN)/python benchmarks/masking_captions.py --photographs 2
	$(BIN)/python benchmarks/masking_memory.py
