/* What a core has of the tenants that it serves and of their devices. No other core touches it. */
#ifndef OPF_SEATS_H
#define OPF_SEATS_H

#include "core/sched/sched.h"
#include "core/wire/region.h"

struct opf_policy {
	enum opf_class class;
	enum opf_channel_kind channel;
	uint16_t window, weight;
	uint32_t latency_budget, p99_target_us;
	uint64_t max_iops, max_bytes_per_s;
};

/* A tenant's queues and counts on one core. It has a seat on each that its device has been on. */
struct opf_seat {
	struct opf_tenant tenant;
	uint64_t id;	      /* Its entry's. */
	uint32_t connections; /* Open I/O queues. */
	uint32_t links;	      /* Those, and any that are connecting or not gone yet. */
	enum opf_channel_kind channel;
	uint32_t shm_connections;
	uint64_t shared_bytes; /* The data areas of its regions. */
	bool deleted;
	TAILQ_ENTRY(opf_seat) link;
};

TAILQ_HEAD(opf_seat_list, opf_seat);

/* All that a core needs from the main one to seat a new I/O queue's tenant. */
struct opf_ticket {
	uint64_t id;
	struct opf_policy policy;
	char device[]; /* The bdev's name. */
};

struct opf_seat *opf_seats_find(uint64_t id);

/* NULL if out of memory. */
struct opf_seat *opf_seats_acquire(const struct opf_ticket *ticket);
void opf_seat_release(struct opf_seat *seat);
void opf_seat_set_policy(struct opf_seat *seat, const struct opf_policy *policy);

/* Connections that it still has keep it until they end. */
void opf_seat_delete(struct opf_seat *seat);

/* Finds or adds this core's scheduler for the bdev `name`. NULL if out of memory. */
struct opf_device *opf_devices_get(const char *name);

#endif
