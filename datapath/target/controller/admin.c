/*
 * Admin commands. SPDK checks and answers them, and we then amend the answer, so that on every
 * release it says what this target does. docs/reference/nvme.md has the result.
 */
#include "core/format/label.h"
#include "target/transport/queue_limits.h"
#include "target/transport/transport.h"

#define WARNING_KELVIN 343
#define CRITICAL_KELVIN 373

/* Identify is amended by byte, since SPDK's releases give its fields different names. */
enum {
	AERL = 259,
	WCTEMP = 266,
	CCTEMP = 268,
	ONCS = 520,
	ACWU = 532,
	SGLS = 536,

	NSFEAT = 24,
	RESCAP = 31,
	NACWU = 38,
	NPWG = 64, /* NPWA, NPDG and NPDA follow. */
	NOWS = 72,
};

#define ONCS_COMPARE 0x01
#define SGLS_KEYED 0x04
#define SGLS_TRANSPORT_DATA_BLOCK (1u << 21)
#define NSFEAT_ATOMIC_UNITS 0x02
#define NSFEAT_PREFERRED_SIZES 0x10
#define EFFECTS_IO_START 1024
#define EFFECTS_SUPPORTED 0x01

static void put16(uint8_t *field, uint16_t value)
{
	memcpy(field, &value, sizeof(value));
}

static void amend_controller(const struct opf_link *link, uint8_t *data)
{
	uint32_t sgls;

	memcpy(&sgls, data + SGLS, sizeof(sgls));
	sgls = (sgls & ~SGLS_KEYED) | SGLS_TRANSPORT_DATA_BLOCK;
	memcpy(data + SGLS, &sgls, sizeof(sgls));
	if (opf_link_is_discovery(link))
		return;
	data[AERL] = OPF_MAX_EVENT_REQUESTS - 1;
	data[ONCS] |= ONCS_COMPARE;
	put16(data + WCTEMP, WARNING_KELVIN);
	put16(data + CCTEMP, CRITICAL_KELVIN);
	put16(data + ACWU, 0);
}

/* NVMe stores each of these numbers of blocks less one. */
static void amend_namespace(const struct opf_namespace *ns, uint8_t *data)
{
	uint16_t page = OPF_LABEL_BLOCK_SIZE / ns->block_size - 1;

	put16(data + NACWU, ns->acwu - 1);
	data[NSFEAT] |= NSFEAT_ATOMIC_UNITS;
	if (!ns->is_volume)
		return;
	data[RESCAP] = OPF_RESERVATION_CAPABILITIES;
	data[NSFEAT] |= NSFEAT_PREFERRED_SIZES;
	for (int field = NPWG; field < NOWS; field += 2)
		put16(data + field, page);
	if (!data[NOWS] && !data[NOWS + 1])
		put16(data + NOWS, page);
}

static void amend_identify(struct opf_link *link, struct opf_request *req)
{
	uint8_t cns = req->cmd.cdw10;
	const struct opf_namespace *ns;

	if (req->length < OPF_IDENTIFY_SIZE)
		return;
	if (cns == SPDK_NVME_IDENTIFY_CTRLR) {
		amend_controller(link, req->data);
		opf_session_amend_identify(link, req->data);
	} else if (cns == SPDK_NVME_IDENTIFY_NS && (ns = opf_link_namespace(link, req->cmd.nsid))) {
		amend_namespace(ns, req->data);
	}
}

static uint64_t log_offset(const struct opf_cmd *cmd)
{
	return cmd->cdw12 | (uint64_t)cmd->cdw13 << 32;
}

void opf_admin_copy_log(struct opf_request *req, const void *page, size_t size)
{
	uint64_t offset = log_offset(&req->cmd);

	if (offset < size)
		memcpy(req->data, (const uint8_t *)page + offset,
		       opf_min(size - offset, req->length));
}

static void amend_effects(struct opf_request *req)
{
	uint64_t offset = log_offset(&req->cmd);

	for (unsigned opcode = 0; opcode <= UINT8_MAX; opcode++) {
		uint64_t at = EFFECTS_IO_START + opcode * sizeof(uint32_t);

		if (opf_opcode_is_reservation(opcode) && at >= offset && at - offset < req->length)
			req->data[at - offset] |= EFFECTS_SUPPORTED;
	}
}

/* Returns whether the request has gone on to the main core. */
static bool amend_log(struct opf_link *link, struct opf_request *req)
{
	uint8_t page[64] = {0};

	switch ((uint8_t)req->cmd.cdw10) {
	case SPDK_NVME_LOG_HEALTH_INFORMATION:
		opf_smart_log(req);
		return true;
	case SPDK_NVME_LOG_COMMAND_EFFECTS_LOG:
		amend_effects(req);
		return false;
	case SPDK_NVME_LOG_RESERVATION_NOTIFICATION:
		opf_events_read_notification(link, page);
		if (page[8])
			opf_admin_copy_log(req, page, sizeof(page));
		return false;
	default:
		return false;
	}
}

