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
# The first of demo, demo-2, demo-3 and so on that does not exist, so that `make demo` replaces nothing.
DEMO := $(shell name=demo; n=1; while [ -e $$name ]; do n=$$((n + 1)); name=demo-$$n; done; echo $$name)
IN_PARALLEL := -n auto --maxprocesses 4 --dist loadfile

.PHONY: install demo docs test test-quick lint check-wheel check-colab bench bench-render bench-scale bench-predictor bench-masking

install: $(INSTALLED)

$(INSTALLED): setup.cfg constraints.txt
	$(PYTHON) scripts/make_environment.py $(VENV)
	touch $@

demo: $(INSTALLED)
	mkdir $(DEMO)
	$(BIN)/clevr-implicit build --images 100 --seed 1 --configs diagnostic --diagnostic-rows 96 --out $(DEMO)/clevr-implicit
	$(BIN)/clevr-implicit show $(DEMO)/clevr-implicit --out $(DEMO)/gallery.html
	$(BIN)/masking-bench run --sample 2 --ratios 0.5 --judge none --out $(DEMO)/masking
	$(BIN)/tie diagnose $(DEMO)/clevr-implicit --stage mdetr-implicit --out $(DEMO)/before-tie
	$(BIN)/tie diagnose $(DEMO)/clevr-implicit --stage mdetr-tie --out $(DEMO)/after-tie
	$(BIN)/tie compare $(DEMO)/before-tie $(DEMO)/after-tie --out $(DEMO)/comparison
	@echo
	@echo 'Open next:'
	@echo '  $(DEMO)/before-tie/diagnosis.html    why our small grounder fails before TIE'
	@echo '  $(DEMO)/comparison/comparison.html   what TIE changes, step by step'
	@echo '  $(DEMO)/gallery.html                 the dataset'
	@echo '  $(DEMO)/masking/report.html          the masking benchmark'
	@echo 'To try your own sentence, run: $(BIN)/tie demo'

docs: $(INSTALLED)
	$(BIN)/python scripts/write_reference.py
	$(BIN)/mkdocs build --strict
	@echo 'To read the site with its search, run: $(BIN)/mkdocs serve'

test: $(INSTALLED)
	$(BIN)/python -m pytest $(IN_PARALLEL)

test-quick: $(INSTALLED)
	$(BIN)/python -m pytest -m 'not slow and not network' $(IN_PARALLEL)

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
