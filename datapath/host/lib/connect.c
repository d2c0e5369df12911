/* Setting up a controller and its I/O queue, one blocking step at a time, and taking them down. */
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "host/lib/host.h"

#define ADMIN_DEPTH 31
#define DEFAULT_TIMEOUT_MS 30000
#define ANY_CONTROLLER 0xffff
#define IDENTIFY_SIZE 4096
#define MAX_IO_SHIFT 25 /* 65,536 blocks of 512 bytes. */

#define MAX_BUFFER_SIZE (UINT64_C(1) << 40)
#define MAX_POLL_US 1000000
#define CHANNEL_FLAGS (OPF_TCP_ONLY | OPF_SHM_ONLY)

#define OP_SET_FEATURES 0x09
#define FEATURE_QUEUES 0x07
#define IDENTIFY_NAMESPACE 0
#define IDENTIFY_CONTROLLER 1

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
#define NAMESPACE_LBAF 128

struct setup {
	struct opf_options options;
	struct opf_host *host;
	struct addrinfo *addresses;
	struct opf_connect_data identity;
	uint64_t deadline_ns, capabilities;
	uint32_t depth, capsule_size;
	enum opf_channel_kind channel;
	char *why;
	size_t why_size;
};

__attribute__((format(printf, 3, 4))) static int fail(struct setup *setup, int rc,
						      const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	if (setup->why)
		vsnprintf(setup->why, setup->why_size, format, arguments);
	va_end(arguments);
	return rc;
}

static bool parse_uuid(const char *text, uint8_t bytes[16])
{
	if (strlen(text) != 36)
		return false;
	for (int i = 0; i < 16; i++, text += 2) {
		if ((i == 4 || i == 6 || i == 8 || i == 10) && *text++ != '-')
			return false;
		if (strspn(text, "0123456789abcdefABCDEF") < 2 ||
		    sscanf(text, "%2hhx", &bytes[i]) != 1)
			return false;
	}
	return true;
}

static void name_after_id(struct opf_connect_data *identity)
{
	char *end = stpcpy(identity->hostnqn, "nqn.2014-08.org.nvmexpress:uuid:");

	for (int i = 0; i < 16; i++)
		end += sprintf(end, i == 4 || i == 6 || i == 8 || i == 10 ? "-%02x" : "%02x",
			       identity->hostid[i]);
}

static int set_identity(struct setup *setup)
{
	const struct opf_options *o = &setup->options;
	struct opf_connect_data *identity = &setup->identity;

	if (strlen(o->subnqn) > OPF_NQN_MAX || (o->hostnqn && strlen(o->hostnqn) > OPF_NQN_MAX))
		return fail(setup, -EINVAL, "an NQN has at most %d bytes", OPF_NQN_MAX);
	if (o->hostid && !parse_uuid(o->hostid, identity->hostid))
		return fail(setup, -EINVAL, "hostid is not a UUID: %s", o->hostid);
	if (!o->hostid && getrandom(identity->hostid, sizeof(identity->hostid), 0) < 0)
		return fail(setup, -errno, "cannot make a host ID: %m");
	strcpy(identity->subnqn, o->subnqn);
	if (o->hostnqn)
		strcpy(identity->hostnqn, o->hostnqn);
	else
		name_after_id(identity);
	identity->cntlid = ANY_CONTROLLER;
	return 0;
}

static int choose_channel(struct setup *setup)
{
	uint32_t flags = setup->options.flags & CHANNEL_FLAGS;

	if (flags == CHANNEL_FLAGS)
		return fail(setup, -EINVAL, "OPF_TCP_ONLY and OPF_SHM_ONLY exclude each other");
	if (flags)
		setup->channel = flags == OPF_TCP_ONLY ? OPF_CHANNEL_TCP : OPF_CHANNEL_SHM;
	else if (opf_channel_from_environment(&setup->channel))
		return fail(setup, -EINVAL, "OPF_CHANNEL must be auto, tcp or shm");
	return 0;
}

