#include "target/bdev/bdev.h"
#include "target/thread/cores.h"
#include "target/transport/transport.h"

#define EVENT(type, information, log) ((type) | (information) << 8 | (log) << 16)

struct warning {
	struct opf_core_iter iter;
	uint8_t device[16], bits;
};

static void complete(struct opf_events *events, unsigned index, uint16_t status, uint32_t event)
{
	struct opf_request *req = events->requests[index];

	events->requests[index] = events->requests[--events->request_count];
	opf_request_complete(req, status, event);
}

static void deliver(struct opf_events *events)
{
	while (events->request_count && events->pending_count) {
		complete(events, 0, 0, events->pending[0]);
		memmove(events->pending, events->pending + 1,
			--events->pending_count * sizeof(*events->pending));
	}
}

static void post(struct opf_events *events, uint32_t event)
{
	for (unsigned i = 0; i < events->pending_count; i++) {
		if (events->pending[i] == event)
			return;
	}
	if (events->pending_count < OPF_MAX_PENDING_EVENTS)
		events->pending[events->pending_count++] = event;
	deliver(events);
}

void opf_events_request(struct opf_link *link, struct opf_request *req)
{
	struct opf_events *events = &link->controller.events;

	if (events->request_count == OPF_MAX_EVENT_REQUESTS)
		return opf_request_complete(req, OPF_SC_EVENT_REQUEST_LIMIT, 0);
	events->requests[events->request_count++] = req;
	deliver(events);
	opf_events_ask_spdk(link);
}

void opf_events_ask_spdk(struct opf_link *link)
{
	struct opf_events *events = &link->controller.events;

	if (events->request_count && !events->spdk_has_request) {
		events->spdk_has_request = true;
		opf_command_request_event(link);
	}
}

void opf_events_spdk_answered(struct opf_link *link, uint16_t status, uint32_t event)
{
	link->controller.events.spdk_has_request = false;
	if (status)
		opf_events_fail_all(link, status);
	else
		post(&link->controller.events, event);
}

bool opf_events_abort(struct opf_link *link, uint16_t cid)
{
	struct opf_events *events = &link->controller.events;

	for (unsigned i = 0; i < events->request_count; i++) {
		if (events->requests[i]->cmd.cid == cid) {
			complete(events, i, OPF_SC_ABORTED, 0);
			return true;
		}
	}
	return false;
}

void opf_events_fail_all(struct opf_link *link, uint16_t status)
{
	while (link->controller.events.request_count)
		complete(&link->controller.events, 0, status, 0);
}

/* A gap in the pages' numbers tells the host that the log was full. */
void opf_events_notify(struct opf_link *link, enum opf_notification type, uint32_t nsid)
{
	struct opf_events *events = &link->controller.events;
	unsigned last;

	if (events->notification_mask & 1 << type)
		return;
	if (events->notification_count < OPF_MAX_NOTIFICATIONS) {
		last = events->notification_count++;
		events->notifications[last].nsid = nsid;
		events->notifications[last].type = type;
	}
	events->notifications[events->notification_count - 1].number = ++events->last_notification;
	post(events,
	     EVENT(SPDK_NVME_ASYNC_EVENT_TYPE_IO, SPDK_NVME_ASYNC_EVENT_RESERVATION_LOG_AVAIL,
		   SPDK_NVME_LOG_RESERVATION_NOTIFICATION));
}

void opf_events_read_notification(struct opf_link *link, uint8_t page[64])
{
	struct opf_events *events = &link->controller.events;

	if (!events->notification_count)
		return;
	memcpy(page, &events->notifications[0].number, sizeof(uint64_t));
	page[8] = events->notifications[0].type;
	page[9] = --events->notification_count;
	memcpy(page + 12, &events->notifications[0].nsid, sizeof(uint32_t));
	memmove(events->notifications, events->notifications + 1,
		events->notification_count * sizeof(*events->notifications));
}

static uint8_t health_event(uint8_t warning)
{
	if (warning & OPF_SPARE_BELOW_THRESHOLD)
		return SPDK_NVME_ASYNC_EVENT_SPARE_BELOW_THRESHOLD;
	return warning & OPF_TEMPERATURE_EXCEEDED ? SPDK_NVME_ASYNC_EVENT_TEMPERATURE_THRESHOLD :
						    SPDK_NVME_ASYNC_EVENT_SUBSYSTEM_RELIABILITY;
}

static void warn_here(struct opf_core_iter *iter)
{
	const struct warning *warning = opf_container_of(iter, struct warning, iter);
	struct opf_link *link;

	TAILQ_FOREACH(link, &opf_reactor.links, link) {
		uint8_t bits = warning->bits & link->controller.events.enabled_warnings;

		if (bits && memcmp(link->device, warning->device, 16) == 0)
			post(&link->controller.events,
			     EVENT(SPDK_NVME_ASYNC_EVENT_TYPE_SMART, health_event(bits),
				   SPDK_NVME_LOG_HEALTH_INFORMATION));
	}
}

static void warned(struct opf_core_iter *iter)
{
	free(opf_container_of(iter, struct warning, iter));
}

void opf_events_warn(const uint8_t uuid[16], uint8_t bits)
{
	struct warning *warning = malloc(sizeof(*warning));

	if (!warning)
		return;
	*warning = (struct warning){{.visit = warn_here, .done = warned}, .bits = bits};
	memcpy(warning->device, uuid, sizeof(warning->device));
	opf_for_each_core(&warning->iter);
}
