# make          SPDK, the target and both kinds of host, into BUILD
# make SPDK_PREFIX=DIR  the target against that installed SPDK, and libopf; nothing of our SPDK
# make host     only libopf and opf-load, which need no SPDK
# make files    opf-files and the preloaded library, which need none either
# make mount    opf-mount, which needs libfuse 3
# make mpi      the preloaded library with MPI-IO, for the MPI of MPICC
# make pool     opf-pool, and opf-files for a pool
# make rocksdb  the RocksDB plug-in and opf-ycsb, which need librocksdb-dev
# make hdf5     the particle kernel, with H5PCC
# make test     the core's tests, under AddressSanitizer and UndefinedBehaviorSanitizer,
#               and those of the rings and the leases under ThreadSanitizer
# make hardened compiles all our C with Ubuntu's default flags, at _FORTIFY_SOURCE 2 and 3
# make fuzz     each fuzzer for FUZZ_SECONDS, with clang, from what it has found before
# make fuzz-short  each from nothing, with a fixed seed and number of runs

BUILD ?= build
# Where spdk/Makefile has put SPDK. It is built there unless it is given.
SPDK ?= $(BUILD)/spdk

MPICC ?= mpicc
H5PCC ?= h5pcc
FUZZ_CC ?= clang
FUZZ_SECONDS ?= 600
CFLAGS ?= -O2 -g
OWN_CFLAGS := -std=gnu11 -Wall -Wextra -Werror -D_GNU_SOURCE -I. -fPIC -fno-strict-aliasing \
	-fno-semantic-interposition -fstack-protector -pthread -MMD -MP
OWN_CXXFLAGS = $(patsubst -std=%,-std=gnu++17,$(OWN_CFLAGS))
# What Ubuntu's compiler turns on by itself, besides _FORTIFY_SOURCE: 2 up to 23.10, and then 3.
HARDENING := -fstack-protector-strong -fstack-clash-protection -fcf-protection -Wformat-security
SANITIZE := -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all
# GCC warns of any fence there. Ours orders loads from a device, and not threads.
SANITIZE_THREADS := -O1 -g -fsanitize=thread -fno-builtin -Wno-unknown-warning-option -Wno-tsan

objects = $(patsubst %,$(BUILD)/$(1)/%.o,$(basename $(wildcard $(2))))
CORE_SOURCES := core/*.c core/*/*.c
CORE := $(call objects,obj,$(CORE_SOURCES) auth/*.c os/*.c)
LIBRARY_SOURCES := host/lib/*.c core/*.c core/host/*.c core/wire/*.c auth/*.c os/*.c
LIBRARY := $(call objects,obj,$(LIBRARY_SOURCES))
LOAD := $(call objects,obj,host/load/*.c host/zipf.c)
FILES := $(call objects,obj,host/files/*.c core/files/*.c)
FILES_TOOL := $(call objects,obj,host/files_tool/*.c)
POOL := $(filter-out %/volume.o,$(call objects,obj,host/pool/*.c core/pool/*.c))
POOL_TOOL := $(call objects,obj,host/pool_tool/*.c)
# The file library, with a pool in place of its one volume.
POOL_FILES := $(filter-out %/files/disk.o %/files/settings.o,$(FILES)) $(POOL) \
	$(BUILD)/obj/host/pool/volume.o
ROCKSDB := $(call objects,obj,host/rocksdb/*.cc)
YCSB := $(call objects,obj,host/ycsb/*.cc host/zipf.c)
MOUNT := $(call objects,obj,host/mount/*.c)
PRELOAD := $(call objects,obj,host/preload/*.c host/mount/namespace.c) $(FILES) $(LIBRARY)
MPI_IO := $(call objects,obj,host/mpi/*.c)
# What the target has only against the pinned SPDK, and only against an installed one.
ONLY_PINNED := %/compat/pinned.o
ONLY_INSTALLED := %/compat/installed.o %/rpc/keyring.o
TARGET := $(filter-out $(if $(SPDK_PREFIX),$(ONLY_PINNED),$(ONLY_INSTALLED)), \
	$(call objects,obj,target/*.c target/*/*.c target/*/*/*.c))
