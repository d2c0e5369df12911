/*
 * A copy of what the I/O path must know of each namespace. SPDK's own may be freed by the main core
 * at any time that a request is not with SPDK.
 *
 * A request that SPDK holds through a pause finds the namespace that it was prepared for, or none:
 * a pause adds or removes one, and SPDK lets the request go before the next.
 */
#ifndef OPF_NAMESPACES_H
#define OPF_NAMESPACES_H

#include <stdatomic.h>

#include "spdk/nvmf.h"

#define OPF_ANY_CORE UINT32_MAX

struct opf_namespace {
	uint32_t nsid; /* 0 if there is none. */
	uint32_t block_size;
	uint32_t core; /* Its volume's, if it is the subsystem's first; or else OPF_ANY_CORE. */
	uint16_t acwu; /* The most blocks in a fused Compare and Write. */
	bool is_volume;
	bool fills_reads; /* As opf_volume_fills_reads(). */
	uint8_t access;	  /* What a reservation leaves to the host that has looked it up. */
};

/* The last that a connection has looked up. */
struct opf_namespace_cache {
	uint64_t generation;
	struct opf_namespace found;
};

extern _Atomic uint64_t opf_namespaces_generation;

/* On the main core. Without memory the subsystem seems to have none until the next call. */
void opf_namespaces_refresh(struct spdk_nvmf_subsystem *subsystem);

/* From any core. */
void opf_namespace_look_up(struct opf_namespace_cache *cache,
			   const struct spdk_nvmf_subsystem *subsystem, uint32_t nsid,
			   const uint8_t hostid[16]);

/* On the main core, and NULL if there is none. An `nsid` of 0 stands for the first. */
struct spdk_nvmf_subsystem *opf_namespaces_subsystem(const char *subnqn);
struct spdk_bdev *opf_namespaces_bdev(const char *subnqn, uint32_t nsid);

static inline bool opf_namespace_is_cached(const struct opf_namespace_cache *cache, uint32_t nsid)
{
	return cache->found.nsid == nsid && cache->generation == opf_namespaces_generation;
}

#endif
