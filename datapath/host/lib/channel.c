/* Moves a queue's bytes through its socket, or its rings. */
#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "host/lib/host.h"
#include "os/doorbell.h"
#include "os/receive_buffer.h"
#include "os/socket_mark.h"

/* The most that one call moves. Small writes gain little from more than half of it. */
#define BATCH (256 * OPF_KIB)
#define SMALL_WRITE (32 * OPF_KIB)
#define SCRATCH_SIZE (BATCH + 8 * OPF_KIB)
#define MAX_VECTORS 256
/* With this much less, a batch of writes of 4 KiB fills its last segment, and begins no other. */
#define STEP_MARGIN (6 * OPF_KIB)
/* A thread counts as having LS requests for this long after a poll has seen one, on any host. */
#define LS_LIFE_NS OPF_NS_PER_MS

static __thread uint64_t ls_seen_ns;
static __thread bool has_ls;

void opf_channel_begin_poll(const struct opf_channel *channel, uint64_t now_ns)
{
	if (channel->queue.ls_active)
		ls_seen_ns = now_ns;
	has_ls = now_ns - ls_seen_ns < LS_LIFE_NS;
}

/* Whether its calls must be short, so that the thread gets back to its LS requests soon. */
static bool takes_steps(const struct opf_channel *channel)
{
	return has_ls && channel->queue.tc_active;
}

__thread void (*opf_sleep_hook)(int fd, short events, uint64_t deadline_ns);

void opf_sleep_on(int fd, short events, uint64_t deadline_ns)
{
	struct pollfd watched = {.fd = fd, .events = events};
	uint64_t now = opf_clock_ns(), left = deadline_ns > now ? deadline_ns - now : 0;
	struct timespec timeout = {left / OPF_NS_PER_S, left % OPF_NS_PER_S};

	if (opf_sleep_hook)
		opf_sleep_hook(fd, events, deadline_ns);
	else
		ppoll(&watched, 1, &timeout, NULL);
}

static int connect_to(int fd, const struct addrinfo *address, uint64_t deadline_ns)
{
	int on = 1;

	if (setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)))
		return -errno;
	opf_receive_buffer_widen(fd);
	while (connect(fd, address->ai_addr, address->ai_addrlen) && errno != EISCONN) {
		if (errno != EINPROGRESS && errno != EALREADY && errno != EINTR)
			return -errno;
		if (opf_clock_ns() >= deadline_ns)
			return -ETIMEDOUT;
		opf_sleep_on(fd, POLLOUT, deadline_ns);
	}
	return 0;
}

int opf_socket_connect(const struct addrinfo *addresses, uint64_t deadline_ns)
{
	int rc = -EADDRNOTAVAIL;

	for (const struct addrinfo *address = addresses; address; address = address->ai_next) {
		int fd = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

		rc = fd < 0 ? -errno : connect_to(fd, address, deadline_ns);
		if (!rc)
			return fd;
		if (fd >= 0)
			close(fd);
	}
	return rc;
}

int opf_channel_secure(struct opf_channel *channel, const struct opf_psk *psk, uint64_t deadline_ns,
		       const char **why)
{
	int rc;

	*why = "OpenSSL cannot set it up";
	if (!(channel->tls = opf_tls_connect(channel->fd, psk)))
		return -EIO;
	while ((rc = opf_tls_handshake(channel->tls, why)) == -EAGAIN) {
		*why = "the target did not answer in time";
		if (opf_clock_ns() >= deadline_ns)
			return -ETIMEDOUT;
		opf_sleep_on(channel->fd, POLLIN, deadline_ns);
	}
	return rc;
}

static void lost(struct opf_channel *channel, int error)
{
	opf_queue_fail(&channel->queue, -error, "the connection to the target was lost");
}

union scratch {
	uint8_t bytes[SCRATCH_SIZE];
	struct opf_tls_scratch tls;
};

static pthread_key_t scratch_key;
static bool has_scratch_key;

static void make_scratch_key(void)
{
	has_scratch_key = pthread_key_create(&scratch_key, free) == 0;
}

