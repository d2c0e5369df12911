#include "host/spdk/nvme_opf.h"

#include "host/spdk/driver.h"

SPDK_STATIC_ASSERT(SPDK_NVME_OPF_MAX_WINDOW == OPF_MAX_DEPTH, "a window can fill a queue");

int spdk_nvme_opf_qpair_set_window(struct spdk_nvme_qpair *qpair, uint32_t window)
{
	if (qpair->trtype != SPDK_NVME_TRANSPORT_TCP)
		return -ENOTSUP;
	if (window > SPDK_NVME_OPF_MAX_WINDOW)
		return -EINVAL;
	nvme_opf_qpair(qpair)->channel.queue.window = window;
	return 0;
}

int spdk_nvme_opf_qpair_get_status(struct spdk_nvme_qpair *qpair,
				   struct spdk_nvme_opf_status *status)
{
	const struct opf_queue *queue;

	if (qpair->trtype != SPDK_NVME_TRANSPORT_TCP)
		return -ENOTSUP;
	queue = &nvme_opf_qpair(qpair)->channel.queue;
	*status = (struct spdk_nvme_opf_status){
		.negotiated = queue->opf,
		.window = opf_queue_window(queue),
		.completions = queue->completions,
	};
	return 0;
}

bool spdk_nvme_opf_qpair_has_shm(struct spdk_nvme_qpair *qpair)
{
	return qpair->trtype == SPDK_NVME_TRANSPORT_TCP &&
	       nvme_opf_qpair(qpair)->channel.queue.region;
}

void *spdk_nvme_opf_qpair_alloc(struct spdk_nvme_qpair *qpair, size_t size)
{
	if (qpair->trtype != SPDK_NVME_TRANSPORT_TCP)
		return NULL;
	return opf_buffers_alloc(&nvme_opf_qpair(qpair)->channel, size);
}

void spdk_nvme_opf_qpair_free(struct spdk_nvme_qpair *qpair, void *buffer)
{
	if (qpair->trtype == SPDK_NVME_TRANSPORT_TCP)
		opf_buffers_free(&nvme_opf_qpair(qpair)->channel, buffer);
}
