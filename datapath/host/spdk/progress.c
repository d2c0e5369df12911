/* Polling a qpair: its socket, its completions and its timeouts. */
#include "host/spdk/driver.h"

/*
 * At most this much of a pause between polls counts against the target. The rest is the
 * application's time.
 */
#define LONGEST_PAUSE_MS 1000

/* Only a silent target times out here, so any completion restarts the timeouts of all commands. */
static void nvme_opf_qpair_check_silence(struct nvme_opf_qpair *oq, uint64_t elapsed_ms)
{
	struct opf_queue *queue = &oq->channel.queue;
	uint32_t timeout_ms = oq->base.ctrlr->opts.admin_timeout_ms;

	if (queue->completions != oq->checked_completions)
		opf_queue_restart_timeouts(queue);
	else if (timeout_ms)
		opf_queue_check_timeouts(queue, spdk_min(elapsed_ms, LONGEST_PAUSE_MS), timeout_ms);
	oq->checked_completions = queue->completions;
}

static int nvme_opf_request_check_timeout(struct nvme_request *req, void *process)
{
	nvme_request_check_timeout(req, req->cmd.cid, process, spdk_get_ticks());
	return 0;
}

/* For spdk_nvme_ctrlr_register_timeout_callback(). */
static void nvme_opf_qpair_report_timeouts(struct spdk_nvme_qpair *qpair)
{
	struct spdk_nvme_ctrlr *ctrlr = qpair->ctrlr;
	struct spdk_nvme_ctrlr_process *process;

	if (!ctrlr->timeout_enabled || ctrlr->state != NVME_CTRLR_STATE_READY ||
	    nvme_qpair_get_state(qpair) != NVME_QPAIR_ENABLED)
		return;
	process = qpair->active_proc ?: nvme_ctrlr_get_current_process(ctrlr);
	if (process && process->timeout_cb_fn)
		nvme_opf_requests_iterate(qpair, nvme_opf_request_check_timeout, process);
}

/* Completes what is left as the driver does for any disconnect, refusing what callbacks submit. */
static int nvme_opf_qpair_give_up(struct nvme_opf_qpair *oq)
{
	struct spdk_nvme_qpair *qpair = &oq->base;
	const struct opf_queue *queue = &oq->channel.queue;

	if (nvme_qpair_get_state(qpair) == NVME_QPAIR_DISCONNECTED)
		return -ENXIO;
	SPDK_ERRLOG("queue %u of %s: %s\n", qpair->id, qpair->ctrlr->trid.subnqn, queue->why);
	qpair->transport_failure_reason = SPDK_NVME_QPAIR_FAILURE_REMOTE;
	nvme_ctrlr_disconnect_qpair(qpair);
	return -ENXIO;
}

int32_t nvme_opf_qpair_poll(struct spdk_nvme_qpair *qpair, uint32_t max_completions)
{
	struct nvme_opf_qpair *oq = nvme_opf_qpair(qpair);
	struct opf_queue *queue = &oq->channel.queue;
	uint64_t now = spdk_get_ticks(), ticks_per_ms = spdk_get_ticks_hz() / 1000;
	uint64_t elapsed = now - oq->checked_at;
	bool due = elapsed >= OPF_TICK_MS * ticks_per_ms;
	uint32_t count = 0;

	if (due)
		opf_channel_check(&oq->channel, false);
	/* An idle queue has nothing to read but the end of its connection. */
	if (queue->active || due)
		opf_channel_receive(&oq->channel);
	if (due) {
		oq->checked_at = now;
		nvme_opf_qpair_check_silence(oq, elapsed / ticks_per_ms);
	}
	if (!queue->error)
		count = nvme_opf_requests_reap(oq, max_completions ?: INT32_MAX, false);
	if (due && !queue->error)
		nvme_opf_qpair_report_timeouts(qpair);
	if (!queue->error) {
		opf_queue_flush(queue, false);
		opf_channel_send(&oq->channel);
	}
	return queue->error ? nvme_opf_qpair_give_up(oq) : (int32_t)count;
}
