#include "target/transport/marks.h"

#include "os/socket_mark.h"
#include "target/transport/transport.h"

static __thread uint16_t marks[2];

uint16_t opf_marks_get(enum opf_class class)
{
	return marks[class];
}

void opf_marks_set(enum opf_class class, uint16_t mark)
{
	if (marks[class] == mark)
		return;
	marks[class] = mark;
	opf_marks_refresh();
}

/* Anybody can reach discovery, or a subsystem's authentication, so those get no mark. */
static uint16_t mark_for(const struct opf_link *link)
{
	if (link->conn.tenant)
		return marks[link->conn.tenant->class];
	if (link->admin || link->conn.authenticating || opf_link_is_discovery(link))
		return 0;
	return marks[OPF_CLASS_LATENCY];
}

void opf_marks_apply(struct opf_link *link)
{
	uint16_t mark = mark_for(link);

	if (mark == link->conn.mark || link->conn.region || link->ending)
		return;
	link->conn.mark = mark;
	opf_socket_mark(link->fd, mark);
}

void opf_marks_refresh(void)
{
	struct opf_link *link;

	TAILQ_FOREACH(link, &opf_reactor.links, link) {
		if (link->conn.state == OPF_CONN_CONNECTED)
			opf_marks_apply(link);
	}
}