static int take_options(struct setup *setup, const struct opf_options *given)
{
	struct opf_options *o = &setup->options;

	if (given->size != sizeof(*o) && given->size != offsetof(struct opf_options, shm_folder))
		return fail(setup, -EINVAL, "options.size is wrong, or from a later libopf");
	memcpy(o, given, given->size);
	if (!o->address || !o->subnqn)
		return fail(setup, -EINVAL, "address and subnqn are required");
	if (o->port > UINT16_MAX)
		return fail(setup, -EINVAL, "port %u is past 65535", o->port);
	if (o->depth > OPF_MAX_DEPTH ||
	    (o->window > OPF_MAX_DEPTH && o->window != OPF_WINDOW_ADAPTIVE))
		return fail(setup, -EINVAL, "depth and window are at most %d", OPF_MAX_DEPTH);
	if (o->flags & ~(OPF_HEADER_DIGEST | OPF_DATA_DIGEST | OPF_PLAIN | CHANNEL_FLAGS))
		return fail(setup, -EINVAL, "unknown flags 0x%x", o->flags);
	if (o->buffer_size > MAX_BUFFER_SIZE)
		return fail(setup, -EINVAL, "buffer_size is at most 1 TiB");
	if (o->poll_us > MAX_POLL_US && o->poll_us != OPF_POLL_NEVER)
		return fail(setup, -EINVAL, "poll_us is at most %d", MAX_POLL_US);
	setup->host->poll_us = o->poll_us;
	o->port = o->port ?: 4420;
	setup->depth = o->depth ?: 128;
	setup->host->nsid = o->nsid ?: 1;
	setup->host->timeout_ms = o->timeout_ms ?: DEFAULT_TIMEOUT_MS;
	setup->host->keep_alive_ms = o->keep_alive_ms ?: DEFAULT_TIMEOUT_MS;
	setup->deadline_ns = opf_clock_ns() + setup->host->timeout_ms * OPF_NS_PER_MS;
	return choose_channel(setup) ?: set_identity(setup);
}

static int resolve(struct setup *setup)
{
	const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
	char port[16];
	int rc;

	snprintf(port, sizeof(port), "%u", setup->options.port);
	rc = getaddrinfo(setup->options.address, port, &hints, &setup->addresses);
	if (rc)
		return fail(setup, -EHOSTUNREACH, "cannot resolve %s: %s", setup->options.address,
			    gai_strerror(rc));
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
		return fail(setup, outcome.status, "%s: %s", what, queue->why);
	if (outcome.status)
		return fail(setup, refusal_errno(outcome.status), "%s to %s: %s (status 0x%03x)",
			    what, setup->identity.subnqn, opf_strstatus(outcome.status),
			    outcome.status);
	if (result)
		*result = outcome.result;
	return 0;
}

static int open_queue(struct setup *setup, struct opf_channel *channel, uint16_t qid,
		      uint16_t depth)
{
	const struct opf_options *o = &setup->options;
	struct opf_queue *queue = &channel->queue;
	struct opf_cmd cmd = {
		.opcode = OPF_OP_FABRICS,
		.fabrics_type = OPF_FABRICS_CONNECT,
		.connect = {.qid = qid,
			    .sq_size = depth,
			    .keep_alive_ms = qid ? 0 : setup->host->keep_alive_ms},
	};
	uint64_t result = 0;
	int rc;

	channel->fd = opf_socket_connect(setup->addresses, setup->deadline_ns);
	if (channel->fd < 0)
		return fail(setup, channel->fd, "cannot connect to %s port %u: %s", o->address,
			    o->port, strerror(-channel->fd));
	if (opf_queue_init(queue, depth, o->flags & (OPF_HEADER_DIGEST | OPF_DATA_DIGEST),
			   !(o->flags & OPF_PLAIN)))
		return fail(setup, -ENOMEM, "out of memory");
	while (!queue->negotiated && !queue->error)
		opf_channel_pump(channel, setup->deadline_ns);
	if (queue->opf)
		cmd.connect.attributes = OPF_CONNECT_NO_FLOW_CONTROL;
	rc = call(setup, channel, "Connect", cmd, &setup->identity, sizeof(setup->identity),
		  &result);
	setup->identity.cntlid = result;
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

	return call(setup, &setup->host->admin, "Property access", cmd, NULL, 0, value);
}

static int enable(struct setup *setup)
{
	struct opf_cmd one_queue = {.opcode = OP_SET_FEATURES, .cdw10 = FEATURE_QUEUES};
	uint64_t value = CC_ENABLE;
	int rc = property(setup, OPF_FABRICS_PROPERTY_GET, PROPERTY_CAP, &setup->capabilities);

	rc = rc ?: property(setup, OPF_FABRICS_PROPERTY_SET, PROPERTY_CC, &value);
	while (!rc && !(rc = property(setup, OPF_FABRICS_PROPERTY_GET, PROPERTY_CSTS, &value)) &&
	       !(value & CSTS_READY))
		usleep(1000);
	return rc ?: call(setup, &setup->host->admin, "Set Features", one_queue, NULL, 0, NULL);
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

	return call(setup, &setup->host->admin, "Identify", cmd, data, IDENTIFY_SIZE, NULL);
}

