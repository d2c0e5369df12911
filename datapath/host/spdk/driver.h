/* The transport "TCP" of SPDK's NVMe driver, built on core/host/queue.h. */
#ifndef NVME_OPF_DRIVER_H
#define NVME_OPF_DRIVER_H

#include "nvme_internal.h"

#include "host/lib/host.h"

/* A request that the transport has taken. */
struct nvme_opf_slot {
	struct nvme_request *req; /* NULL once it has completed. */
	void *data;
	bool bounced; /* `data` is our contiguous copy of a scattered payload. */
};

struct nvme_opf_qpair {
	struct spdk_nvme_qpair base;
	/* While there is no connection, its queue has failed. */
	struct opf_channel channel;
	uint16_t depth;

	struct nvme_opf_slot *slots; /* One for each of the queue's commands. */
	/* Waits here for its second half, so that nothing is written between them. */
	struct nvme_opf_slot fused_first;
	/* Never sent. The next poll completes each with the status in its `cpl`. */
	STAILQ_HEAD(, nvme_request) refused;

	uint64_t checked_at;	      /* In SPDK's ticks. */
	uint64_t checked_completions; /* The queue's count at that time. */
};

static inline struct nvme_opf_qpair *nvme_opf_qpair(struct spdk_nvme_qpair *qpair)
{
	return SPDK_CONTAINEROF(qpair, struct nvme_opf_qpair, base);
}

/* qpair.c */
/* `entries` counts as NVMe does: one more than can be outstanding. Logs why it returns NULL. */
struct spdk_nvme_qpair *nvme_opf_qpair_create(struct spdk_nvme_ctrlr *ctrlr, uint16_t qid,
					      uint32_t entries, enum spdk_nvme_qprio qprio,
					      uint32_t requests);
int nvme_opf_qpair_delete(struct spdk_nvme_ctrlr *ctrlr, struct spdk_nvme_qpair *qpair);
/* Blocks until the target has answered Connect, for at most `admin_timeout_ms` a step. */
int nvme_opf_qpair_connect(struct spdk_nvme_ctrlr *ctrlr, struct spdk_nvme_qpair *qpair);
/* Fires no callback: the driver aborts the requests next. */
void nvme_opf_qpair_disconnect(struct spdk_nvme_ctrlr *ctrlr, struct spdk_nvme_qpair *qpair);

/* request.c */
/* Returns 0, and the callback will fire once; or -EAGAIN, and the driver keeps the request. */
int nvme_opf_request_submit(struct spdk_nvme_qpair *qpair, struct nvme_request *req);
/* Fires the callbacks of at most `max` finished requests, and returns their number. */
uint32_t nvme_opf_requests_reap(struct nvme_opf_qpair *oq, uint32_t max, bool dnr);
/* Fails the queue, since the target could otherwise still use the buffers, and completes all. */
void nvme_opf_requests_abort(struct spdk_nvme_qpair *qpair, uint32_t dnr);
void nvme_opf_requests_abort_aers(struct spdk_nvme_qpair *qpair);
/* Visits the requests that have a command ID, until `visit` returns other than 0. */
int nvme_opf_requests_iterate(struct spdk_nvme_qpair *qpair,
			      int (*visit)(struct nvme_request *req, void *arg), void *arg);

/* payload.c */
/* Sets the slot's `data` from its request. Returns 0, or the generic status code of a failure. */
int nvme_opf_payload_map(struct nvme_opf_slot *slot);
/* Hands over what was read if the request `succeeded`. Returns as above. */
int nvme_opf_payload_unmap(const struct nvme_opf_slot *slot, bool succeeded);

/* progress.c */
/* Returns the number of completions, or -ENXIO once it has disconnected a failed qpair. */
int32_t nvme_opf_qpair_poll(struct spdk_nvme_qpair *qpair, uint32_t max_completions);

/* group.c */
struct spdk_nvme_transport_poll_group *nvme_opf_group_create(void);
int nvme_opf_group_destroy(struct spdk_nvme_transport_poll_group *tgroup);
int nvme_opf_group_add(struct spdk_nvme_transport_poll_group *tgroup,
		       struct spdk_nvme_qpair *qpair);
int nvme_opf_group_remove(struct spdk_nvme_transport_poll_group *tgroup,
			  struct spdk_nvme_qpair *qpair);
/* The driver is about to move `qpair` between the group's connected and disconnected lists. */
int nvme_opf_group_move(struct spdk_nvme_qpair *qpair);
int64_t nvme_opf_group_poll(struct spdk_nvme_transport_poll_group *tgroup, uint32_t max_per_qpair,
			    spdk_nvme_disconnected_qpair_cb disconnected);

#endif
