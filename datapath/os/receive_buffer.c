#include "os/receive_buffer.h"

#include <sys/socket.h>

#include "core/util.h"

/*
 * SO_RCVBUF would end the kernel's tuning, and is capped at 208 KiB on most systems. A low-water
 * mark grows the buffer to fit, within tcp_rmem, and the buffer stays when the mark goes.
 */
void opf_receive_buffer_widen(int fd)
{
	const int marks[] = {4 * OPF_MIB, 1};

	for (size_t i = 0; i < opf_count_of(marks); i++)
		setsockopt(fd, SOL_SOCKET, SO_RCVLOWAT, &marks[i], sizeof(*marks));
}
