# How the target is compiled and linked against the SPDK that is installed in SPDK_PREFIX.

# Of its bdev modules only those that examine no device: see docs/reference/volumes.md.
PACKAGES := $(addprefix spdk_,event event_nvmf env_dpdk sock_posix keyring_file bdev_malloc \
	bdev_null bdev_delay bdev_error)
PACKAGE_FOLDER := $(dir $(firstword $(wildcard \
	$(addprefix $(SPDK_PREFIX)/,$(addsuffix /pkgconfig/spdk_nvmf.pc,lib lib64 lib/*)))))
ifeq ($(PACKAGE_FOLDER),)
$(error $(SPDK_PREFIX) has no lib/pkgconfig/spdk_nvmf.pc)
endif
LIBRARY_FOLDER := $(abspath $(PACKAGE_FOLDER)/..)
pkg_config = $(shell PKG_CONFIG_PATH=$(PACKAGE_FOLDER):$$PKG_CONFIG_PATH pkg-config $(1))

SPDK_LIBS := $(call pkg_config,--libs $(PACKAGES))
ifeq ($(SPDK_LIBS),)
$(error pkg-config does not find all of $(PACKAGES) in $(PACKAGE_FOLDER))
endif
# A static SPDK names ISA-L by its place in the source tree, though it installs a copy.
SYSTEM_LIBS := $(foreach word,$(call pkg_config,--libs --static spdk_syslibs), \
	$(or $(wildcard $(LIBRARY_FOLDER)/$(notdir $(word))),$(word)))

# Modules register themselves from constructors, so nothing refers to them.
ifneq ($(wildcard $(LIBRARY_FOLDER)/libspdk_nvmf.so),)
# An old-style path also serves the libraries' own needs.
TARGET_LIBS := -Wl,--no-as-needed $(SPDK_LIBS) -Wl,--as-needed $(SYSTEM_LIBS) \
	-Wl,--disable-new-dtags $(patsubst -L%,-Xlinker -rpath=%,$(filter -L%,$(SPDK_LIBS)))
else
TARGET_LIBS := -Wl,--whole-archive,-Bstatic $(SPDK_LIBS) -Wl,-Bdynamic,--no-whole-archive \
	$(SYSTEM_LIBS)
endif

$(TARGET): OWN_CFLAGS += $(patsubst -I%,-isystem %,$(call pkg_config,--cflags-only-I spdk_nvmf))