DRIVER := $(call objects,obj,host/spdk/*.c)
PERF := $(call objects,obj,host/spdk/perf/*.c)
# The rest of perf is the same in both binaries.
PERF_COMMON := $(BUILD)/obj/perf.o $(filter-out %/driver_opf.o %/driver_stock.o,$(PERF))
SCHEDULERS := $(patsubst %.c,$(BUILD)/lib/%.so,$(wildcard schedulers/*.c))
# A plug-in of the user's own is compiled with these.
SCHEDULER_HEADERS := $(addprefix $(BUILD)/include/,$(wildcard core/*.h core/*/*.h))
TEST_COMMON := $(call objects,sanitized,$(CORE_SOURCES) auth/*.c schedulers/*.c \
	$(addprefix tests/support/,auth.c fixture.c sim.c))
# The unit tests' folders mirror those of the sources, and their programs all go in BUILD/tests.
TEST_SOURCES := $(wildcard $(addprefix tests/,auth/*.c core/*.c core/*/*.c host/*.c schedulers/*.c))
TEST_PROGRAMS := $(addprefix $(BUILD)/tests/,$(basename $(notdir $(TEST_SOURCES))))
TESTS := $(filter $(BUILD)/tests/test_%,$(TEST_PROGRAMS))
THREAD_TESTS := $(filter $(BUILD)/tests/threads_%,$(TEST_PROGRAMS))
test_object = $(call objects,$(1),$(filter %/$(2).c,$(TEST_SOURCES)))
FUZZERS := $(patsubst tests/%.c,$(BUILD)/%,$(wildcard tests/fuzz/*.c))

# These register themselves from constructors, so nothing refers to them.
SPDK_WHOLE := $(addprefix -lspdk_,nvmf nvme bdev bdev_rpc bdev_malloc bdev_null bdev_delay \
	bdev_error accel sock sock_posix app_rpc event_accel event_bdev event_nvmf event_sock \
	event_vmd) $(addprefix -lrte_,eal mempool mempool_ring bus_pci)
SPDK_REST := $(addprefix -lspdk_,event vmd env_dpdk thread trace notify conf rpc jsonrpc json \
	util log) $(addprefix -lrte_,ring mbuf pci kvargs telemetry)
# What an application of the NVMe driver links after the driver itself.
DRIVER_WHOLE := -lspdk_env_dpdk $(addprefix -lrte_,eal mempool mempool_ring bus_pci)
DRIVER_REST := $(addprefix -lspdk_,vmd util log) $(addprefix -lrte_,ring mbuf pci kvargs telemetry)
driver_libs = -Wl,--start-group -Wl,--whole-archive $(1) $(DRIVER_WHOLE) -Wl,--no-whole-archive \
	$(DRIVER_REST) -Wl,--end-group -pthread -lnuma -luuid -ldl -lrt -lm

.PHONY: all host target spdk-host files pool rocksdb mount mpi hdf5
.PHONY: test hardened objects fuzz fuzz-short clean
all: host target
ifdef SPDK_PREFIX
include installed.mk
else
all: spdk-host
target: $(BUILD)/bin/spdk-perf
TARGET_LIBS := -L$(SPDK)/lib -Wl,--start-group -Wl,--whole-archive $(SPDK_WHOLE) \
	-Wl,--no-whole-archive $(SPDK_REST) -Wl,--end-group -lnuma -ldl -lrt
$(TARGET): OWN_CFLAGS += -isystem $(SPDK)/include
$(TARGET): $(SPDK)/.installed
endif
host: $(BUILD)/bin/opf-load $(BUILD)/lib/libopf.a $(BUILD)/lib/libopf.so $(BUILD)/include/opf.h
files: $(BUILD)/bin/opf-files $(BUILD)/lib/libopf-preload.so
pool: $(BUILD)/bin/opf-pool $(BUILD)/bin/opf-pool-files
rocksdb: $(BUILD)/lib/libopf-rocksdb.so $(BUILD)/bin/opf-ycsb
mount: $(BUILD)/bin/opf-mount
mpi: $(BUILD)/lib/libopf-preload-mpi.so
hdf5: $(BUILD)/bin/opf-particles
target: $(BUILD)/bin/opf-target $(SCHEDULERS) $(SCHEDULER_HEADERS)
spdk-host: $(BUILD)/bin/opf-perf $(BUILD)/bin/spdk-perf $(BUILD)/lib/pkgconfig/spdk_nvme_opf.pc

# Sanitizers cannot start under the address randomisation of some kernels.
FIXED = $(shell setarch -R true 2>/dev/null && echo setarch -R)

test: $(TESTS) $(THREAD_TESTS)
	@failed=0; for test in $^; do echo $$test; $(FIXED) $$test || failed=1; done; exit $$failed

hardened: hardened-2 hardened-3

# Most of the C library's checks need the optimiser, so -fsyntax-only would miss them.
hardened-%:
	$(MAKE) objects BUILD=$(BUILD)/$@ SPDK=$(SPDK) \
		CFLAGS='-O2 $(HARDENING) -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=$*'

objects: $(CORE) $(TARGET) $(LOAD) $(FILES_TOOL) $(MOUNT) $(PRELOAD) $(MPI_IO) $(DRIVER) $(PERF) \
	$(POOL_FILES) $(POOL_TOOL) $(call objects,obj,schedulers/*.c) $(BUILD)/obj/particles.o $(BUILD)/obj/perf.o

# A fuzzer that fails leaves the input beside itself, and repeats the failure when given that file.
run_fuzzers = for fuzzer in $(FUZZERS); do mkdir -p $$fuzzer.corpus; \
	$(FIXED) $$fuzzer -max_len=1024 -timeout=20 -artifact_prefix=$$fuzzer- $(1) 2>$$fuzzer.log \
		|| { tail -n 60 $$fuzzer.log; exit 1; }; \
	echo $$fuzzer: $$(tail -n 1 $$fuzzer.log); done

fuzz: $(FUZZERS)
	@$(call run_fuzzers,-max_total_time=$(FUZZ_SECONDS) $$fuzzer.corpus)

# Each run of the fuzzer dhchap does a key exchange, so it gets fewer.
fuzz-short: $(FUZZERS)
	@$(call run_fuzzers,-seed=1 -len_control=0 \
		-runs=$$([ $${fuzzer##*/} = dhchap ] && echo 2000 || echo 10000))

