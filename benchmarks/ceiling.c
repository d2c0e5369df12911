/*
 * The bytes of NVMe/TCP reads and writes over bare sockets on loopback: no parsing, no device and
 * no work for each I/O. Two pinned processes poll, as the target and the load do. Prints the IOPS.
 *
 * Usage: ceiling SERVER_CORE CLIENT_CORE CONNECTIONS DEPTH BATCH IO_SIZE READ_PERCENT WARMUP
 * SECONDS
 */
#include <err.h>
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/wire/pdu.h"
#include "os/receive_buffer.h"

/* One end of a connection. Each whole batch that comes in is answered with one. */
struct end {
	int fd;
	size_t received, owed;
};

struct side {
	struct end *ends;
	size_t count;
	size_t in, out; /* A batch's bytes. */
	char *buffer;	/* For both. */
	uint64_t batches;
};

static void prepare(struct side *side, int core)
{
	size_t size = opf_max(side->in, side->out);
	cpu_set_t cores;

	CPU_ZERO(&cores);
	CPU_SET(core, &cores);
	if (sched_setaffinity(0, sizeof(cores), &cores) || !(side->buffer = malloc(size)))
		err(1, "cannot start on core %d", core);
	memset(side->buffer, 1, size);
}

/* Returns false once the other side has gone. */
static bool step(struct side *side)
{
	for (struct end *end = side->ends; end < side->ends + side->count; end++) {
		ssize_t length = recv(end->fd, side->buffer, side->in, MSG_DONTWAIT);

		if (length == 0 || (length < 0 && errno != EAGAIN))
			return false;
		if (length > 0 && (end->received += length) >= side->in) {
			end->received -= side->in;
			end->owed += side->out;
			side->batches++;
		}
		if (!end->owed)
			continue;
		length = send(end->fd, side->buffer, opf_min(end->owed, side->out),
			      MSG_DONTWAIT | MSG_NOSIGNAL);
		end->owed -= opf_max(length, 0);
	}
	return true;
}

static void join(struct end *server, struct end *client)
{
	struct sockaddr_in address = {AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
	int listener = socket(AF_INET, SOCK_STREAM, 0), on = 1;
	socklen_t size = sizeof(address);

	client->fd = socket(AF_INET, SOCK_STREAM, 0);
	if (bind(listener, (void *)&address, size) || listen(listener, 1) ||
	    getsockname(listener, (void *)&address, &size) ||
	    connect(client->fd, (void *)&address, size) ||
	    (server->fd = accept(listener, NULL, NULL)) < 0 ||
	    setsockopt(client->fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) ||
	    setsockopt(server->fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)))
		err(1, "cannot connect");
	opf_receive_buffer_widen(client->fd);
	opf_receive_buffer_widen(server->fd);
	close(listener);
}

static void leave(const struct side *side)
{
	for (size_t i = 0; i < side->count; i++)
		close(side->ends[i].fd);
}

/* Returns batches a second. */
static double run(struct side *client, double seconds)
{
	uint64_t began = opf_clock_ns(), now;

	client->batches = 0;
	do {
		if (!step(client))
			errx(1, "the server has gone");
	} while ((now = opf_clock_ns()) - began < seconds * OPF_NS_PER_S);
	return (double)client->batches * OPF_NS_PER_S / (now - began);
}

int main(int argc, char **argv)
{
	if (argc != 10)
		errx(2, "takes nine arguments: see the top of ceiling.c");

	size_t count = atoi(argv[3]), depth = atoi(argv[4]), batch = atoi(argv[5]);
	size_t io_size = atoi(argv[6]), reads = batch * atoi(argv[7]) / 100;
	size_t up = batch * sizeof(struct opf_pdu_command) + (batch - reads) * io_size;
	size_t down =
		reads * (sizeof(struct opf_pdu_data) + io_size) + sizeof(struct opf_pdu_response);
	struct side server = {calloc(count, sizeof(struct end)), count, .in = up, .out = down};
	struct side client = {calloc(count, sizeof(struct end)), count, .in = down, .out = up};

	if (!batch || !server.ends || !client.ends)
		errx(2, "needs a batch, and memory for its connections");
	for (size_t i = 0; i < count; i++) {
		join(&server.ends[i], &client.ends[i]);
		client.ends[i].owed = depth / batch * up;
	}
	if (fork() == 0) {
		leave(&client);
		prepare(&server, atoi(argv[1]));
		while (step(&server))
			continue;
		return 0;
	}
	leave(&server);
	prepare(&client, atoi(argv[2]));
	run(&client, atof(argv[8]));
	printf("%.0f\n", batch * run(&client, atof(argv[9])));
	leave(&client);
	wait(NULL);
	return 0;
}
