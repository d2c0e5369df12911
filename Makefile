# make run        set everything up and compare oPF with stock SPDK
# make test       set everything up, then lint, type-check and test
# make test-data  the slower tests that guard data and installation, which CI runs too; as root
# make test-slow  all the tests that take long, and those under QEMU; as root
# make bench      oPF against stock SPDK; TABLES names other shipped experiments, such as grid
# make fuzz       each fuzzer for FUZZ_SECONDS (600)
# make faults     a thousand faults under verified load; as root

PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
TABLES ?= headline copied-reads plain-hosts

RUN_PACKAGES := $(shell sed 's/\#.*//' datapath/packages.txt) fuse3 iproute2 libfuse3-dev \
	openssh-client python3-venv
TEST_PACKAGES := clang curl e2fsprogs fio gfortran git hdf5-tools jq libclang-rt-dev libcmocka-dev \
	g++ libhdf5-openmpi-dev librocksdb-dev openmpi-bin openssh-server openssl postgresql python3-h5py-mpi python3-mpi4py \
	prometheus python3-zarr rocksdb-tools sqlite3 strace sudo tcpdump
SLOW_PACKAGES := dpkg-dev libhdf5-mpich-dev mmdebstrap mpich qemu-system-x86 qemu-utils
C_FILES = $(shell find datapath benchmarks tests/rocksdb -name build -prune -o -regex '.*\.\(c\|cc\|h\)' -print)

.PHONY: run test test-data test-slow bench fuzz faults lint format docs lock clean
.PHONY: run-packages test-packages slow-packages core-tests data-path hardened
# Packages come first. Only `test` lets steps overlap, once they are there.
ifndef OVERLAP
.NOTPARALLEL:
endif

run: run-packages $(VENV)/.ready
	$(BIN)/nvmeopf run quickstart

test: run-packages test-packages
	$(MAKE) --no-print-directory --jobs=3 --output-sync OVERLAP=1 lint core-tests hardened
	@# The tests run the command hundreds of times, perhaps where Python may not keep bytecode.
	$(BIN)/python -m compileall -q nvmeopf
	$(BIN)/pytest -m "not slow" --numprocesses 3 --dist loadfile --no-loadscope-reorder

core-tests:
	$(MAKE) -s -C datapath test fuzz-short build/tests/witness

data-path: $(VENV)/.ready
	MAKEFLAGS= $(BIN)/nvmeopf build

hardened: data-path
	$(MAKE) -s -C datapath hardened \
		SPDK="$$($(BIN)/python -c 'from nvmeopf.spdk.build import pinned_spdk; print(pinned_spdk())')"

test-data: slow-packages data-path
	$(BIN)/pytest -m guard --numprocesses 2 --dist loadfile --ignore tests/vm
	@# One machine at a time, and one variant of each test.
	$(BIN)/pytest -m guard -k "not vfio and not digests" tests/vm

test-slow: slow-packages data-path
	$(BIN)/pytest -m slow

bench: run-packages $(VENV)/.ready
	@set -e; for table in $(TABLES); do case $$table in \
		layers) $(BIN)/python benchmarks/layers.py ;; \
		installed-perf) $(BIN)/python benchmarks/installed_perf.py ;; \
		stock) $(BIN)/nvmeopf run stock-tuning ;; \
		*) $(BIN)/nvmeopf run $$table ;; \
	esac; done

fuzz: run-packages test-packages
	$(MAKE) -s -C datapath fuzz

faults: run-packages test-packages $(VENV)/.ready
	$(BIN)/pytest -m slow --capture=no tests/datapath/target/test_faults.py

lint: $(VENV)/.ready
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo
	@$(BIN)/clang-format --style=file:datapath/.clang-format --dry-run --Werror $(C_FILES)
	$(BIN)/shellcheck .ci/run scripts/*.sh datapath/spdk/*.sh tests/*/*.sh \
		ansible/roles/*/files/*.sh ansible/roles/api/files/nvmeopf
	cd ansible && PATH="$(abspath $(BIN)):$$PATH" ANSIBLE_INVENTORY=example-cluster.yaml \
		PYTHONWARNINGS=ignore ansible-lint --offline --strict -q

format: $(VENV)/.ready
	$(BIN)/ruff format
	$(BIN)/ruff check --fix
	@$(BIN)/clang-format --style=file:datapath/.clang-format -i $(C_FILES)

docs: $(VENV)/.ready
	$(BIN)/python scripts/command_reference.py >docs/reference/commands.md

# Needs uv. Run it after changing the dependencies in pyproject.toml.
lock:
	uv pip compile --quiet --universal --python-version 3.10 --extra dev --no-header \
		--no-annotate pyproject.toml --output-file requirements.lock

run-packages:
	@scripts/install-packages.sh $(RUN_PACKAGES)

test-packages:
	@scripts/install-packages.sh $(TEST_PACKAGES)

slow-packages: run-packages test-packages
	@scripts/install-packages.sh $(SLOW_PACKAGES)

$(VENV)/.ready: pyproject.toml requirements.lock
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --requirement requirements.lock
	$(BIN)/python -m pip install --quiet --no-deps --editable .
	touch $@

clean:
	rm -rf $(VENV) dist datapath/build