/*
 * One for all of a thread's hosts, so that it stays in the cache. As thread-local storage it would
 * come out of the stack of every thread of the program. NULL without memory.
 */
static union scratch *thread_scratch(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	void *scratch;

	pthread_once(&once, make_scratch_key);
	if (!has_scratch_key)
		return NULL;
	if ((scratch = pthread_getspecific(scratch_key)))
		return scratch;
	if ((scratch = malloc(sizeof(union scratch))) &&
	    pthread_setspecific(scratch_key, scratch) == 0)
		return scratch;
	free(scratch);
	return NULL;
}

/* Without scratch, TLS fails the queue. */
static struct opf_doorbell doorbell_of(struct opf_channel *channel)
{
	union scratch *scratch = channel->tls ? thread_scratch() : NULL;

	if (scratch)
		return (struct opf_doorbell){channel->fd, channel->tls, &scratch->tls};
	if (channel->tls)
		opf_queue_fail(&channel->queue, -ENOMEM, "out of memory");
	return (struct opf_doorbell){.socket = channel->tls ? -1 : channel->fd};
}

static void receive_from_ring(struct opf_channel *channel)
{
	struct iovec iov[2];
	ssize_t length = opf_ring_consume(&channel->region.responses, iov);

	if (length < 0) {
		opf_queue_fail(&channel->queue, -EPROTO,
			       "the target's ring holds more than it can");
	} else if (length) {
		opf_reader_received(&channel->queue.reader, iov, length);
		opf_queue_check_region(&channel->queue);
	}
}

static void send_to_ring(struct opf_channel *channel)
{
	struct opf_writer *writer = &channel->queue.writer;
	struct opf_ring *commands = &channel->region.commands;

	opf_queue_check_region(&channel->queue);
	while (!opf_writer_empty(writer))
		opf_writer_written(writer, opf_ring_produce(commands, writer));
	if (opf_ring_take_doorbell(commands))
		opf_doorbell_ring(doorbell_of(channel));
}

void opf_channel_check(struct opf_channel *channel, bool wake)
{
	struct opf_region *region = &channel->region;

	if (!region->base || channel->queue.error || !opf_queue_check_region(&channel->queue))
		return;
	if (opf_doorbell_clear(doorbell_of(channel)))
		return opf_ring_want_doorbell(&region->responses, wake);
	receive_from_ring(channel);
	lost(channel, ECONNRESET);
	/*
	 * Free the slots' memory now, since the application may never disconnect. Its own buffers
	 * have to stay.
	 */
	if (channel->heap)
		madvise(region->data, channel->heap - region->data, MADV_REMOVE);
}

/* As recvmsg(), with room for `size` bytes. `iov` tells where they are. */
static ssize_t receive_from_socket(struct opf_channel *channel, union scratch *scratch, size_t size,
				   struct iovec iov[2])
{
	struct msghdr message = {.msg_iov = iov};
	bool has_more;

	if (channel->tls) {
		iov[0] = opf_bytes(scratch->tls.plain, sizeof(scratch->tls.plain));
		return opf_tls_receive(channel->tls, &scratch->tls, size / 2, &has_more);
	}
	message.msg_iovlen = opf_reader_vectors(&channel->queue.reader, scratch->bytes, size, iov);
	return recvmsg(channel->fd, &message, 0);
}

void opf_channel_receive(struct opf_channel *channel)
{
	struct opf_queue *queue = &channel->queue;
	uint16_t mark = queue->mark;
	union scratch *scratch;
	struct iovec iov[2];
	ssize_t length;

	if (queue->error)
		return;
	if (queue->region)
		return receive_from_ring(channel);
	if (!(scratch = thread_scratch()))
		return opf_queue_fail(queue, -ENOMEM, "out of memory");
	length = receive_from_socket(channel, scratch,
				     SCRATCH_SIZE / (takes_steps(channel) ? 2 : 1), iov);
	if (length > 0)
		opf_reader_received(&queue->reader, iov, length);
	else if (length == 0)
		lost(channel, ECONNRESET);
	else if (errno != EAGAIN && errno != EINTR)
		lost(channel, errno);
	if (queue->mark != mark)
		opf_socket_mark(channel->fd, queue->mark);
}

