PYTHON ?= python3
UV := .venv/bin/uv
RUN := .venv/bin/python
RECTOOLS := 0.19.0
EXTRAS := $(addprefix test-,serve ask report embed simulate tfds seqio wandb mlflow redis spark)
export UV_COMPILE_BYTECODE := 1
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test lint install peers quality-peers bench lock test-extras $(EXTRAS) test-pallas
.PHONY: test-slow test-cluster check-accelerator tpu-compile gpu-compile chain llm
.PHONY: test-py312 test-lowest notebook rectools valkey

run: install
	$(RUN) -m recpilot_jax.train --gin_file=grpo.gin $(ARGS)
	$(if $(filter --data% --run_dir%,$(ARGS)),,$(RUN) examples/demo_report.py)

# conda-forge's llama-server is installed, unless there is one already.
chain llm: export PATH := $(PATH):$(CURDIR)/.venv/llama/bin
LLAMA := $(if $(shell command -v llama-server),,.venv/llama)

chain: .venv/.models $(LLAMA)
	$(RUN) examples/chain.py $(ARGS)

llm: .venv/.models $(LLAMA)
	$(RUN) examples/local_llm.py $(ARGS)

MAIN_TESTS := -m pytest -n 2 --dist loadgroup -m "not pallas and not slow and not cluster"

test: install
	$(RUN) $(MAIN_TESTS) $(ARGS)

# The launchers install Python 3.12, to which the lock gives a later JAX.
test-py312: .venv/py312/.installed
	.venv/py312/bin/python $(MAIN_TESTS) $(ARGS)

# These are quick, and reach the libraries for data, HTTP and LLMs.
LOWEST_TESTS := tests/llm/test_client.py tests/simulation/test_llm_shoppers.py tests/records \
	tests/reports/test_service.py tests/web tests/data/test_prepare.py

# The lowest version of each direct dependency that pyproject.toml allows.
test-lowest: UV_COMPILE_BYTECODE := 0
test-lowest: $(UV)
	$(UV) venv --quiet --allow-existing --python $(RUN) .venv/lowest
	$(UV) pip compile --quiet --upgrade --python .venv/lowest --resolution lowest-direct pyproject.toml \
		--extra serve --extra report --extra simulate --extra embed -o .venv/lowest/requirements.txt
	$(UV) pip install --quiet --python .venv/lowest -r .venv/lowest/requirements.txt --group dev -e .
	.venv/lowest/bin/python $(MAIN_TESTS) $(LOWEST_TESTS) $(ARGS)

notebook: .venv/.notebook
	PATH="$(CURDIR)/.venv/bin:$$PATH" jupyter execute examples/quickstart.ipynb

test-slow: install
	$(RUN) -m pytest -n 2 --dist loadgroup -m "slow and not pallas" $(ARGS)

test-cluster: install
	$(RUN) -m pytest -m cluster $(ARGS)

test-pallas: install
	$(RUN) -m pytest -n 2 -m pallas $(ARGS)

# Little of what these install is ever imported.
rectools $(EXTRAS): UV_COMPILE_BYTECODE := 0

# Each extra is installed alone and with no lock, as a user would get it today, and is then used.
test-extras: $(EXTRAS)
test-serve: USE := tests/release/test_causal_release.py -k is_served
test-ask: USE := tests/research/test_planners.py
test-report: USE := tests/reports/test_service.py
test-simulate: USE := tests/simulation/test_environment.py tests/simulation/test_studies.py -m 'not slow'
test-embed: USE := tests/llm/test_local_embeddings.py
test-wandb test-mlflow: USE = tests/run/test_trackers.py -k $*
test-redis: USE := tests/serving/test_history_store.py
test-tfds test-seqio test-spark: USE = tests/interop/test_$*.py
# Their tests would skip if these failed. The tests themselves download nothing.
test-tfds: FIRST := import tensorflow_datasets
test-spark: FIRST := import pyspark
test-seqio test-wandb test-mlflow test-redis: FIRST = import $*
test-embed: FIRST = from recpilot_jax.llm.embeddings import LocalModel; LocalModel('$(RECPILOT_TEST_EMBEDDER)'); LocalModel('$(RECPILOT_TEST_BERT)')
test-embed: export RECPILOT_TEST_EMBEDDER := Xenova/all-MiniLM-L6-v2
test-embed: export RECPILOT_TEST_BERT := sentence-transformers/all-MiniLM-L6-v2
test-embed: export HF_HOME := $(CURDIR)/.venv/hub

$(EXTRAS): test-%: $(UV)
	$(UV) venv --quiet --allow-existing --python $(RUN) .venv/$*
	$(UV) pip install --quiet --upgrade --python .venv/$* --group dev -e '.[$*]'
	.venv/$*/bin/python -c "$(FIRST)"
	.venv/$*/bin/python -m pytest $(USE) $(ARGS)

lint: install
	$(RUN) -m ruff check .
	$(RUN) -m ruff format --check .
	$(RUN) -m mypy
	.venv/bin/lint-imports --no-cache

