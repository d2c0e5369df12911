# Builds the parts of SPDK that we use, with SPDK's own makefiles and flags, into PREFIX:
# include/, lib/, and in private/ the NVMe driver's own headers and perf's source.

HERE := $(patsubst %/,%,$(dir $(abspath $(lastword $(MAKEFILE_LIST)))))
WORK ?= $(HERE)/../build/spdk-work
PREFIX ?= $(HERE)/../build/spdk
ARCHIVE ?= $(HERE)/../build/spdk-source.tar.gz
# The oldest CPU that DPDK accepts. SPDK's default, native, breaks a build copied to another node.
MARCH ?= nehalem
# DPDK's own are 128 and 4. SPDK's sets of cores, and the C library's, hold no more than 1,024.
LIMITS := -Dmax_lcores=1024 -Dmax_numa_nodes=64

TREE := $(abspath $(WORK))
PATCHES := $(sort $(wildcard $(HERE)/patches/*.patch))
DIRS := $(shell . $(HERE)/pin && printf '%s\n' $$SPDK_PATHS | grep -E '^(lib|module)/')
STAMPS := $(DIRS:%=$(TREE)/%/.built)
# SPDK's makefiles stamp the binaries with the commit of any git checkout above them.
SUBMAKE = GIT_DIR=/nonexistent $(MAKE)

$(PREFIX)/.installed: $(STAMPS)
	rm -rf $(PREFIX)
	mkdir -p $(PREFIX)/include $(PREFIX)/lib $(PREFIX)/private
	cp -r $(TREE)/include/spdk $(PREFIX)/include/
	cp $(TREE)/build/lib/*.a $(TREE)/dpdk/build/lib/*.a $(PREFIX)/lib/
	cp -r $(TREE)/include/spdk_internal $(TREE)/lib/nvme/nvme_internal.h \
		$(TREE)/examples/nvme/perf/perf.c $(PREFIX)/private/
	cp $(TREE)/LICENSE $(PREFIX)/
	touch $@

$(ARCHIVE): $(HERE)/pin
	mkdir -p $(@D)
	sh $(HERE)/fetch.sh $@

# Writes what SPDK's ./configure would, without its probes for parts that we leave out.
$(TREE)/.configured: $(ARCHIVE) $(PATCHES) $(HERE)/Makefile
	rm -rf $(TREE)
	mkdir -p $(TREE)/build/lib
	tar -xf $(ARCHIVE) -C $(TREE) --no-same-owner --strip-components=3
	for patch in $(PATCHES); do patch -d $(TREE) -p1 --fuzz=0 <$$patch || exit 1; done
	printf '%s\n' CONFIG_ARCH=$(MARCH) CONFIG_ENV=$(TREE)/lib/env_dpdk \
		CONFIG_DPDK_DIR=$(TREE)/dpdk/build CONFIG_NVME_CUSE=n CONFIG_FUSE=n \
		>$(TREE)/mk/config.mk
	printf '%s\n' 'CC=$(CC)' CCAR=$(AR) CC_TYPE=gcc >$(TREE)/mk/cc.mk
	echo '/* No optional feature is enabled. */' >$(TREE)/include/spdk/config.h
	touch $@

$(TREE)/.dpdk: $(TREE)/.configured
	rm -rf $(TREE)/dpdk/objects
	cd $(TREE)/dpdk && CC='$(CC)' meson setup objects --prefix=$(TREE)/dpdk/build --libdir=lib \
		-Dmachine=$(MARCH) $(LIMITS) -Denable_kmods=false -Dc_args='-fPIC -fcommon -w'
	env -u MAKEFLAGS ninja -C $(TREE)/dpdk/objects install
	touch $@

$(TREE)/lib/env_dpdk/.built: $(TREE)/.dpdk

$(STAMPS): $(TREE)/.configured
	+$(SUBMAKE) -C $(@D)
	touch $@

.DELETE_ON_ERROR:
