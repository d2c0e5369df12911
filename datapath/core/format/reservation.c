#include "core/format/reservation.h"

#include <string.h>

#define NOBODY (-1)
#define ACTION(cdw10) ((cdw10) & 7)
#define IGNORES_KEY(cdw10) ((cdw10) >> 3 & 1)
#define TYPE(cdw10) ((cdw10) >> 8 & 0xff)
#define PERSISTENCE(cdw10) ((cdw10) >> 30)
#define ANY_CONTROLLER 0xffff

enum {
	REGISTER,
	UNREGISTER,
	REPLACE
};
enum {
	ACQUIRE,
	PREEMPT,
	PREEMPT_AND_ABORT
};
enum {
	RELEASE,
	CLEAR
};
enum {
	KEEP_PERSISTENCE,
	FORGET = 2,
	PERSIST
};

/* A command and its sender. */
struct change {
	struct opf_reservation *state;
	const uint8_t *hostid;
	uint32_t cdw10;
	uint64_t current_key, other_key;
	struct opf_notifications *notifications;
};

static bool all_hold(const struct opf_reservation *state)
{
	return state->type >= OPF_WRITE_EXCLUSIVE_ALL_REGISTRANTS;
}

static bool admits_registrants(const struct opf_reservation *state)
{
	return state->type >= OPF_WRITE_EXCLUSIVE_REGISTRANTS_ONLY;
}

static bool is_type(unsigned type)
{
	return type >= OPF_WRITE_EXCLUSIVE && type <= OPF_EXCLUSIVE_ACCESS_ALL_REGISTRANTS;
}

static int find(const struct opf_reservation *state, const uint8_t hostid[16])
{
	for (int i = 0; i < state->count; i++) {
		if (memcmp(state->registrants[i].hostid, hostid, 16) == 0)
			return i;
	}
	return NOBODY;
}

static bool holds(const struct opf_reservation *state, int who)
{
	return state->type && who != NOBODY && (all_hold(state) || who == state->holder);
}

bool opf_reservation_decode(struct opf_reservation *state, const uint8_t *bytes, size_t length)
{
	if (length > sizeof(*state))
		return false;
	memset(state, 0, sizeof(*state));
	memcpy(state, bytes, length);
	return length == opf_reservation_size(state) &&
	       (!state->type || (is_type(state->type) && state->holder < state->count));
}

unsigned opf_reservation_access(const struct opf_reservation *state, const uint8_t hostid[16])
{
	int who = find(state, hostid);

	if (!state->type || holds(state, who) || (admits_registrants(state) && who != NOBODY))
		return OPF_MAY_READ | OPF_MAY_WRITE;
	/* The odd types are the Write Exclusive ones. */
	return state->type % 2 ? OPF_MAY_READ : 0;
}

static void notify(const struct change *change, int who, enum opf_notification type)
{
	const uint8_t *hostid = change->state->registrants[who].hostid;
	struct opf_notifications *all = change->notifications;

	if (memcmp(hostid, change->hostid, 16) == 0)
		return;
	memcpy(all->items[all->count].hostid, hostid, 16);
	all->items[all->count++].type = type;
}

static void notify_others(const struct change *change, enum opf_notification type)
{
	for (int i = 0; i < change->state->count; i++)
		notify(change, i, type);
}

static void reserve(struct opf_reservation *state, enum opf_reservation_type type, int holder)
{
	state->type = type;
	state->holder = type && !all_hold(state) ? holder : 0;
}

static void unregister(struct opf_reservation *state, int who)
{
	if (holds(state, who) && (!all_hold(state) || state->count == 1))
		reserve(state, OPF_NOT_RESERVED, 0);
	state->holder -= state->holder > who;
	memmove(&state->registrants[who], &state->registrants[who + 1],
		(--state->count - who) * sizeof(*state->registrants));
}

static uint16_t add_registrant(const struct change *change, int who)
{
	struct opf_reservation *state = change->state;

	if (who != NOBODY)
		return state->registrants[who].key == change->other_key ?
			       0 :
			       OPF_SC_RESERVATION_CONFLICT;
	if (!change->other_key)
		return OPF_SC_INVALID_FIELD;
	if (state->count == OPF_MAX_REGISTRANTS)
		return OPF_SC_INTERNAL;
	memcpy(state->registrants[state->count].hostid, change->hostid, 16);
	state->registrants[state->count++].key = change->other_key;
	return 0;
}

static uint16_t change_registrant(const struct change *change, int who)
{
	struct opf_reservation *state = change->state;
	bool others_had_access = admits_registrants(state);

	if (who == NOBODY ||
	    (!IGNORES_KEY(change->cdw10) && state->registrants[who].key != change->current_key))
		return OPF_SC_RESERVATION_CONFLICT;
	/* Linux unregisters as SCSI does, by replacing the key with 0. */
	if (ACTION(change->cdw10) == REPLACE && change->other_key) {
		state->registrants[who].key = change->other_key;
		return 0;
	}
	unregister(state, who);
	if (others_had_access && !state->type)
		notify_others(change, OPF_RESERVATION_RELEASED);
	return 0;
}

static uint16_t run_register(const struct change *change, int who)
{
	unsigned persistence = PERSISTENCE(change->cdw10), action = ACTION(change->cdw10);
	uint16_t status;

	if (action > REPLACE || (persistence != KEEP_PERSISTENCE && persistence < FORGET))
		return OPF_SC_INVALID_FIELD;
	status = action == REGISTER ? add_registrant(change, who) : change_registrant(change, who);
	if (status)
		return status;
	if (persistence != KEEP_PERSISTENCE)
		change->state->is_volatile = persistence == FORGET;
	change->state->generation++;
	return 0;
}