bench: peers
	$(RUN) benchmarks/throughput.py --workload medium $(ARGS)

# EXTRA is cuda or tpu.
EXTRA ?= cuda
check-accelerator: peers
	$(UV) pip install --quiet --python $(RUN) --constraint requirements.lock -e '.[$(EXTRA)]'
	$(RUN) benchmarks/accelerator.py $(ARGS)

# Each compiler is kept apart, so that nothing else loads it.
tpu-compile gpu-compile: SIZE = $(RUN) benchmarks/pod_sizes.py
# libtpu gets no network to look for a cloud on.
tpu-compile: WITH = unshare -rn env TPU_SKIP_MDS_QUERY=1 JAX_PLATFORMS=cpu PYTHONPATH=.venv/libtpu
tpu-compile: install
	$(UV) pip install --quiet --python $(RUN) --target .venv/libtpu --constraint requirements.lock 'jax[tpu]'
	$(WITH) $(RUN) benchmarks/tpu_compile.py
	for chips in 2x2 8x8; do $(WITH) $(SIZE) --workload paper --topology v5e:$$chips || exit; done
	for chips in 8x8 16x16; do $(WITH) $(SIZE) --workload huge --topology v5e:$$chips || exit; done

gpu-compile: WITH = PYTHONPATH=.venv/cuda
gpu-compile: JAX = $(shell $(RUN) -c "import jax; print(jax.__version__)")
gpu-compile: install
	$(UV) pip install --quiet --python $(RUN) --target .venv/cuda --no-deps \
		jax-cuda13-plugin==$(JAX) jax-cuda13-pjrt==$(JAX) nvidia-cuda-nvcc nvidia-nvvm nvidia-cuda-runtime
	$(WITH) $(RUN) benchmarks/gpu_compile.py
	$(WITH) $(SIZE) --workload huge --network default --topology h100:8x8
	for chips in 4 8x8; do $(WITH) $(SIZE) --workload paper --topology h100:$$chips || exit; done
	for chips in 8x8 32x8; do $(WITH) $(SIZE) --workload huge --topology h100:$$chips || exit; done

install: .venv/.installed

# torch, transformers and LightGBM, for the benchmarks and the tests that compare with them.
peers: .venv/.peers

# For the test that compares our metrics with its own. It pins an older NumPy, so it is kept apart.
rectools: $(UV)
	$(UV) venv --quiet --allow-existing --python $(RUN) .venv/rectools
	$(UV) pip install --quiet --python .venv/rectools rectools==$(RECTOOLS)

# RecTools' SASRec too, which needs torch, and implicit in place of the fork that RecTools brings.
quality-peers: peers
	$(RUN) -m venv .venv/sasrec
	.venv/sasrec/bin/python -m pip install --quiet $(shell grep ^torch benchmarks/requirements.txt)
	$(UV) pip install --quiet --python .venv/sasrec 'rectools[torch]==$(RECTOOLS)'
	$(UV) pip install --quiet --python .venv/sasrec --reinstall-package implicit implicit==0.7.3

lock: $(UV)
	$(UV) pip compile --quiet --universal --python-version 3.11 --no-annotate \
		--custom-compile-command "make lock" --group dev --extra serve --extra report --extra simulate --extra tune --extra redis \
		pyproject.toml -o requirements.lock

$(UV):
	$(PYTHON) -m venv .venv
	$(RUN) -m pip install --quiet uv

.venv/.installed: pyproject.toml requirements.lock | $(UV)
	$(UV) pip install --quiet --python $(RUN) -r requirements.lock -e .
	touch $@

.venv/py312: | $(UV)
	@command -v micromamba > /dev/null || { echo "Install micromamba to fetch Python 3.12."; exit 1; }
	micromamba create --quiet --yes --prefix $(CURDIR)/$@ --channel conda-forge python=3.12

.venv/py312/.installed: pyproject.toml requirements.lock | .venv/py312
	$(UV) pip install --quiet --python .venv/py312/bin/python -r requirements.lock -e .
	touch $@

.venv/llama: | $(UV)
	@command -v micromamba > /dev/null || { echo "Install llama.cpp, or micromamba to fetch it."; exit 1; }
	micromamba create --quiet --yes --prefix $(CURDIR)/$@ --channel conda-forge 'llama.cpp=*=cpu*'

valkey: .venv/valkey

.venv/valkey: | $(UV)
	@command -v micromamba > /dev/null || { echo "Install Valkey or Redis, or micromamba to fetch it."; exit 1; }
	micromamba create --quiet --yes --prefix $(CURDIR)/$@ --channel conda-forge valkey-server

.venv/.notebook: .venv/.installed
	$(UV) pip install --quiet --python $(RUN) --constraint requirements.lock --group notebook
	touch $@

.venv/.models: .venv/.installed
	$(UV) pip install --quiet --python $(RUN) --constraint requirements.lock --group llm -e '.[embed]'
	touch $@

.venv/.peers: benchmarks/requirements.txt .venv/.installed
	$(RUN) -m pip install --quiet --no-compile -r benchmarks/requirements.txt
	touch $@
