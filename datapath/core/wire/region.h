/* The memory that one I/O queue's host and target share, and how they agree on it. */
#ifndef OPF_REGION_H
#define OPF_REGION_H

#include "core/wire/ring.h"

#define OPF_PAGE (4 * OPF_KIB)
#define OPF_SECRET_SIZE 16

enum opf_channel_kind {
	OPF_CHANNEL_AUTO,
	OPF_CHANNEL_TCP,
	OPF_CHANNEL_SHM,
	OPF_CHANNEL_KINDS,
};

static inline const char *opf_channel_name(enum opf_channel_kind kind)
{
	return kind == OPF_CHANNEL_TCP ? "tcp" : kind == OPF_CHANNEL_SHM ? "shm" : "auto";
}

enum opf_refusal {
	OPF_REFUSAL_NONE,
	OPF_REFUSAL_POLICY,
	OPF_REFUSAL_SIZE,
	OPF_REFUSAL_RESOURCES,
};

/* The data of OPF_FABRICS_OFFER, whose dwords 10 and 11 ask for a data area of that size. */
struct opf_offer {
	uint64_t socket_id; /* Names the target's local socket. */
	uint32_t ring_size;
	uint8_t refusal;
	uint8_t required; /* The tenant may not use TCP. */
	uint8_t reserved[18];
	/* On that socket the host sends the key, and the target answers with the proof. */
	uint8_t key[OPF_SECRET_SIZE], proof[OPF_SECRET_SIZE];
};
_Static_assert(sizeof(struct opf_offer) == 64, "an offer");

/* A page for the rings' words, the two rings, and the data area. */
struct opf_region {
	uint8_t *base, *data;
	size_t data_size;
	struct opf_ring commands, responses;
	uint64_t canary; /* 0, or what the host has written to tell that the memory is there. */
};

/* 0 if that overflows. */
static inline size_t opf_whole_pages(size_t size)
{
	return (size + OPF_PAGE - 1) / OPF_PAGE * OPF_PAGE;
}

static inline size_t opf_region_size(uint32_t ring_size, size_t data_size)
{
	return OPF_PAGE + 2 * (size_t)ring_size + data_size;
}

static inline struct opf_region opf_region_at(uint8_t *base, uint32_t ring_size, size_t data_size)
{
	struct opf_ring_words *words = (struct opf_ring_words *)base;

	return (struct opf_region){
		.base = base,
		.data = base + opf_region_size(ring_size, 0),
		.data_size = data_size,
		.commands = {&words[0], base + OPF_PAGE, ring_size, 0},
		.responses = {&words[1], base + OPF_PAGE + ring_size, ring_size, 0},
	};
}

static inline _Atomic uint64_t *opf_region_canary(const struct opf_region *region)
{
	return (void *)(region->base + 2 * sizeof(struct opf_ring_words));
}

/*
 * For a device's memory. Once that is unplugged, loads from its addresses give zeros, ones or
 * another device's bytes, and nothing faults. `canary` is random, and not 0.
 */
static inline void opf_region_set_canary(struct opf_region *region, uint64_t canary)
{
	*opf_region_canary(region) = region->canary = canary;
}

/* If not, all earlier loads from the region were good. */
static inline bool opf_region_is_unplugged(const struct opf_region *region)
{
	if (!region->canary)
		return false;
	/* Orders those loads before the canary's. */
	atomic_thread_fence(memory_order_acquire);
	return *opf_region_canary(region) != region->canary;
}

static inline bool opf_region_holds(const struct opf_region *region, uint64_t offset,
				    uint64_t length)
{
	return offset <= region->data_size && length <= region->data_size - offset;
}

#endif
