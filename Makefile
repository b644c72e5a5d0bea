# Each target installs what it needs into .venv. On a cluster, pass MPICH=no to use its own MPI.
PYTHON ?= python3
VENV ?= .venv
MPICH ?= yes
RANKS ?= $(shell nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)
JOB ?=

export PATH := $(abspath $(VENV))/bin:$(PATH)
comma := ,
MPI_EXTRA := $(if $(filter yes,$(MPICH)),mpich$(comma))
PIP := $(VENV)/bin/python -m pip install --quiet

.PHONY: train test lint test-encoder test-numba test-slurm bench

train: $(VENV)/.with-images
	env mpirun -n $(RANKS) $(VENV)/bin/python -m hpcstruct.train $(JOB)

test: $(VENV)/.with-test
	$(VENV)/bin/python -m pytest --ignore tests/slurm --ignore tests/encoder -n auto --maxprocesses 4 --dist loadfile

lint: $(VENV)/.with-test
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

# The tests need only torch's CPU build. To get it, add the index that PyTorch's site gives for it:
# make test-encoder TORCH='torch --index-url ...'
TORCH ?= torch==2.13.0
test-encoder: $(VENV)/.with-test
	$(VENV)/bin/python -c 'import torch' 2>/dev/null || $(PIP) $(TORCH)
	$(MAKE) $(VENV)/.with-encoder
	$(VENV)/bin/python -m pytest tests/encoder

# jit/ uses Numba's private parts. These are the ends of the range in pyproject.toml.
test-numba:
	for numba in 'numba==0.61.0' 'numba==0.68.*'; do \
	    $(MAKE) VENV=$(VENV)/numba $(VENV)/numba/.with-test && \
	    $(VENV)/numba/bin/python -m pip install --quiet "$$numba" && \
	    $(VENV)/numba/bin/python -m pytest tests/jit || exit 1; \
	done

# Needs root, and Debian's slurm-wlm and munge.
test-slurm: $(VENV)/.with-test
	tests/slurm/cluster.sh $(VENV)/bin/python -m pytest tests/slurm

# Measures again and rewrites the tables in docs/. To run one script or one section of it, pass
# ONLY=beam or ONLY=beam.udpipe.
bench: $(VENV)/.with-bench
	$(VENV)/bin/python -m benchmarks $(ONLY)

$(VENV)/.with-%: pyproject.toml
	test -x $(VENV)/bin/python || $(PYTHON) -m venv $(VENV)
	$(PIP) --editable ".[$(MPI_EXTRA)$*]"
	touch $@
