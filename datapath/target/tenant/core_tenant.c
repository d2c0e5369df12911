#include "target/tenant/core_tenant.h"

#include "target/transport/transport.h"

struct named_device {
	struct opf_device device;
	char name[];
};

struct opf_device *opf_devices_get(const char *name)
{
	struct named_device *named;
	struct opf_device *device;

	TAILQ_FOREACH(device, &opf_core.engine.devices, link) {
		if (strcmp(opf_container_of(device, struct named_device, device)->name, name) == 0)
			return device;
	}
	named = malloc(sizeof(*named) + strlen(name) + 1);
	if (!named)
		return NULL;
	opf_device_init(&named->device);
	strcpy(named->name, name);
	opf_engine_add_device(&opf_core.engine, &named->device);
	return &named->device;
}

struct opf_seat *opf_seats_find(uint64_t id)
{
	struct opf_seat *seat;

	TAILQ_FOREACH(seat, &opf_core.seats, link) {
		if (seat->id == id)
			break;
	}
	return seat;
}

void opf_seat_set_policy(struct opf_seat *seat, const struct opf_policy *policy)
{
	struct opf_tenant *tenant = &seat->tenant;

	seat->channel = policy->channel;
	tenant->class = policy->class;
	tenant->window = policy->window;
	tenant->weight = policy->weight;
	tenant->latency_budget = policy->latency_budget;
	opf_goal_set(&tenant->goal, policy->p99_target_us * OPF_NS_PER_US);
	opf_cap_set(&tenant->iops_cap, policy->max_iops);
	opf_cap_set(&tenant->bytes_cap, policy->max_bytes_per_s);
}

/* A change to the policy that the ticket does not have is on its way behind it. */
static struct opf_seat *add(const struct opf_ticket *ticket)
{
	struct opf_seat *seat = calloc(1, sizeof(*seat));

	if (!seat)
		return NULL;
	opf_tenant_init(&seat->tenant, NULL);
	seat->id = ticket->id;
	opf_seat_set_policy(seat, &ticket->policy);
	TAILQ_INSERT_TAIL(&opf_core.seats, seat, link);
	return seat;
}

struct opf_seat *opf_seats_acquire(const struct opf_ticket *ticket)
{
	struct opf_seat *seat = opf_seats_find(ticket->id) ?: add(ticket);

	if (!seat || (!seat->links && !(seat->tenant.device = opf_devices_get(ticket->device))))
		return NULL;
	seat->links++;
	return seat;
}

void opf_seat_release(struct opf_seat *seat)
{
	if (!--seat->links && seat->deleted)
		free(seat);
}

void opf_seat_delete(struct opf_seat *seat)
{
	TAILQ_REMOVE(&opf_core.seats, seat, link);
	seat->deleted = true;
	if (!seat->links)
		free(seat);
}
