/* NVMe reservations: which hosts may read and write a volume, and the commands that change that. */
#ifndef OPF_RESERVATION_H
#define OPF_RESERVATION_H

#include "core/wire/nvme.h"

#define OPF_MAX_REGISTRANTS 128
#define OPF_RESERVATION_CAPABILITIES 0xff /* RESCAP: every type, and persistence. */

enum opf_reservation_type {
	OPF_NOT_RESERVED,
	OPF_WRITE_EXCLUSIVE,
	OPF_EXCLUSIVE_ACCESS,
	OPF_WRITE_EXCLUSIVE_REGISTRANTS_ONLY,
	OPF_EXCLUSIVE_ACCESS_REGISTRANTS_ONLY,
	OPF_WRITE_EXCLUSIVE_ALL_REGISTRANTS,
	OPF_EXCLUSIVE_ACCESS_ALL_REGISTRANTS,
};

/* The types of the Reservation Notification log page, and the bits of their mask. */
enum opf_notification {
	OPF_NO_NOTIFICATION,
	OPF_REGISTRATION_PREEMPTED,
	OPF_RESERVATION_RELEASED,
	OPF_RESERVATION_PREEMPTED,
};

enum opf_access {
	OPF_MAY_READ = 1,
	OPF_MAY_WRITE = 2,
};

struct opf_registrant {
	uint8_t hostid[16];
	uint64_t key;
};

/* All zeros at first. A label stores its first opf_reservation_size() bytes. */
struct opf_reservation {
	uint32_t generation;
	uint8_t type;
	uint8_t is_volatile; /* A host has turned Persist Through Power Loss off. */
	uint8_t count;
	uint8_t holder; /* An index. 0 unless the type has a single holder. */
	struct opf_registrant registrants[OPF_MAX_REGISTRANTS];
};

/* The hosts that must be notified of a change. */
struct opf_notifications {
	unsigned count;
	struct {
		uint8_t hostid[16];
		enum opf_notification type;
	} items[OPF_MAX_REGISTRANTS];
};

static inline size_t opf_reservation_size(const struct opf_reservation *state)
{
	return offsetof(struct opf_reservation, registrants) +
	       state->count * sizeof(*state->registrants);
}

/* False unless `length` bytes are a sound state. */
bool opf_reservation_decode(struct opf_reservation *state, const uint8_t *bytes, size_t length);

/* The bits of enum opf_access that a host has, and those that an I/O command needs. */
unsigned opf_reservation_access(const struct opf_reservation *state, const uint8_t hostid[16]);

static inline unsigned opf_cmd_needs(const struct opf_cmd *cmd)
{
	switch (cmd->opcode) {
	case OPF_OP_READ:
	case OPF_OP_COMPARE:
		return OPF_MAY_READ;
	case OPF_OP_FLUSH:
	case OPF_OP_WRITE:
	case OPF_OP_WRITE_ZEROES:
	case OPF_OP_DATASET:
		return OPF_MAY_WRITE;
	default:
		return 0;
	}
}

static inline bool opf_opcode_is_reservation(uint8_t opcode)
{
	return opcode == OPF_OP_RESERVATION_REGISTER || opcode == OPF_OP_RESERVATION_REPORT ||
	       opcode == OPF_OP_RESERVATION_ACQUIRE || opcode == OPF_OP_RESERVATION_RELEASE;
}

static inline bool opf_cmd_preempts_and_aborts(const struct opf_cmd *cmd)
{
	return cmd->opcode == OPF_OP_RESERVATION_ACQUIRE && (cmd->cdw10 & 7) == 2;
}

/* Runs a Register, Acquire or Release, and returns its status. One that fails changes nothing. */
uint16_t opf_reservation_change(struct opf_reservation *state, const uint8_t hostid[16],
				const struct opf_cmd *cmd, const uint8_t *data, uint32_t length,
				struct opf_notifications *notifications);

/* Runs a Report, and returns its status. Success fills all of `data`. */
uint16_t opf_reservation_report(const struct opf_reservation *state, const struct opf_cmd *cmd,
				uint8_t *data, uint32_t length);

#endif
