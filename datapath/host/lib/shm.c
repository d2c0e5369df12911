/* Moves an I/O queue from TCP to shared memory, if its target is on this machine. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host/lib/host.h"
#include "os/doorbell.h"
#include "os/shm_socket.h"

#define DEFAULT_FOLDER "/var/lib/nvmeopf/shm"
#define DEFAULT_BUFFERS (256 * OPF_MIB)
#define HANDSHAKE_NS (2 * OPF_NS_PER_S)

int opf_channel_from_environment(enum opf_channel_kind *kind)
{
	const char *text = secure_getenv("OPF_CHANNEL");

	for (*kind = OPF_CHANNEL_AUTO; *kind < OPF_CHANNEL_KINDS; ++*kind) {
		if (!text || !*text || strcasecmp(text, opf_channel_name(*kind)) == 0)
			return 0;
	}
	return -EINVAL;
}

/* Returns why there is no offer, or NULL. */
static const char *ask(struct opf_channel *channel, uint64_t data_size, uint64_t deadline_ns,
		       struct opf_offer *offer)
{
	const struct opf_cmd cmd = {.opcode = OPF_OP_FABRICS,
				    .fabrics_type = OPF_FABRICS_OFFER,
				    .cdw10 = data_size,
				    .cdw11 = data_size >> 32};
	struct opf_queue *queue = &channel->queue;

	if (!queue->can_share)
		return "the target, or a plain host, does not speak it";
	if (opf_channel_call(channel, &cmd, offer, sizeof(*offer), deadline_ns) ||
	    offer->refusal >= OPF_REFUSAL_RESOURCES)
		return "the target cannot offer it: see its log";
	if (offer->refusal == OPF_REFUSAL_POLICY)
		return "the tenant has channel tcp";
	if (offer->refusal == OPF_REFUSAL_SIZE)
		return "the tenant's regions would pass the target's shm_limit";
	if (offer->ring_size != opf_ring_size(queue->depth + 1))
		return "the target offers rings of the wrong size";
	return NULL;
}

