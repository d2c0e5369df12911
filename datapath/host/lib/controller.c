/* Setting up a controller and its I/O queue, one blocking step at a time, and taking them down. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "auth/dhchap_host.h"
#include "host/lib/keys.h"

#define MAX_IO_SHIFT 25 /* 65,536 blocks of 512 bytes. */

#define FEATURE_QUEUES 0x07
#define IDENTIFY_NAMESPACE 0

#define PROPERTY_CAP 0x00
#define PROPERTY_CC 0x14
#define PROPERTY_CSTS 0x1c
#define CC_ENABLE (1u | 6u << 16 | 4u << 20) /* With entries of 64 and 16 bytes. */
#define CSTS_READY 0x1

/* Offsets in Identify data. */
#define CONTROLLER_MDTS 77
#define CONTROLLER_MAXCMD 514
#define CONTROLLER_IOCCSZ 1792
#define CONTROLLER_ICDOFF 1800
#define NAMESPACE_NSZE 0
#define NAMESPACE_FLBAS 26
#define NAMESPACE_NGUID 104
#define NAMESPACE_LBAF 128

struct setup {
	const struct opf_options *options;
	struct opf_controller *controller;
	struct addrinfo *addresses;
	struct opf_connect_data identity;
	uint64_t deadline_ns, capabilities;
	uint32_t depth, capsule_size;
	enum opf_channel_kind channel;
	struct opf_keys keys;
	struct opf_why why;
};

static int resolve(struct setup *setup)
{
	const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
	char port[16];
	int rc;

	snprintf(port, sizeof(port), "%u", setup->options->port);
	rc = getaddrinfo(setup->options->address, port, &hints, &setup->addresses);
	if (rc)
		return opf_explain(setup->why, -EHOSTUNREACH, "cannot resolve %s: %s",
				   setup->options->address, gai_strerror(rc));
	return 0;
}

static int refusal_errno(int status)
{
	if (status == OPF_SC_CONNECT_HOST)
		return -EACCES;
	return status == OPF_SC_CONNECT_INVALID ? -ENOENT : -EIO;
}

/* Runs the command `what` to its end. */
static int call(struct setup *setup, struct opf_channel *channel, const char *what,
		struct opf_cmd cmd, void *data, uint32_t length, uint64_t *result)
{
	struct opf_queue *queue = &channel->queue;
	struct opf_outcome outcome = {.status = queue->error};

	if (opf_queue_submit(queue, &cmd, data, length, OPF_PRIORITY_LS)) {
		while (!opf_queue_reap(queue, &outcome))
			opf_channel_pump(channel, setup->deadline_ns);
	}
	if (outcome.status < 0)
		return opf_explain(setup->why, outcome.status, "%s: %s", what, queue->why);
	if (outcome.status)
		return opf_explain(setup->why, refusal_errno(outcome.status),
				   "%s to %s: %s (status 0x%03x)", what, setup->identity.subnqn,
				   opf_strstatus(outcome.status), outcome.status);
	if (result)
		*result = outcome.result;
	return 0;
}

/* Runs an Authentication Send or Receive. */
static int transfer(struct setup *setup, struct opf_channel *channel, uint8_t type,
		    struct opf_dhchap_message *message, uint32_t length)
{
	struct opf_cmd cmd = {
		.opcode = OPF_OP_FABRICS,
		.fabrics_type = type,
		.cdw10 = OPF_DHCHAP_PROTOCOL,
		.cdw11 = length,
	};

	return call(setup, channel, "Authentication", cmd, message, length, NULL);
}

/* Takes the DH-HMAC-CHAP transaction through the steps that each make a message from an answer. */
static int transact(struct setup *setup, struct opf_channel *channel, struct opf_dhchap_host *host)
{
	__typeof__(opf_dhchap_reply) *const steps[] = {opf_dhchap_reply, opf_dhchap_conclude};
	struct opf_dhchap_message ours, theirs;
	int length = opf_dhchap_negotiate(host, &ours), rc;

	for (size_t i = 0; i < opf_count_of(steps); i++) {
		memset(&theirs, 0, sizeof(theirs));
		if ((rc = transfer(setup, channel, OPF_FABRICS_AUTH_SEND, &ours, length)) ||
		    (rc = transfer(setup, channel, OPF_FABRICS_AUTH_RECEIVE, &theirs,
				   sizeof(theirs))))
			return rc;
		if ((length = steps[i](host, &theirs, &ours)) < 0)
			return opf_explain(setup->why, length, "%s", host->why);
	}
	return length ? transfer(setup, channel, OPF_FABRICS_AUTH_SEND, &ours, length) : 0;
}

static int authenticate(struct setup *setup, struct opf_channel *channel)
{
	struct opf_dhchap_host host = {
		.key = &setup->keys.dhchap,
		.ctrl_key = &setup->keys.ctrl,
		.transaction.identity = &setup->identity,
	};
	int rc = opf_keys_read_dhchap(&setup->keys, setup->options, setup->identity.hostnqn,
				      setup->why);

	rc = rc ?: transact(setup, channel, &host);
	explicit_bzero(&host, sizeof(host));
	return rc;
}

