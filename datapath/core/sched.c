#include "core/sched.h"

#include <stdlib.h>
#include <string.h>

void opf_device_init(struct opf_device *device)
{
	*device = (struct opf_device){.tc_limit = OPF_DEFAULT_TC_LIMIT};
	TAILQ_INIT(&device->tenants);
}

uint32_t opf_default_latency_budget(enum opf_class class)
{
	return class == OPF_CLASS_LATENCY ? 8 : 2;
}

void opf_tenant_init(struct opf_tenant *tenant, struct opf_device *device)
{
	memset(tenant, 0, sizeof(*tenant));
	tenant->class = OPF_CLASS_THROUGHPUT;
	tenant->window = OPF_DEFAULT_WINDOW;
	tenant->weight = 1;
	tenant->latency_budget = opf_default_latency_budget(tenant->class);
	tenant->device = device;
	TAILQ_INIT(&tenant->queue);
	TAILQ_INIT(&tenant->ready);
}

void opf_tenant_stats_add(struct opf_tenant_stats *total, const struct opf_tenant_stats *more,
			  bool histograms)
{
	total->ios += more->ios;
	total->errors += more->errors;
	total->bytes_read += more->bytes_read;
	total->bytes_written += more->bytes_written;
	total->completions += more->completions;
	total->ls_ios += more->ls_ios;
	total->demoted += more->demoted;
	total->throttled += more->throttled;
	if (histograms) {
		opf_histogram_merge(&total->ls_latency, &more->ls_latency);
		opf_histogram_merge(&total->tc_latency, &more->tc_latency);
	}
}

bool opf_request_take_buffer(struct opf_request *req, struct opf_pool *pool, size_t *account)
{
	uint8_t *buffer;

	if (req->account || !req->length)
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
	if (req->account)
		opf_pool_put(pool, req->account, req->data, req->capacity);
	else
		free(req->data);
	if (req->spilled)
		*req->spilled -= req->capacity;
	req->data = NULL;
	req->account = req->spilled = NULL;
}

static struct opf_request *first(struct opf_tenant *tenant)
{
	struct opf_request *req = TAILQ_FIRST(&tenant->ready);

	return req ? req : TAILQ_FIRST(&tenant->queue);
}

static struct opf_request_list *list_of(struct opf_tenant *tenant, const struct opf_request *req)
{
	return req->state == OPF_REQ_READY ? &tenant->ready : &tenant->queue;
}

void opf_sched_enqueue(struct opf_tenant *tenant, struct opf_request *req,
		       enum opf_request_state state)
{
	if (!first(tenant)) {
		/* Debt outlives an idle spell; credit does not. */
		tenant->deficit = opf_min(tenant->deficit, 0);
		TAILQ_INSERT_TAIL(&tenant->device->tenants, tenant, link);
		tenant->device->backlogged++;
	}
	req->state = state;
	TAILQ_INSERT_TAIL(list_of(tenant, req), req, link);
}

void opf_sched_remove(struct opf_tenant *tenant, struct opf_request *req)
{
	TAILQ_REMOVE(list_of(tenant, req), req, link);
	if (!first(tenant)) {
		TAILQ_REMOVE(&tenant->device->tenants, tenant, link);
		tenant->device->backlogged--;
	}
}

static void end_turn(struct opf_device *device, struct opf_tenant *tenant)
{
	TAILQ_REMOVE(&device->tenants, tenant, link);
	TAILQ_INSERT_TAIL(&device->tenants, tenant, link);
}

/* Of the tenants that could start something now. */
static uint32_t top_weight(const struct opf_device *device, uint64_t now_ns)
{
	const struct opf_tenant *tenant;
	uint32_t top = 1;

	TAILQ_FOREACH(tenant, &device->tenants, link) {
		if (tenant->weight > top && opf_tenant_under_caps(tenant, now_ns))
			top = tenant->weight;
	}
	return top;
}

static bool must_wait(struct opf_tenant *tenant, struct opf_request *req, uint64_t now_ns)
{
	if (tenant->clearing && opf_request_clears(req))
		return true;
	if (req->state == OPF_REQ_READY || opf_tenant_under_caps(tenant, now_ns))
		return false;
	tenant->stats.throttled += !req->throttled;
	req->throttled = true;
	return true;
}

struct opf_request *opf_sched_next(struct opf_device *device, struct opf_pool *pool,
				   uint32_t quantum, uint64_t now_ns)
{
	uint32_t blocked = 0, top = 0;

	while (blocked < device->backlogged && device->tc_executing < device->tc_limit) {
		struct opf_tenant *tenant = TAILQ_FIRST(&device->tenants);
		struct opf_request *req = first(tenant);

		if (must_wait(tenant, req, now_ns)) {
			blocked++;
			end_turn(device, tenant);
			continue;
		}
		if (req->state == OPF_REQ_READY) {
			opf_sched_remove(tenant, req);
			return req;
		}
		if (tenant->deficit <= 0) {
			top = top ?: top_weight(device, now_ns);
			tenant->deficit += opf_max((uint64_t)quantum * tenant->weight / top, 1u);
		}
		if (tenant->deficit <= 0) {
			blocked = 0;
		} else if (opf_request_take_buffer(req, pool, &tenant->held[OPF_ACCOUNT_TC])) {
			opf_tenant_charge(tenant, req, now_ns);
			tenant->deficit -= opf_sched_cost(req);
			if (tenant->deficit <= 0)
				end_turn(device, tenant);
			opf_sched_remove(tenant, req);
			return req;
		} else {
			blocked++;
		}
		end_turn(device, tenant);
	}
	return NULL;
}