static int identify_controller(struct setup *setup)
{
	uint8_t data[IDENTIFY_SIZE] = {0};
	unsigned page_shift = 12 + (setup->capabilities >> 48 & 0xf), shift;
	uint64_t capsule;
	int rc = identify(setup, IDENTIFY_CONTROLLER, 0, data);

	if (rc)
		return rc;
	shift = data[CONTROLLER_MDTS] ? page_shift + data[CONTROLLER_MDTS] : MAX_IO_SHIFT;
	setup->host->max_io_size = 1u << opf_min(shift, MAX_IO_SHIFT);
	capsule = field(data, CONTROLLER_IOCCSZ, 4) * 16;
	if (capsule > sizeof(struct opf_cmd) && !field(data, CONTROLLER_ICDOFF, 2))
		setup->capsule_size = opf_min(capsule - sizeof(struct opf_cmd), UINT32_MAX);
	setup->depth = opf_min(setup->depth, setup->capabilities & 0xffff);
	setup->depth = opf_min(setup->depth, field(data, CONTROLLER_MAXCMD, 2) ?: UINT16_MAX);
	return setup->depth ? 0 : fail(setup, -EPROTO, "the controller has no room for I/O queues");
}

static int identify_namespace(struct setup *setup)
{
	struct opf_host *host = setup->host;
	uint8_t data[IDENTIFY_SIZE] = {0};
	const uint8_t *format;
	uint64_t blocks;
	int rc = identify(setup, IDENTIFY_NAMESPACE, host->nsid, data);

	if (rc)
		return rc;
	blocks = field(data, NAMESPACE_NSZE, 8);
	format = data + NAMESPACE_LBAF + 4 * (data[NAMESPACE_FLBAS] & 0xf);
	host->block_shift = format[2];
	if (!blocks)
		return fail(setup, -ENODEV, "%s has no namespace %u", setup->identity.subnqn,
			    host->nsid);
	if (field(format, 0, 2) || host->block_shift < 9 || host->block_shift > 16 ||
	    blocks > UINT64_MAX >> host->block_shift)
		return fail(setup, -ENOTSUP, "namespace %u has metadata or an unusual block size",
			    host->nsid);
	host->size = blocks << host->block_shift;
	return 0;
}

static int share(struct setup *setup)
{
	const struct opf_options *o = &setup->options;
	const struct opf_sharing sharing = {setup->channel, o->shm_folder, o->buffer_size,
					    setup->deadline_ns};
	int rc = opf_channel_share(&setup->host->io, &sharing);

	if (rc == -ENOTSUP)
		return fail(setup, rc, "channel shm is required, but %s", setup->host->io.why_tcp);
	return rc ? fail(setup, rc, "setting up the channel: %s", setup->host->io.why_tcp) : 0;
}

static int open_io_queue(struct setup *setup)
{
	struct opf_host *host = setup->host;
	int rc = open_queue(setup, &host->io, 1, setup->depth) ?: share(setup);

	if (rc)
		return rc;
	host->io.queue.capsule_size = setup->capsule_size;
	opf_set_window(host, setup->options.window);
	host->io.queue.completions = 0;
	host->ranges = calloc(setup->depth, sizeof(*host->ranges));
	return host->ranges ? 0 : fail(setup, -ENOMEM, "out of memory");
}

static void host_free(struct opf_host *host)
{
	opf_channel_close(&host->io);
	opf_channel_close(&host->admin);
	if (host->epoll_fd >= 0) {
		close(host->epoll_fd);
		close(host->timer_fd);
	}
	free(host->ranges);
	free(host);
}

int opf_connect(const struct opf_options *options, struct opf_host **connected, char *why,
		size_t why_size)
{
	struct opf_host *host = malloc(sizeof(*host));
	struct setup setup = {.host = host, .why = why, .why_size = why_size};
	int rc;

	*connected = NULL;
	if (!host)
		return fail(&setup, -ENOMEM, "out of memory");
	*host = (struct opf_host){.io.fd = -1, .admin.fd = -1, .epoll_fd = -1, .timer_fd = -1};
	rc = take_options(&setup, options);
	rc = rc ?: resolve(&setup);
	rc = rc ?: open_queue(&setup, &host->admin, 0, ADMIN_DEPTH);
	rc = rc ?: enable(&setup);
	rc = rc ?: identify_controller(&setup);
	rc = rc ?: identify_namespace(&setup);
	rc = rc ?: open_io_queue(&setup);
	if (setup.addresses)
		freeaddrinfo(setup.addresses);
	if (rc)
		host_free(host);
	else
		*connected = host;
	return rc;
}

void opf_disconnect(struct opf_host *host)
{
	if (!host)
		return;
	opf_queue_fail(&host->io.queue, -ECANCELED, "the application disconnected");
	opf_host_reap(host);
	host_free(host);
}