static bool is_loopback(const struct sockaddr_storage *address)
{
	const struct sockaddr_in *v4 = (const void *)address;

	return address->ss_family == AF_INET && ntohl(v4->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

/*
 * Whether the target is in our network namespace. If not, an abstract socket here cannot be the
 * target's, and could be anybody's.
 */
static bool is_in_this_namespace(int fd)
{
	struct sockaddr_storage ends[2] = {0};
	socklen_t size = sizeof(*ends);

	if (getsockname(fd, (struct sockaddr *)&ends[0], &size) ||
	    getpeername(fd, (struct sockaddr *)&ends[1], &size))
		return false;
	/* Both families have the port in this place. */
	((struct sockaddr_in *)&ends[0])->sin_port = ((struct sockaddr_in *)&ends[1])->sin_port;
	return is_loopback(&ends[1]) || memcmp(&ends[0], &ends[1], size) == 0;
}

/* Returns a socket or a negative errno. */
static int connect_socket(int tcp, const char *folders, uint64_t id)
{
	char folder[PATH_MAX];
	int fd = -ENOENT;

	folders = folders ?: secure_getenv("OPF_SHM_FOLDER");
	folders = folders && *folders ? folders : DEFAULT_FOLDER;
	while (fd < 0 && *folders) {
		size_t length = strcspn(folders, ":");

		if (length < sizeof(folder)) {
			*(char *)mempcpy(folder, folders, length) = '\0';
			fd = opf_shm_socket_connect(folder, id);
		}
		folders += length + (folders[length] == ':');
	}
	return fd < 0 && is_in_this_namespace(tcp) ? opf_shm_socket_connect(NULL, id) : fd;
}

/*
 * Returns the region's descriptor, -ECONNREFUSED if the target has stayed with TCP, or another
 * negative errno if it has not.
 */
static int claim(int fd, const struct opf_offer *offer, uint64_t deadline_ns)
{
	uint8_t proof[OPF_SECRET_SIZE];
	int memory = -1,
	    rc = opf_shm_socket_send(fd, offer->key, OPF_SECRET_SIZE, -1) ? -EAGAIN : -EPIPE;

	deadline_ns = opf_min(deadline_ns, opf_clock_ns() + HANDSHAKE_NS);
	for (bool last = false; rc == -EAGAIN && !last;) {
		opf_sleep_on(fd, POLLIN, deadline_ns);
		/*
		 * After this the target's send fails, so both ends agree on whether it was in time.
		 */
		if ((last = opf_clock_ns() >= deadline_ns))
			shutdown(fd, SHUT_RD);
		rc = opf_shm_socket_receive(fd, proof, &memory);
	}
	if (!rc && opf_secrets_match(proof, offer->proof))
		return memory < 0 ? -EMFILE : memory;
	if (memory >= 0)
		close(memory);
	return -ECONNREFUSED;
}

static bool map(void *base, size_t size, int memory)
{
	int seals = fcntl(memory, F_GET_SEALS);
	struct stat facts;

	return seals >= 0 && seals & F_SEAL_SHRINK && fstat(memory, &facts) == 0 &&
	       (uint64_t)facts.st_size >= size &&
	       mmap(base, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, memory, 0) == base;
}

static void failed(struct opf_queue *queue)
{
	opf_buffers_withdraw(opf_container_of(queue, struct opf_channel, queue));
}

/* Returns why the queue is still on TCP, or has failed. NULL on success. */
static const char *take(struct opf_channel *channel, int fd, const struct opf_offer *offer,
			size_t data_size, uint64_t deadline_ns)
{
	size_t size = opf_region_size(offer->ring_size, data_size);
	/*
	 * Reserve the address space before the target leaves TCP, after which there is no way back.
	 */
	void *base =
		mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	int memory;

	if (base == MAP_FAILED)
		return "this process has no address space for it";
	memory = claim(fd, offer, deadline_ns);
	if (memory >= 0 && map(base, size, memory)) {
		channel->region = opf_region_at(base, offer->ring_size, data_size);
		channel->memory = memory;
		channel->heap = channel->region.data + opf_queue_slots_size(&channel->queue);
		channel->queue.failed = failed;
		opf_queue_share(&channel->queue, &channel->region);
		/* The target seals the region once it knows that we have mapped it. */
		opf_doorbell_ring((struct opf_doorbell){.socket = fd});
		return NULL;
	}
	munmap(base, size);
	if (memory == -ECONNREFUSED)
		return "the target did not hand it over";
	opf_queue_fail(&channel->queue, memory < 0 ? memory : -ENOMEM,
		       "the target's region cannot be mapped");
	if (memory >= 0)
		close(memory);
	return channel->queue.why;
}

static const char *move(struct opf_channel *channel, const struct opf_shm_options *options,
			struct opf_offer *offer)
{
	size_t slots = opf_queue_slots_size(&channel->queue);
	size_t data_size =
		slots + opf_whole_pages(options->buffer_size ?: opf_min(slots, DEFAULT_BUFFERS));
	bool unwanted = options->kind == OPF_CHANNEL_TCP;
	/* Ask even if shared memory is unwanted, to learn whether the tenant may use TCP. */
	const char *why = ask(channel, unwanted ? 0 : data_size, options->deadline_ns, offer);
	int fd;

	if (why || unwanted)
		return unwanted ? "the host asks for channel tcp" : why;
	fd = connect_socket(channel->fd, options->folders, offer->socket_id);
	if (fd < 0)
		return opf_channel_share_in_guest(channel, offer, options);
	why = take(channel, fd, offer, data_size, options->deadline_ns);
	if (why)
		close(fd);
	else
		opf_channel_replace_socket(channel, fd);
	return why;
}

int opf_channel_share(struct opf_channel *channel, const struct opf_shm_options *options)
{
	struct opf_offer offer = {0};

	channel->why_tcp = move(channel, options, &offer);
	if (channel->queue.error)
		channel->why_tcp = channel->queue.why;
	else if (channel->why_tcp && (options->kind == OPF_CHANNEL_SHM || offer.required))
		return -ENOTSUP;
	return channel->queue.error;
}