clean:
	rm -rf $(BUILD)

$(BUILD)/spdk/.installed: $(wildcard spdk/pin spdk/Makefile spdk/patches/*)
	$(MAKE) -C spdk PREFIX=$(abspath $(@D)) WORK=$(abspath $(BUILD))/spdk-work \
		ARCHIVE=$(abspath $(BUILD))/spdk-source.tar.gz

$(DRIVER) $(PERF): OWN_CFLAGS += -isystem $(SPDK)/include
$(DRIVER) $(PERF): $(SPDK)/.installed
# NDEBUG is for the driver's inline functions, which SPDK's own build compiles with it.
$(DRIVER): OWN_CFLAGS += -isystem $(SPDK)/private -DNDEBUG

# SPDK's code, which is not written to our warnings.
$(BUILD)/obj/perf.o: $(SPDK)/.installed Makefile
	@mkdir -p $(@D)
	$(CC) $(OWN_CFLAGS) -Wno-error -Wno-unused-parameter -Wno-sign-compare -DNDEBUG -DHAVE_LIBAIO \
		-isystem $(SPDK)/include $(CFLAGS) -c $(SPDK)/private/perf.c -o $@

$(BUILD)/obj/%.o: %.c Makefile
	@mkdir -p $(@D)
	$(CC) $(OWN_CFLAGS) $(CFLAGS) -c $< -o $@

$(BUILD)/obj/%.o: %.cc Makefile
	@mkdir -p $(@D)
	$(CXX) $(OWN_CXXFLAGS) $(CFLAGS) -c $< -o $@

$(BUILD)/sanitized/%.o: %.c Makefile
	@mkdir -p $(@D)
	$(CC) $(OWN_CFLAGS) $(SANITIZE) -c $< -o $@

$(BUILD)/threaded/%.o: %.c Makefile
	@mkdir -p $(@D)
	$(CC) $(OWN_CFLAGS) $(SANITIZE_THREADS) -c $< -o $@

$(BUILD)/fuzzed/%.o: %.c Makefile
	@mkdir -p $(@D)
	$(FUZZ_CC) $(OWN_CFLAGS) -Wno-missing-field-initializers $(SANITIZE) \
		-fsanitize=fuzzer-no-link -c $< -o $@

$(BUILD)/bin/opf-target: $(TARGET) $(CORE) target/exports.list
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $(filter %.o,$^) $(TARGET_LIBS) -pthread -luring -luuid -lm -ldl \
		-Wl,--dynamic-list=target/exports.list

$(BUILD)/lib/schedulers/%.so: $(BUILD)/obj/schedulers/%.o
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -shared -o $@ $^

# The tests link all of them, each by a name of its own.
$(BUILD)/sanitized/schedulers/%.o: OWN_CFLAGS += -Dopf_plugin=opf_$(basename $(@F))

$(BUILD)/include/core/%.h: core/%.h
	install -D -m 644 $< $@

$(BUILD)/bin/spdk-perf: $(PERF_COMMON) $(filter %/driver_stock.o,$(PERF))
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ -L$(SPDK)/lib -laio \
		$(call driver_libs,$(addprefix -lspdk_,nvme sock sock_posix json jsonrpc rpc))

$(BUILD)/bin/opf-perf: $(PERF_COMMON) $(filter %/driver_opf.o,$(PERF)) $(BUILD)/lib/libspdk_nvme_opf.a
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $(filter %.o,$^) -L$(BUILD)/lib -L$(SPDK)/lib -laio \
		$(call driver_libs,-lspdk_nvme_opf)

# SPDK's NVMe driver, with our transport in place of its TCP one.
$(BUILD)/lib/libspdk_nvme_opf.a: $(DRIVER) $(LIBRARY)
	install -D -m 644 $(SPDK)/lib/libspdk_nvme.a $@
	$(AR) d $@ nvme_tcp.o
	$(AR) qs $@ $^

# With the headers and libraries that it names, by paths that hold wherever BUILD is moved.
$(BUILD)/lib/pkgconfig/spdk_nvme_opf.pc: $(BUILD)/lib/libspdk_nvme_opf.a host/spdk/nvme_opf.h
	install -D -m 644 -t $(BUILD)/include/spdk $(SPDK)/include/spdk/*.h host/spdk/nvme_opf.h
	install -D -m 644 -t $(BUILD)/lib/spdk $(SPDK)/LICENSE \
		$(patsubst -l%,$(SPDK)/lib/lib%.a,$(DRIVER_WHOLE) $(DRIVER_REST))
	@mkdir -p $(@D)
	. spdk/pin && printf '%s\n' 'Name: spdk_nvme_opf' "Version: $$SPDK_VERSION" \
		'Description: The NVMe driver of SPDK, speaking oPF over TCP' \
		'Cflags: -I$${pcfiledir}/../../include' \
		'Libs: -L$${pcfiledir}/.. -L$${pcfiledir}/../spdk $(call driver_libs,-lspdk_nvme_opf)' >$@

$(BUILD)/bin/opf-load: $(LOAD) $(BUILD)/lib/libopf.a
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ -pthread -lm

$(BUILD)/bin/opf-files: $(FILES_TOOL) $(FILES) $(BUILD)/lib/libopf.a
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ -pthread

$(BUILD)/bin/opf-pool: $(POOL_TOOL) $(POOL) $(BUILD)/lib/libopf.a
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ -pthread

$(BUILD)/bin/opf-pool-files: $(FILES_TOOL) $(POOL_FILES) $(BUILD)/lib/libopf.a
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ -pthread

# Its threads outlive dlclose().
$(BUILD)/lib/libopf-rocksdb.so: $(ROCKSDB) $(POOL_FILES) $(LIBRARY) host/rocksdb/exports.map
	@mkdir -p $(@D)
	$(CXX) $(CFLAGS) $(LDFLAGS) -shared -o $@ $(filter %.o,$^) -pthread -lrocksdb \
		-Wl,--no-undefined,-z,nodelete,--version-script=host/rocksdb/exports.map

$(BUILD)/bin/opf-ycsb: $(YCSB) $(ROCKSDB) $(POOL_FILES) $(BUILD)/lib/libopf.a
	@mkdir -p $(@D)
	$(CXX) $(CFLAGS) $(LDFLAGS) -o $@ $^ -pthread -lrocksdb

$(BUILD)/bin/opf-mount: $(MOUNT) $(FILES) $(BUILD)/lib/libopf.a
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ -pthread -ldl -lfuse3

$(MPI_IO): override CC := $(MPICC)
$(BUILD)/lib/libopf-preload-mpi.so: override CC := $(MPICC)
$(BUILD)/lib/libopf-preload-mpi.so: $(MPI_IO)
$(BUILD)/lib/libopf-preload.so $(BUILD)/lib/libopf-preload-mpi.so: $(PRELOAD) host/preload/exports.map
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -shared -o $@ $(filter %.o,$^) -pthread -ldl \
		-Wl,--version-script=host/preload/exports.map

# h5pcc leaves its object file in the working folder, unless that is all it makes.
$(BUILD)/obj/particles.o: host/hdf5/particles.c Makefile
	@mkdir -p $(@D)
	$(H5PCC) -shlib $(OWN_CFLAGS) $(CFLAGS) -c $< -o $@

$(BUILD)/bin/opf-particles: $(BUILD)/obj/particles.o
	@mkdir -p $(@D)
	$(H5PCC) -shlib $(CFLAGS) $(LDFLAGS) -o $@ $^

$(BUILD)/lib/libopf.a: $(LIBRARY)
	@mkdir -p $(@D)
	rm -f $@
	$(AR) rcs $@ $^

$(BUILD)/lib/libopf.so: $(LIBRARY) host/lib/libopf.map
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -shared -o $@.1 $(LIBRARY) -pthread \
		-Wl,-soname,libopf.so.1,--version-script=host/lib/libopf.map
	ln -sf libopf.so.1 $@

$(BUILD)/include/opf.h: host/opf.h
	install -D -m 644 $< $@

.SECONDEXPANSION:
$(THREAD_TESTS): $$(call test_object,threaded,$$(@F)) \
		$(call objects,threaded,$(CORE_SOURCES) tests/support/fixture.c)
	@mkdir -p $(@D)
	$(CC) $(SANITIZE_THREADS) -pthread -o $@ $^ -lcmocka

$(FUZZERS): $(BUILD)/fuzz/%: $(BUILD)/fuzzed/tests/fuzz/%.o \
		$(call objects,fuzzed,$(CORE_SOURCES) auth/*.c \
			$(addprefix tests/support/,auth.c fixture.c script.c))
	@mkdir -p $(@D)
	$(FUZZ_CC) $(SANITIZE) -fsanitize=fuzzer -o $@ $^ -lcmocka

# The host of the fault test, which pytest runs.
$(BUILD)/tests/witness: $(call objects,sanitized,tests/witness/*.c $(LIBRARY_SOURCES))
	@mkdir -p $(@D)
	$(CC) $(SANITIZE) -pthread -o $@ $^

$(BUILD)/tests/test_distributions: $(call objects,sanitized,$(addprefix host/load/,arrivals.c \
	options.c sizes.c trace.c) host/zipf.c)
$(BUILD)/tests/test_balance: $(call objects,sanitized,host/lib/*.c os/*.c) \
	$(POOL:$(BUILD)/obj/%=$(BUILD)/sanitized/%)
$(TESTS): $$(call test_object,sanitized,$$(@F)) $(TEST_COMMON)
	@mkdir -p $(@D)
	$(CC) $(SANITIZE) -o $@ $^ -lcmocka -lm

.SECONDARY:
.DELETE_ON_ERROR:
-include $(shell find $(addprefix $(BUILD)/,obj sanitized threaded fuzzed) -name '*.d' 2>/dev/null)