static int secure(struct setup *setup, struct opf_channel *channel)
{
	const struct opf_connect_data *identity = &setup->identity;
	const char *why = "OpenSSL cannot derive the key";
	struct opf_psk psk;
	int rc = -EIO;

	if (opf_psk_for_host(&psk, &setup->keys.tls, identity->hostnqn, identity->subnqn))
		rc = opf_channel_secure(channel, &psk, setup->deadline_ns, &why);
	explicit_bzero(&psk, sizeof(psk));
	if (rc == -EACCES)
		return opf_explain(setup->why, rc,
				   "the target refuses this TLS key for this host (%s)", why);
	return rc ? opf_explain(setup->why, rc, "the handshake of TLS: %s", why) : 0;
}

static int open_queue(struct setup *setup, struct opf_channel *channel, uint16_t qid,
		      uint16_t depth)
{
	const struct opf_options *o = setup->options;
	struct opf_queue *queue = &channel->queue;
	struct opf_cmd cmd = {
		.opcode = OPF_OP_FABRICS,
		.fabrics_type = OPF_FABRICS_CONNECT,
		.connect = {.qid = qid,
			    .sq_size = depth,
			    .keep_alive_ms = qid ? 0 : o->keep_alive_ms},
	};
	uint64_t result = 0;
	int rc;

	channel->fd = opf_socket_connect(setup->addresses, setup->deadline_ns);
	if (channel->fd < 0)
		return opf_explain(setup->why, channel->fd, "cannot connect to %s port %u: %s",
				   o->address, o->port, strerror(-channel->fd));
	if (setup->keys.tls.length && (rc = secure(setup, channel)))
		return rc;
	if (opf_queue_init(queue, depth, o->flags & (OPF_HEADER_DIGEST | OPF_DATA_DIGEST),
			   !(o->flags & OPF_PLAIN)))
		return opf_explain(setup->why, -ENOMEM, "out of memory");
	queue->ignores_credit = o->flags & OPF_NO_CREDIT;
	while (!queue->negotiated && !queue->error)
		opf_channel_pump(channel, setup->deadline_ns);
	if (queue->opf)
		cmd.connect.attributes = OPF_CONNECT_NO_FLOW_CONTROL;
	else
		memset(setup->identity.session, 0, sizeof(setup->identity.session));
	rc = call(setup, channel, "Connect", cmd, &setup->identity, sizeof(setup->identity),
		  &result);
	setup->identity.cntlid = result;
	if (result & OPF_CONNECT_AUTH_REQUIRED)
		return authenticate(setup, channel);
	/* Linux's target asks for a key only on the admin queue. */
	if (!rc && !qid && setup->keys.ctrl.length)
		return opf_explain(setup->why, -EACCES,
				   "the target asks for no key, and so proves no controller key");
	return rc;
}

static int property(struct setup *setup, uint8_t type, uint32_t offset, uint64_t *value)
{
	struct opf_cmd cmd = {
		.opcode = OPF_OP_FABRICS,
		.fabrics_type = type,
		.cdw10 = offset == PROPERTY_CAP, /* Eight bytes, not four. */
		.cdw11 = offset,
		.cdw12 = type == OPF_FABRICS_PROPERTY_SET ? *value : 0,
	};

	return call(setup, &setup->controller->admin, "Property access", cmd, NULL, 0, value);
}

static int enable(struct setup *setup)
{
	struct opf_cmd one_queue = {.opcode = OPF_OP_SET_FEATURES, .cdw10 = FEATURE_QUEUES};
	uint64_t value = CC_ENABLE;
	int rc = property(setup, OPF_FABRICS_PROPERTY_GET, PROPERTY_CAP, &setup->capabilities);

	rc = rc ?: property(setup, OPF_FABRICS_PROPERTY_SET, PROPERTY_CC, &value);
	while (!rc && !(rc = property(setup, OPF_FABRICS_PROPERTY_GET, PROPERTY_CSTS, &value)) &&
	       !(value & CSTS_READY))
		opf_sleep_on(-1, 0, opf_clock_ns() + OPF_NS_PER_MS);
	if (rc)
		return rc;
	return call(setup, &setup->controller->admin, "Set Features", one_queue, NULL, 0, NULL);
}

static uint64_t field(const uint8_t *data, size_t offset, size_t size)
{
	uint64_t value = 0;

	memcpy(&value, data + offset, size);
	return value;
}

static int identify(struct setup *setup, uint32_t what, uint32_t nsid, uint8_t *data)
{
	struct opf_cmd cmd = {.opcode = OPF_OP_IDENTIFY, .nsid = nsid, .cdw10 = what};

	return call(setup, &setup->controller->admin, "Identify", cmd, data, OPF_IDENTIFY_SIZE,
		    NULL);
}

