/*
 * The target's side of coalescing: which TC commands one completion may stand for.
 *
 * Commands join in the order in which they arrived. Once a drain command and all before it have
 * succeeded, its completion covers them. A command that needs a completion of its own leaves.
 */
#ifndef OPF_WINDOW_H
#define OPF_WINDOW_H

#include "core/util.h"

struct opf_member {
	TAILQ_ENTRY(opf_member) link;
	bool drain, succeeded;
};

TAILQ_HEAD(opf_member_list, opf_member);

/* Each list is in order of arrival, and each holds older commands than the next. */
struct opf_window {
	struct opf_member_list covered;	  /* Their completion is queued for the socket. */
	struct opf_member_list succeeded; /* They wait for a drain behind them. */
	struct opf_member_list pending;	  /* The first of these is not finished. */
};

void opf_window_init(struct opf_window *window);
void opf_window_join(struct opf_window *window, struct opf_member *member, bool drain);

/* Takes out an unfinished member. The one before it takes over as drain. */
void opf_window_leave(struct opf_window *window, struct opf_member *member);

/* Whether the newest members have no drain behind them. */
bool opf_window_is_open(struct opf_window *window);

/* Makes the newest member a drain. */
void opf_window_close(struct opf_window *window);

/* The next member whose completion is due, or NULL. Ask until NULL after any change. */
struct opf_member *opf_window_next_due(struct opf_window *window);

/* Removes and returns the oldest covered member. */
struct opf_member *opf_window_pop_covered(struct opf_window *window);

#endif