/*
 * Unregisters the hosts that have the command's key, or all if it is 0. Returns how many there
 * were.
 */
static unsigned preempt_registrants(const struct change *change, bool spares_sender)
{
	struct opf_reservation *state = change->state;
	unsigned count = 0;

	for (int i = state->count - 1; i >= 0; i--) {
		const struct opf_registrant *each = &state->registrants[i];

		if ((change->other_key && each->key != change->other_key) ||
		    (spares_sender && memcmp(each->hostid, change->hostid, 16) == 0))
			continue;
		notify(change, i, OPF_REGISTRATION_PREEMPTED);
		unregister(state, i);
		count++;
	}
	return count;
}

static uint16_t preempt(const struct change *change)
{
	struct opf_reservation *state = change->state;
	uint8_t before = state->type;
	uint64_t holders_key = all_hold(state) ? 0 : state->registrants[state->holder].key;

	if (before && change->other_key == holders_key) {
		preempt_registrants(change, true);
		reserve(state, TYPE(change->cdw10), find(state, change->hostid));
		if (state->type != before)
			notify_others(change, OPF_RESERVATION_RELEASED);
	} else if (!change->other_key) {
		return OPF_SC_INVALID_FIELD;
	} else if (!preempt_registrants(change, false) && all_hold(state)) {
		return OPF_SC_RESERVATION_CONFLICT;
	}
	state->generation++;
	return 0;
}

static uint16_t run_acquire(const struct change *change, int who)
{
	struct opf_reservation *state = change->state;
	unsigned type = TYPE(change->cdw10);

	if (ACTION(change->cdw10) > PREEMPT_AND_ABORT || !is_type(type))
		return OPF_SC_INVALID_FIELD;
	if (ACTION(change->cdw10) != ACQUIRE)
		return preempt(change);
	if (state->type)
		return holds(state, who) && type == state->type ? 0 : OPF_SC_RESERVATION_CONFLICT;
	reserve(state, type, who);
	return 0;
}

static uint16_t run_release(const struct change *change, int who)
{
	struct opf_reservation *state = change->state;

	if (ACTION(change->cdw10) > CLEAR)
		return OPF_SC_INVALID_FIELD;
	if (ACTION(change->cdw10) == CLEAR) {
		notify_others(change, OPF_RESERVATION_PREEMPTED);
		state->count = 0;
		state->generation++;
	} else if (!holds(state, who)) {
		return 0;
	} else if (TYPE(change->cdw10) != state->type) {
		return OPF_SC_INVALID_FIELD;
	} else if (admits_registrants(state)) {
		notify_others(change, OPF_RESERVATION_RELEASED);
	}
	reserve(state, OPF_NOT_RESERVED, 0);
	return 0;
}

uint16_t opf_reservation_change(struct opf_reservation *state, const uint8_t hostid[16],
				const struct opf_cmd *cmd, const uint8_t *data, uint32_t length,
				struct opf_notifications *notifications)
{
	struct change change = {state, hostid, cmd->cdw10, .notifications = notifications};
	bool is_release = cmd->opcode == OPF_OP_RESERVATION_RELEASE;
	int who = find(state, hostid);

	notifications->count = 0;
	if (length < (is_release ? 1 : 2) * sizeof(uint64_t))
		return OPF_SC_SGL_LENGTH;
	/* All hosts without an identifier would be one registrant. */
	if (!opf_id_is_set(hostid))
		return OPF_SC_NO_HOST_IDENTIFIER;
	memcpy(&change.current_key, data, sizeof(uint64_t));
	if (!is_release)
		memcpy(&change.other_key, data + sizeof(uint64_t), sizeof(uint64_t));
	if (cmd->opcode == OPF_OP_RESERVATION_REGISTER)
		return run_register(&change, who);
	if (IGNORES_KEY(cmd->cdw10))
		return OPF_SC_INVALID_FIELD;
	if (who == NOBODY || state->registrants[who].key != change.current_key)
		return OPF_SC_RESERVATION_CONFLICT;
	return is_release ? run_release(&change, who) : run_acquire(&change, who);
}

/* The Reservation Status Extended Data Structure. */
struct report {
	struct __attribute__((packed)) {
		uint32_t generation;
		uint8_t type;
		uint16_t count, reserved0;
		uint8_t persists, reserved1[54];
	} header;
	struct {
		uint16_t cntlid;
		uint8_t holds, reserved0[5];
		uint64_t key;
		uint8_t hostid[16], reserved1[32];
	} registrants[OPF_MAX_REGISTRANTS];
};
_Static_assert(sizeof(struct report) == 64 * (1 + OPF_MAX_REGISTRANTS), "reservation status");

uint16_t opf_reservation_report(const struct opf_reservation *state, const struct opf_cmd *cmd,
				uint8_t *data, uint32_t length)
{
	struct report report = {
		.header = {state->generation, state->type, state->count,
			   .persists = !state->is_volatile},
	};

	/* Only the extended structure has room for the 128-bit host identifiers of fabrics. */
	if (!(cmd->cdw11 & 1))
		return OPF_SC_HOST_IDENTIFIER_FORMAT;
	if (!length)
		return OPF_SC_SGL_LENGTH;
	for (int i = 0; i < state->count; i++) {
		report.registrants[i].cntlid = ANY_CONTROLLER;
		report.registrants[i].holds = holds(state, i);
		report.registrants[i].key = state->registrants[i].key;
		memcpy(report.registrants[i].hostid, state->registrants[i].hostid, 16);
	}
	memset(data, 0, length);
	memcpy(data, &report, opf_min(length, sizeof(report)));
	return 0;
}