static int identify_controller(struct setup *setup)
{
	uint8_t data[OPF_IDENTIFY_SIZE] = {0};
	unsigned page_shift = 12 + (setup->capabilities >> 48 & 0xf), shift;
	uint64_t capsule;
	int rc = identify(setup, OPF_IDENTIFY_CONTROLLER, 0, data);

	if (rc)
		return rc;
	if (setup->controller->admin.queue.opf)
		memcpy(&setup->controller->stamp, data + OPF_STAMP_OFFSET,
		       sizeof(struct opf_stamp));
	shift = data[CONTROLLER_MDTS] ? page_shift + data[CONTROLLER_MDTS] : MAX_IO_SHIFT;
	setup->controller->max_io_size = 1u << opf_min(shift, MAX_IO_SHIFT);
	capsule = field(data, CONTROLLER_IOCCSZ, 4) * 16;
	if (capsule > sizeof(struct opf_cmd) && !field(data, CONTROLLER_ICDOFF, 2))
		setup->capsule_size = opf_min(capsule - sizeof(struct opf_cmd), UINT32_MAX);
	setup->depth = opf_min(setup->depth, setup->capabilities & 0xffff);
	setup->depth = opf_min(setup->depth, field(data, CONTROLLER_MAXCMD, 2) ?: UINT16_MAX);
	if (!setup->depth)
		return opf_explain(setup->why, -EPROTO,
				   "the controller has no room for I/O queues");
	return 0;
}

static int identify_namespace(struct setup *setup)
{
	struct opf_controller *controller = setup->controller;
	uint8_t data[OPF_IDENTIFY_SIZE] = {0};
	const uint8_t *format;
	uint64_t blocks;
	int rc = identify(setup, IDENTIFY_NAMESPACE, setup->options->nsid, data);

	if (rc)
		return rc;
	blocks = field(data, NAMESPACE_NSZE, 8);
	format = data + NAMESPACE_LBAF + 4 * (data[NAMESPACE_FLBAS] & 0xf);
	controller->block_shift = format[2];
	if (!blocks)
		return opf_explain(setup->why, -ENODEV, "%s has no namespace %u",
				   setup->identity.subnqn, setup->options->nsid);
	if (field(format, 0, 2) || controller->block_shift < 9 || controller->block_shift > 16 ||
	    blocks > UINT64_MAX >> controller->block_shift)
		return opf_explain(setup->why, -ENOTSUP,
				   "namespace %u has metadata or an unusual block size",
				   setup->options->nsid);
	memcpy(controller->names, data + NAMESPACE_NGUID, sizeof(controller->names));
	controller->size = blocks << controller->block_shift;
	return 0;
}

static int share(struct setup *setup)
{
	const struct opf_options *o = setup->options;
	const struct opf_shm_options options = {setup->channel, setup->identity.subnqn,
						o->shm_folder, o->buffer_size, setup->deadline_ns};
	int rc = opf_channel_share(&setup->controller->io, &options);
	const char *why = setup->controller->io.why_tcp;

	if (rc == -ENOTSUP)
		return opf_explain(setup->why, rc, "channel shm is required, but %s", why);
	return rc ? opf_explain(setup->why, rc, "setting up the channel: %s", why) : 0;
}

static int open_io_queue(struct setup *setup)
{
	struct opf_channel *io = &setup->controller->io;
	int rc = open_queue(setup, io, 1, setup->depth) ?: share(setup);

	io->queue.capsule_size = setup->capsule_size;
	io->queue.completions = 0;
	return rc;
}

void opf_controller_close(struct opf_controller *controller)
{
	opf_channel_close(&controller->io);
	opf_channel_close(&controller->admin);
	free(controller);
}

int opf_controller_open(const struct opf_config *config, uint64_t deadline_ns,
			struct opf_controller **opened, struct opf_why why)
{
	struct opf_controller *controller = malloc(sizeof(*controller));
	struct setup setup = {
		.options = &config->options,
		.controller = controller,
		.identity = config->identity,
		.deadline_ns = deadline_ns,
		.depth = config->options.depth,
		.channel = config->channel,
		.why = why,
	};
	int rc;

	if (!controller)
		return opf_explain(why, -ENOMEM, "out of memory");
	*controller = (struct opf_controller){.io.fd = -1, .admin.fd = -1};
	rc = opf_keys_read_insisted(&setup.keys, setup.options, why) ?: resolve(&setup);
	rc = rc ?: open_queue(&setup, &controller->admin, 0, OPF_ADMIN_DEPTH);
	rc = rc ?: enable(&setup);
	rc = rc ?: identify_controller(&setup);
	rc = rc ?: identify_namespace(&setup);
	rc = rc ?: open_io_queue(&setup);
	controller->has_tls = setup.keys.tls.length;
	explicit_bzero(&setup.keys, sizeof(setup.keys));
	if (setup.addresses)
		freeaddrinfo(setup.addresses);
	if (rc)
		opf_controller_close(controller);
	else
		*opened = controller;
	return rc;
}
