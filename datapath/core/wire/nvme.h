/* The NVMe and NVMe over Fabrics structures that the data path looks inside. */
#ifndef OPF_NVME_H
#define OPF_NVME_H

#include <string.h>

#include "core/util.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "wire structures are used as they are");

enum opf_opcode {
	OPF_OP_FLUSH = 0x00,
	OPF_OP_WRITE = 0x01,
	OPF_OP_READ = 0x02,
	OPF_OP_COMPARE = 0x05,
	OPF_OP_WRITE_ZEROES = 0x08,
	OPF_OP_DATASET = 0x09,
	OPF_OP_RESERVATION_REGISTER = 0x0d,
	OPF_OP_RESERVATION_REPORT = 0x0e,
	OPF_OP_RESERVATION_ACQUIRE = 0x11,
	OPF_OP_RESERVATION_RELEASE = 0x15,

	OPF_OP_GET_LOG_PAGE = 0x02,
	OPF_OP_IDENTIFY = 0x06,
	OPF_OP_ABORT = 0x08,
	OPF_OP_SET_FEATURES = 0x09,
	OPF_OP_GET_FEATURES = 0x0a,
	OPF_OP_EVENT_REQUEST = 0x0c,
	OPF_OP_KEEP_ALIVE = 0x18,
	OPF_OP_FABRICS = 0x7f,
};

enum opf_fabrics_type {
	OPF_FABRICS_PROPERTY_SET = 0x00,
	OPF_FABRICS_CONNECT = 0x01,
	OPF_FABRICS_PROPERTY_GET = 0x04,
	OPF_FABRICS_AUTH_SEND = 0x05,
	OPF_FABRICS_AUTH_RECEIVE = 0x06,
	OPF_FABRICS_OFFER = 0xc2, /* Vendor specific: see core/wire/region.h. */
	OPF_FABRICS_CLAIM = 0xc4, /* Likewise: see core/wire/ivshmem.h. */
};

/* A status is (status code type << 8) | status code, so only 0 is success. */
enum opf_status {
	OPF_SC_INVALID_OPCODE = 0x001,
	OPF_SC_INVALID_FIELD = 0x002,
	OPF_SC_CID_CONFLICT = 0x003,
	OPF_SC_INTERNAL = 0x006,
	OPF_SC_ABORTED = 0x007,
	OPF_SC_QUEUE_DELETED = 0x008,
	OPF_SC_FUSED_FAILED = 0x009,
	OPF_SC_FUSED_MISSING = 0x00a,
	OPF_SC_INVALID_NAMESPACE = 0x00b,
	OPF_SC_SEQUENCE = 0x00c,
	OPF_SC_SGL_LENGTH = 0x00f,
	OPF_SC_SGL_TYPE = 0x011,
	OPF_SC_ATOMIC_WRITE_UNIT = 0x014,
	OPF_SC_HOST_IDENTIFIER_FORMAT = 0x018,
	OPF_SC_TRANSPORT = 0x022,
	OPF_SC_NO_HOST_IDENTIFIER = 0x027,
	OPF_SC_RESERVATION_CONFLICT = 0x083,
	OPF_SC_EVENT_REQUEST_LIMIT = 0x105,
	OPF_SC_INVALID_LOG_PAGE = 0x109,
	OPF_SC_CONNECT_BUSY = 0x181,
	OPF_SC_CONNECT_INVALID = 0x182,
	OPF_SC_CONNECT_HOST = 0x184,
	OPF_SC_AUTH_REQUIRED = 0x191,
	OPF_SC_WRITE_FAULT = 0x280,
	OPF_SC_COMPARE_FAILURE = 0x285,

	OPF_STATUS_MASK = 0x7ff,
	OPF_DO_NOT_RETRY = 0x4000,
};

enum opf_direction {
	OPF_DIR_NONE,
	OPF_DIR_TO_TARGET,
	OPF_DIR_TO_HOST,
	OPF_DIR_BOTH,
};

#define OPF_CMD_FUSE_FIRST 0x01
#define OPF_CMD_FUSE_SECOND 0x02
#define OPF_CMD_FUSE_MASK 0x03
#define OPF_CMD_USES_SGL 0x40
#define OPF_SGL_IN_CAPSULE 0x01
#define OPF_SGL_TRANSPORT 0x5a
#define OPF_SGL_SHARED 0x5b /* The offset is in the region's data area. */
#define OPF_CDW12_FUA (1u << 30)
#define OPF_CONNECT_NO_FLOW_CONTROL 0x04
#define OPF_CONNECT_AUTH_REQUIRED (1u << 17) /* In its result. */
#define OPF_SQ_HEAD_UNUSED 0xffff
#define OPF_ADMIN_CAPSULE_DATA (8 * OPF_KIB)
#define OPF_NQN_MAX 223

