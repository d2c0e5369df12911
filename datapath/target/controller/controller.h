/*
 * What we add to SPDK's NVMe controller: amended admin commands, the SMART and session log pages,
 * reservations and asynchronous events.
 */
#ifndef OPF_CONTROLLER_H
#define OPF_CONTROLLER_H

#include <stdatomic.h>

#include "core/format/reservation.h"
#include "core/target/request.h"

#define OPF_MAX_EVENT_REQUESTS 4
#define OPF_MAX_PENDING_EVENTS 8
#define OPF_MAX_NOTIFICATIONS 32

struct opf_link;

/*
 * A controller's asynchronous events. We keep the host's Asynchronous Event Requests, so that both
 * our events and SPDK's can complete them. SPDK gets one request of ours in their place.
 */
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

/* What we keep of a controller, beside SPDK's own. */
struct opf_controller {
	struct opf_events events;
	atomic_bool writes_through; /* Its host has turned the volatile write cache off. */
	/* How often it has been told to end its I/O queues, or may have been. Any core may read it.
	 */
	atomic_uint resets;
	uint16_t over_kelvin, under_kelvin;
	/* Where its session is listed, or NULL. The subsystem may be freed before the link is. */
	struct opf_session_list *sessions;
	const struct spdk_nvmf_subsystem *subsystem;
};

/* admin.c */
void opf_admin_init(struct opf_link *link);
/* Returns whether it is a command that SPDK does not get to see, and is now under way. */
bool opf_admin_take(struct opf_link *link, struct opf_request *req);
/* Amends and completes an admin command that has succeeded in SPDK. */
void opf_admin_complete(struct opf_link *link, struct opf_request *req, uint64_t result);
/* Copies the part of a log page that `req` asks for. */
void opf_admin_copy_log(struct opf_request *req, const void *page, size_t size);

/* smart.c and reservations.c, which complete `req` once the main core has answered. */
void opf_smart_log(struct opf_request *req);
/* Runs a reservation command or the Reservation Persistence feature, on a volume. */
void opf_reservations_execute(struct opf_request *req);
void opf_reservations_resume(void);

/* discovery.c. An open subsystem is one that lets the host in with no key. */
bool opf_discovery_has_open_subsystems(const char *hostnqn);
/* Fills the data of a Get Log Page with only those. Returns the command's status. */
uint16_t opf_discovery_read_open_log(const struct opf_link *link, struct opf_request *req);

/* session_log.c. Each takes an admin queue, and runs on its core. */
/* Call it once the host has authenticated. It ends a link whose session cannot be listed. */
void opf_session_log_add(struct opf_link *link);
/* Call it when the link has no I/O queue left. It ignores a link that is not listed. */
void opf_session_log_remove(struct opf_link *link);
/* Fills the data of a Get Log Page from a link that is listed. Returns the command's status. */
uint16_t opf_session_log_read(struct opf_link *link, struct opf_request *req);

/* events.c. All but opf_events_warn() take an admin queue, and run on its core. */
void opf_events_request(struct opf_link *link, struct opf_request *req);
/*
 * Gives SPDK an event request of ours, if it needs one. Must not be called from one of SPDK's
 * completions.
 */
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
