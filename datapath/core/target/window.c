#include "core/target/window.h"

void opf_window_init(struct opf_window *window)
{
	TAILQ_INIT(&window->covered);
	TAILQ_INIT(&window->succeeded);
	TAILQ_INIT(&window->pending);
}

void opf_window_join(struct opf_window *window, struct opf_member *member, bool drain)
{
	member->drain = drain;
	member->succeeded = false;
	TAILQ_INSERT_TAIL(&window->pending, member, link);
}

void opf_window_leave(struct opf_window *window, struct opf_member *member)
{
	struct opf_member *before = TAILQ_PREV(member, opf_member_list, link);

	if (!before)
		before = TAILQ_LAST(&window->succeeded, opf_member_list);
	if (before && member->drain)
		before->drain = true;
	TAILQ_REMOVE(&window->pending, member, link);
}

static struct opf_member *newest(struct opf_window *window)
{
	struct opf_member *member = TAILQ_LAST(&window->pending, opf_member_list);

	return member ? member : TAILQ_LAST(&window->succeeded, opf_member_list);
}

bool opf_window_is_open(struct opf_window *window)
{
	struct opf_member *member = newest(window);

	return member && !member->drain;
}

void opf_window_close(struct opf_window *window)
{
	struct opf_member *member = newest(window);

	if (member)
		member->drain = true;
}

struct opf_member *opf_window_next_due(struct opf_window *window)
{
	struct opf_member *member = TAILQ_LAST(&window->succeeded, opf_member_list);

	while (!member || !member->drain) {
		member = TAILQ_FIRST(&window->pending);
		if (!member || !member->succeeded)
			return NULL;
		TAILQ_REMOVE(&window->pending, member, link);
		TAILQ_INSERT_TAIL(&window->succeeded, member, link);
	}
	TAILQ_CONCAT(&window->covered, &window->succeeded, link);
	return member;
}

struct opf_member *opf_window_pop_covered(struct opf_window *window)
{
	struct opf_member *member = TAILQ_FIRST(&window->covered);

	TAILQ_REMOVE(&window->covered, member, link);
	return member;
}
