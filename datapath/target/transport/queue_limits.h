/*
 * Shares out the process's descriptors, of which every queue takes one. A subsystem may open a
 * queue only while it has fewer than are still free, so there is always room for the others.
 * Any core may call these.
 */
#ifndef OPF_QUEUE_LIMITS_H
#define OPF_QUEUE_LIMITS_H

#include "core/util.h"

/* Enough for 32 hosts that each open all the queues that they are offered. */
#define OPF_MAX_SUBSYSTEM_QUEUES 4096

struct opf_queue_limit;

/*
 * Counts one more queue for a subsystem's NQN, or for a host's address in discovery. Returns NULL
 * if that is past the limit.
 */
struct opf_queue_limit *opf_queue_limits_acquire(const char *name);
/* Returns whether that was the last queue under its name. */
bool opf_queue_limits_release(struct opf_queue_limit *limit);
bool opf_queue_limits_has(const char *name);
/* How many more it may open now. */
uint32_t opf_queue_limits_room(const struct opf_queue_limit *limit);

/*
 * Makes room for the descriptors in advance. Linux grows a threaded process's table inside the call
 * that needs it, which then waits for milliseconds.
 */
void opf_descriptors_preallocate(int any_fd);

/* Whether a new descriptor is one of the last few, which are kept for RPCs and devices. */
bool opf_descriptor_is_reserved(int fd);

#endif
