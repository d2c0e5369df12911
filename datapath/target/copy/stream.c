#include "target/copy/stream.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "core/copy/map.h"

int opf_stream_connect(struct opf_stream *stream, const char *path)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	int room = 8 * OPF_COPY_CHUNK;

	if (!memccpy(address.sun_path, path, 0, sizeof(address.sun_path)))
		return -ENAMETOOLONG;
	stream->fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (stream->fd < 0 || connect(stream->fd, (struct sockaddr *)&address, sizeof(address)))
		return -errno;
	setsockopt(stream->fd, SOL_SOCKET, SO_SNDBUF, &room, sizeof(room));
	return 0;
}

static size_t whole_size(const struct opf_record *record)
{
	return sizeof(*record) + (record->type == OPF_RECORD_DATA ? record->length : 0);
}

/* What has yet to pass of the record's header, or else of its data. */
static struct iovec rest(struct opf_stream *stream, uint8_t *data)
{
	const size_t header = sizeof(stream->record), moved = stream->moved;

	if (moved < header)
		return (struct iovec){(uint8_t *)&stream->record + moved, header - moved};
	return (struct iovec){data + moved - header, whole_size(&stream->record) - moved};
}

static int move(struct opf_stream *stream, uint8_t *data, bool sends)
{
	for (struct iovec part; (part = rest(stream, data)).iov_len;) {
		ssize_t moved =
			sends ? send(stream->fd, part.iov_base, part.iov_len, MSG_NOSIGNAL) :
				recv(stream->fd, part.iov_base, part.iov_len, 0);

		if (moved <= 0)
			return moved ? -errno : -ECONNRESET;
		stream->moved += moved;
		if (stream->moved == sizeof(stream->record) &&
		    (stream->record.length > OPF_COPY_CHUNK ||
		     stream->record.type > OPF_RECORD_END))
			return -EPROTO;
	}
	stream->moved = 0;
	return 0;
}

int opf_stream_send(struct opf_stream *stream, uint8_t *data)
{
	return move(stream, data, true);
}

int opf_stream_receive(struct opf_stream *stream, uint8_t *data)
{
	return move(stream, data, false);
}
