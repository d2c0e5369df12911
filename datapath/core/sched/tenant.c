#include "core/sched/tenant.h"

#include <stdlib.h>
#include <string.h>

#define SPILL_LIMIT (128 * OPF_MIB)

uint32_t opf_default_latency_budget(enum opf_class class)
{
	return class == OPF_CLASS_LATENCY ? 8 : 2;
}

void opf_tenant_init(struct opf_tenant *tenant, struct opf_scheduler *scheduler)
{
	memset(tenant, 0, sizeof(*tenant));
	tenant->class = OPF_CLASS_THROUGHPUT;
	tenant->window = OPF_DEFAULT_WINDOW;
	tenant->weight = tenant->surcharge = 1;
	tenant->latency_budget = opf_default_latency_budget(tenant->class);
	tenant->spill_limit = SPILL_LIMIT;
	tenant->scheduler = scheduler;
	for (int priority = 0; priority < OPF_QUEUE_PRIORITIES; priority++)
		TAILQ_INIT(&tenant->queues[priority]);
	TAILQ_INIT(&tenant->ready);
	opf_tenant_share(tenant, &tenant->own);
}

void opf_tenant_share(struct opf_tenant *tenant, struct opf_shared_tenant *shared)
{
	tenant->shared = shared;
	tenant->iops_cap.shared_paid_ns = &shared->iops_paid_ns;
	tenant->bytes_cap.shared_paid_ns = &shared->bytes_paid_ns;
}

void opf_tenant_move(struct opf_tenant *tenant, struct opf_scheduler *scheduler)
{
	if (scheduler != tenant->scheduler) {
		tenant->credited = tenant->deficit = tenant->tag = 0;
		tenant->shared->tag = 0;
	}
	tenant->scheduler = scheduler;
}

void opf_tenant_stats_add(struct opf_tenant_stats *total, const struct opf_tenant_stats *more,
			  bool histograms)
{
	total->ios += more->ios;
	total->errors += more->errors;
	total->reads += more->reads;
	total->writes += more->writes;
	total->bytes_read += more->bytes_read;
	total->bytes_written += more->bytes_written;
	total->completions += more->completions;
	total->ls_ios += more->ls_ios;
	total->demoted += more->demoted;
	total->throttled += more->throttled;
	total->device_ns += more->device_ns;
	total->transfer_ns += more->transfer_ns;
	if (histograms) {
		opf_histogram_merge(&total->ls_latency, &more->ls_latency);
		opf_histogram_merge(&total->tc_latency, &more->tc_latency);
	}
}

bool opf_request_take_buffer(struct opf_request *req, struct opf_pool *pool, size_t *account)
{
	uint8_t *buffer;

	if (req->account || !req->length || opf_request_is_direct(req))
		return true;
	buffer = opf_pool_get(pool, account, req->length);
	if (!buffer)
		return false;
	if (req->data) {
		memcpy(buffer, req->data, req->length);
		opf_request_drop_buffer(req, pool);
	}
	req->data = buffer;
	req->capacity = req->length;
	req->account = account;
	return true;
}

void opf_request_drop_buffer(struct opf_request *req, struct opf_pool *pool)
{
	opf_request_end_zcopy(req);
	if (req->account)
		opf_pool_put(pool, req->account, req->data, req->capacity);
	else if (!opf_request_is_direct(req))
		free(req->data);
	if (req->spilled)
		*req->spilled -= req->capacity;
	req->data = NULL;
	req->account = req->spilled = NULL;
}
