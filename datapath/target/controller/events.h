/*
 * A controller's asynchronous events. We keep the host's Asynchronous Event Requests, so that both
 * our events and SPDK's can complete them. SPDK gets one of ours in their place.
 */
#ifndef OPF_EVENTS_H
#define OPF_EVENTS_H

#include "core/format/reservation.h"
#include "core/target/request.h"

#define OPF_MAX_EVENT_REQUESTS 4
#define OPF_MAX_PENDING_EVENTS 8
#define OPF_MAX_NOTIFICATIONS 32

struct opf_link;

struct opf_events {
	struct opf_request *requests[OPF_MAX_EVENT_REQUESTS];
	uint32_t pending[OPF_MAX_PENDING_EVENTS]; /* As dword 0 of a completion has them. */
	uint8_t request_count, pending_count;
	bool spdk_has_request;

	/* The host's features. */
	uint8_t enabled_warnings, notification_mask;
	/* The Reservation Notification log, oldest first. */
	struct {
		uint64_t number;
		uint32_t nsid;
		uint8_t type;
	} notifications[OPF_MAX_NOTIFICATIONS];
	uint8_t notification_count;
	uint64_t last_notification;
};

/* All but the last are for an admin queue, on its core. */
void opf_events_request(struct opf_link *link, struct opf_request *req);
/* Leaves a request with SPDK, if it needs one. Not from one of SPDK's completions. */
void opf_events_ask_spdk(struct opf_link *link);
void opf_events_spdk_answered(struct opf_link *link, uint16_t status, uint32_t event);
/* Returns whether `cid` was one of the requests. */
bool opf_events_abort(struct opf_link *link, uint16_t cid);
void opf_events_fail_all(struct opf_link *link, uint16_t status);

void opf_events_notify(struct opf_link *link, enum opf_notification type, uint32_t nsid);
/* Takes the oldest page of the Reservation Notification log, if it has one. */
void opf_events_read_notification(struct opf_link *link, uint8_t page[64]);

/* From the main core: the device whose label has `uuid` has new bits in its critical warning. */
void opf_events_warn(const uint8_t uuid[16], uint8_t warning);

#endif
