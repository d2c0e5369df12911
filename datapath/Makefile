# make          SPDK, the target and the host side, into BUILD
# make host     only libopf and opf-load, which need no SPDK
# make test     the core's tests, under AddressSanitizer and UndefinedBehaviorSanitizer

BUILD ?= build
# Where spdk/Makefile has put SPDK. It is built there unless it is given.
SPDK ?= $(BUILD)/spdk

CFLAGS ?= -O2 -g
OWN_CFLAGS := -std=gnu11 -Wall -Wextra -Werror -D_GNU_SOURCE -I. -fPIC -fno-strict-aliasing \
	-fno-semantic-interposition -fstack-protector -pthread -MMD -MP
SANITIZE := -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all

objects = $(patsubst %.c,$(BUILD)/$(1)/%.o,$(wildcard $(2)))
CORE := $(call objects,obj,core/*.c)
LIBRARY := $(call objects,obj,host/lib/*.c core/queue*.c core/tuner*.c core/reader.c core/writer.c core/crc32c.c)
LOAD := $(call objects,obj,host/load/*.c)
TARGET := $(call objects,obj,target/*.c)
TEST_COMMON := $(call objects,sanitized,core/*.c tests/support/*.c)
TESTS := $(patsubst tests/%.c,$(BUILD)/tests/%,$(wildcard tests/test_*.c))

# These register themselves from constructors, so nothing refers to them.
SPDK_WHOLE := $(addprefix -lspdk_,nvmf bdev bdev_rpc bdev_malloc bdev_null bdev_delay bdev_error \
	accel sock sock_posix app_rpc event_accel event_bdev event_nvmf event_sock event_vmd) \
	$(addprefix -lrte_,eal mempool mempool_ring bus_pci)
SPDK_REST := $(addprefix -lspdk_,event nvme vmd env_dpdk thread trace notify conf rpc jsonrpc json \
	util log) $(addprefix -lrte_,ring mbuf pci kvargs telemetry)

.PHONY: all host target test clean
all: host target
host: $(BUILD)/bin/opf-load $(BUILD)/lib/libopf.a $(BUILD)/lib/libopf.so $(BUILD)/include/opf.h
target: $(BUILD)/bin/opf-target $(BUILD)/bin/spdk-perf

test: $(TESTS)
	@failed=0; for test in $^; do echo $$test; $$test || failed=1; done; exit $$failed

clean:
	rm -rf $(BUILD)

$(BUILD)/spdk/.installed: $(wildcard spdk/pin spdk/Makefile spdk/patches/*)
	$(MAKE) -C spdk PREFIX=$(abspath $(@D)) WORK=$(abspath $(BUILD))/spdk-work \
		ARCHIVE=$(abspath $(BUILD))/spdk-source.tar.gz

$(TARGET): OWN_CFLAGS += -isystem $(SPDK)/include
$(TARGET): $(SPDK)/.installed

$(BUILD)/obj/%.o: %.c Makefile
	@mkdir -p $(@D)
	$(CC) $(OWN_CFLAGS) $(CFLAGS) -c $< -o $@

$(BUILD)/sanitized/%.o: %.c Makefile
	@mkdir -p $(@D)
	$(CC) $(OWN_CFLAGS) $(SANITIZE) -c $< -o $@

$(BUILD)/bin/opf-target: $(TARGET) $(CORE)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ -L$(SPDK)/lib -Wl,--start-group \
		-Wl,--whole-archive $(SPDK_WHOLE) -Wl,--no-whole-archive $(SPDK_REST) -Wl,--end-group \
		-pthread -laio -lnuma -luuid -ldl -lrt -lm

$(BUILD)/bin/spdk-perf: $(SPDK)/.installed
	install -D $(SPDK)/bin/spdk-perf $@

$(BUILD)/bin/opf-load: $(LOAD) $(BUILD)/lib/libopf.a
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^

$(BUILD)/lib/libopf.a: $(LIBRARY)
	@mkdir -p $(@D)
	rm -f $@
	$(AR) rcs $@ $^

$(BUILD)/lib/libopf.so: $(LIBRARY) host/lib/libopf.map
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -shared -o $@.1 $(LIBRARY) \
		-Wl,-soname,libopf.so.1,--version-script=host/lib/libopf.map
	ln -sf libopf.so.1 $@

$(BUILD)/include/opf.h: host/opf.h
	install -D -m 644 $< $@

$(BUILD)/tests/%: $(BUILD)/sanitized/tests/%.o $(TEST_COMMON)
	@mkdir -p $(@D)
	$(CC) $(SANITIZE) -o $@ $^ -lcmocka

.SECONDARY:
.DELETE_ON_ERROR:
-include $(shell find $(BUILD)/obj $(BUILD)/sanitized -name '*.d' 2>/dev/null)
