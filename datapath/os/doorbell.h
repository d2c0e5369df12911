/*
 * A doorbell wakes the consumer of a ring. It is a byte on a socket, whose end also shows that the
 * peer has gone. That is a Unix socket, or for a guest its TCP connection.
 */
#ifndef OPF_DOORBELL_H
#define OPF_DOORBELL_H

#include "auth/tls.h"

struct opf_doorbell {
	int socket;
	struct opf_tls *tls; /* NULL on a plain socket, which needs no scratch. */
	struct opf_tls_scratch *scratch;
};

void opf_doorbell_ring(struct opf_doorbell doorbell);
/* Returns false if the peer has gone. */
bool opf_doorbell_clear(struct opf_doorbell doorbell);

#endif