static ssize_t send_to_socket(struct opf_channel *channel, const struct msghdr *message)
{
	union scratch *scratch;

	if (!channel->tls)
		return sendmsg(channel->fd, message, MSG_NOSIGNAL);
	if ((scratch = thread_scratch()))
		return opf_tls_send(channel->tls, &scratch->tls, message);
	errno = ENOMEM;
	return -1;
}

bool opf_channel_send(struct opf_channel *channel)
{
	struct opf_writer *writer = &channel->queue.writer;
	struct iovec iov[MAX_VECTORS];
	struct msghdr message = {.msg_iov = iov};
	const struct opf_out *next = STAILQ_FIRST(&writer->bulk);
	size_t size = next && next->data_length >= SMALL_WRITE ? BATCH : BATCH / 2;
	ssize_t length;

	if (!opf_channel_has_output(channel))
		return true;
	if (channel->queue.region) {
		send_to_ring(channel);
		return true;
	}
	if (takes_steps(channel)) {
		size = size / (channel->tls ? 2 : 1) - STEP_MARGIN;
		message.msg_iovlen = opf_writer_step(writer, iov, MAX_VECTORS, &size);
	} else {
		message.msg_iovlen = opf_writer_vectors(writer, iov, MAX_VECTORS, &size);
	}
	length = send_to_socket(channel, &message);
	if (length > 0 && channel->queue.opf)
		opf_link_rate_update(&channel->rate, channel->fd, writer, 0);
	if (length >= 0)
		opf_writer_written(writer, length);
	else if (errno != EAGAIN && errno != EINTR)
		lost(channel, errno);
	return (size_t)length == size && !opf_tls_has_unsent(channel->tls);
}

void opf_channel_sleep(struct opf_channel *channel, uint64_t deadline_ns)
{
	short events = opf_channel_has_output(channel) ? POLLIN | POLLOUT : POLLIN;
	struct opf_ring *responses = &channel->region.responses;

	if (!channel->queue.region || channel->fd < 0)
		return opf_sleep_on(channel->fd, events, deadline_ns);
	if (!channel->queue.error && !opf_queue_check_region(&channel->queue))
		return;
	opf_ring_want_doorbell(responses, true);
	if (!opf_ring_has_more(responses))
		opf_sleep_on(channel->fd, events, deadline_ns);
	opf_channel_check(channel, false);
}

void opf_channel_pump(struct opf_channel *channel, uint64_t deadline_ns)
{
	opf_channel_send(channel);
	opf_channel_sleep(channel, deadline_ns);
	opf_channel_receive(channel);
	if (opf_clock_ns() >= deadline_ns)
		opf_queue_fail(&channel->queue, -ETIMEDOUT, "the target did not answer in time");
}

int opf_channel_call(struct opf_channel *channel, const struct opf_cmd *cmd, void *data,
		     uint32_t length, uint64_t deadline_ns)
{
	struct opf_outcome outcome;

	if (!opf_queue_submit(&channel->queue, cmd, data, length, OPF_PRIORITY_LS))
		return channel->queue.error;
	while (!opf_queue_reap(&channel->queue, &outcome))
		opf_channel_pump(channel, deadline_ns);
	return outcome.status;
}

void opf_channel_replace_socket(struct opf_channel *channel, int fd)
{
	opf_tls_free(channel->tls);
	channel->tls = NULL;
	if (channel->fd >= 0)
		close(channel->fd);
	channel->fd = fd;
}

void opf_channel_hang_up(struct opf_channel *channel)
{
	opf_channel_replace_socket(channel, -1);
	opf_writer_clear(&channel->queue.writer);
}

void opf_channel_close(struct opf_channel *channel)
{
	opf_channel_hang_up(channel);
	opf_buffers_free_all(channel);
	opf_buffers_drop_region(channel);
	opf_queue_fini(&channel->queue);
}