/* NULL unless the feature's dword selects the composite temperature, which is the only one. */
static uint16_t *temperature_threshold(struct opf_controller *controller, uint32_t cdw11)
{
	unsigned sensor = cdw11 >> 16 & 0xf;

	if (sensor != 0 && sensor != 0xf)
		return NULL;
	return cdw11 >> 20 & 1 ? &controller->under_kelvin : &controller->over_kelvin;
}

/* Linux makes as many queues as it is offered, and gives up the controller if one is refused. */
static uint32_t queues_to_offer(const struct opf_link *link, uint32_t result)
{
	uint32_t room = opf_queue_limits_room(link->limit) + link->io_queues;
	uint32_t count = opf_min(result & UINT16_MAX, opf_max(room, 1u) - 1);

	return count | count << 16;
}

static void amend_feature(struct opf_link *link, const struct opf_cmd *cmd, uint64_t *result)
{
	struct opf_controller *controller = &link->controller;
	bool sets = cmd->opcode == OPF_OP_SET_FEATURES;
	uint16_t *threshold;

	switch ((uint8_t)cmd->cdw10) {
	case SPDK_NVME_FEAT_TEMPERATURE_THRESHOLD:
		threshold = temperature_threshold(controller, cmd->cdw11);
		if (threshold && sets)
			*threshold = cmd->cdw11;
		else if (threshold)
			*result = *threshold;
		break;
	case SPDK_NVME_FEAT_VOLATILE_WRITE_CACHE:
		if (sets)
			controller->writes_through = !(cmd->cdw11 & 1);
		break;
	case SPDK_NVME_FEAT_NUMBER_OF_QUEUES:
		*result = queues_to_offer(link, *result);
		break;
	case SPDK_NVME_FEAT_ASYNC_EVENT_CONFIGURATION:
		if (sets)
			controller->events.enabled_warnings = cmd->cdw11;
		break;
	case SPDK_NVME_FEAT_HOST_RESERVE_MASK:
		if (sets)
			controller->events.notification_mask = cmd->cdw11;
		else
			*result = controller->events.notification_mask;
		break;
	}
}

static bool is_feature(const struct opf_cmd *cmd)
{
	return cmd->opcode == OPF_OP_GET_FEATURES || cmd->opcode == OPF_OP_SET_FEATURES;
}

void opf_admin_init(struct opf_link *link)
{
	link->controller = (struct opf_controller){.over_kelvin = WARNING_KELVIN};
}

bool opf_admin_take(struct opf_link *link, struct opf_request *req)
{
	const struct opf_cmd *cmd = &req->cmd;
	const struct opf_namespace *ns;

	if (link->conn.state != OPF_CONN_CONNECTED || link->conn.qid)
		return false;
	if (cmd->opcode == OPF_OP_FABRICS && cmd->fabrics_type == OPF_FABRICS_PROPERTY_SET)
		link->controller.resets++;
	if (cmd->opcode == OPF_OP_EVENT_REQUEST) {
		opf_events_request(link, req);
		return true;
	}
	if (cmd->opcode == OPF_OP_GET_LOG_PAGE && (uint8_t)cmd->cdw10 == OPF_LOG_SESSIONS &&
	    link->controller.sessions) {
		opf_request_complete(req, opf_session_log_read(link, req), 0);
		return true;
	}
	if (cmd->opcode == OPF_OP_GET_LOG_PAGE && (uint8_t)cmd->cdw10 == SPDK_NVME_LOG_DISCOVERY &&
	    link->auth.discovers_only_open) {
		opf_request_complete(req, opf_discovery_read_open_log(link, req), 0);
		return true;
	}
	if (!is_feature(cmd) || (uint8_t)cmd->cdw10 != SPDK_NVME_FEAT_HOST_RESERVE_PERSIST)
		return false;
	/* A tenant has one namespace, which is therefore all of them. */
	if (cmd->opcode == OPF_OP_SET_FEATURES && cmd->nsid == SPDK_NVME_GLOBAL_NS_TAG)
		req->cmd.nsid = 1;
	if (!(ns = opf_link_namespace(link, cmd->nsid)) || !ns->is_volume)
		return false;
	opf_reservations_execute(req);
	return true;
}

void opf_admin_complete(struct opf_link *link, struct opf_request *req, uint64_t result)
{
	if (req->cmd.opcode == OPF_OP_IDENTIFY)
		amend_identify(link, req);
	else if (is_feature(&req->cmd))
		amend_feature(link, &req->cmd, &result);
	else if (req->cmd.opcode == OPF_OP_GET_LOG_PAGE && amend_log(link, req))
		return;
	opf_request_complete(req, 0, result);
}