struct opf_cmd {
	uint8_t opcode;
	uint8_t flags;
	uint16_t cid;
	union {
		uint32_t nsid;
		uint8_t fabrics_type;
	};
	uint32_t reserved[4];
	uint64_t sgl_offset;
	uint32_t sgl_length;
	uint8_t sgl_reserved[3];
	uint8_t sgl_type;
	union {
		struct {
			uint32_t cdw10, cdw11, cdw12, cdw13, cdw14, cdw15;
		};
		struct {
			uint16_t format, qid, sq_size;
			uint8_t attributes, reserved;
			uint32_t keep_alive_ms;
		} connect;
	};
};
_Static_assert(sizeof(struct opf_cmd) == 64, "submission queue entry");

struct opf_cpl {
	uint32_t dw0, dw1;
	uint16_t sq_head, sq_id, cid;
	uint16_t status; /* Shifted left by the phase bit. */
};
_Static_assert(sizeof(struct opf_cpl) == 16, "completion queue entry");

struct opf_connect_data {
	uint8_t hostid[16];
	uint16_t cntlid;
	uint8_t reserved0[222];
	/*
	 * An oPF field. Unless it is 0, this controller replaces any that the same host made with
	 * the same session ID.
	 */
	uint8_t session[16];
	char subnqn[256];
	char hostnqn[256];
	uint8_t reserved1[256];
};
_Static_assert(sizeof(struct opf_connect_data) == 1024, "Connect data");

#define OPF_IDENTIFY_CONTROLLER 1
#define OPF_IDENTIFY_SIZE 4096
#define OPF_STAMP_OFFSET 3072

/*
 * Tells a host that reconnects whether its data is still there. A target that honours the host's
 * session ID puts it at OPF_STAMP_OFFSET of Identify Controller.
 */
struct opf_stamp {
	uint8_t device[16]; /* Changes when the data is gone. */
	uint8_t boot[16];   /* Changes when writes that were not flushed may be gone. 0: unknown. */
};

#define OPF_LOG_SESSIONS 0xc0

/* The vendor-specific log page that lists a subsystem's sessions. */
struct opf_session_log {
	uint64_t instance, age_ms;
	uint64_t count; /* Of all the IDs, however few of them the host has asked for. */
	uint64_t ids[]; /* One for each controller, in any order. */
};

/* What stands for a session in that page: the first 8 bytes of its ID. */
static inline uint64_t opf_session_id(const struct opf_connect_data *identity)
{
	uint64_t id;

	memcpy(&id, identity->session, sizeof(id));
	return id;
}

static inline bool opf_id_is_set(const uint8_t id[16])
{
	uint8_t bits = 0;

	for (int i = 0; i < 16; i++)
		bits |= id[i];
	return bits;
}

static inline enum opf_direction opf_cmd_direction(const struct opf_cmd *cmd)
{
	return (cmd->opcode == OPF_OP_FABRICS ? cmd->fabrics_type : cmd->opcode) & 3;
}

static inline bool opf_cmd_is_offer(const struct opf_cmd *cmd)
{
	return cmd->opcode == OPF_OP_FABRICS && cmd->fabrics_type == OPF_FABRICS_OFFER;
}

static inline bool opf_cmd_is_claim(const struct opf_cmd *cmd)
{
	return cmd->opcode == OPF_OP_FABRICS && cmd->fabrics_type == OPF_FABRICS_CLAIM;
}

static inline bool opf_cmd_is_auth(const struct opf_cmd *cmd)
{
	return cmd->opcode == OPF_OP_FABRICS && (cmd->fabrics_type == OPF_FABRICS_AUTH_SEND ||
						 cmd->fabrics_type == OPF_FABRICS_AUTH_RECEIVE);
}

static inline bool opf_cmd_is_connect(const struct opf_cmd *cmd)
{
	return cmd->opcode == OPF_OP_FABRICS && cmd->fabrics_type == OPF_FABRICS_CONNECT;
}

#endif
