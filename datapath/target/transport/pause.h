/*
 * Pauses a volume's hosts. Their requests wait in their tenants' queues, as they would for a cap,
 * so the hosts see only a delay. All of these run on the main core.
 */
#ifndef OPF_PAUSE_H
#define OPF_PAUSE_H

#include "core/wire/nvme.h"
#include "target/volume/volume.h"

struct opf_pause {
	struct opf_volume *volume;
	opf_done_fn done;
	void *argument;

	char subnqn[OPF_NQN_MAX + 1]; /* Empty if no subsystem has the volume. */
	struct opf_core_iter iter;
	struct spdk_poller *poller;
	uint64_t deadline_ns;
	bool is_executing;
	struct opf_shared_scheduler *shared_scheduler;
};

/* Why its hosts cannot be paused, or NULL. */
const char *opf_pause_why_not(const struct opf_volume *volume);

/* `done` fires once none of their requests is in the device, or with -ETIMEDOUT. */
void opf_pause_begin(struct opf_pause *pause);
/* It follows each opf_pause_begin(). The hosts go on with whichever device the volume has now. */
void opf_pause_end(struct opf_pause *pause);

#endif
