#include "target/bdev/nvme/order.h"

void opf_order_init(struct opf_order *order)
{
	*order = (struct opf_order){.lock = PTHREAD_MUTEX_INITIALIZER};
	TAILQ_INIT(&order->slow);
}

void opf_order_list(struct opf_order *order, struct opf_write *write)
{
	if (write->listed)
		return;
	write->listed = true;
	pthread_mutex_lock(&order->lock);
	TAILQ_INSERT_TAIL(&order->slow, write, link);
	order->count++;
	pthread_mutex_unlock(&order->lock);
}

void opf_order_unlist(struct opf_order *order, struct opf_write *write)
{
	if (!write->listed)
		return;
	write->listed = false;
	pthread_mutex_lock(&order->lock);
	TAILQ_REMOVE(&order->slow, write, link);
	order->count--;
	order->ended++;
	pthread_mutex_unlock(&order->lock);
}

static bool overlap(const struct opf_write *a, const struct opf_write *b)
{
	return a->at < b->at + b->length && b->at < a->at + a->length;
}

bool opf_order_must_wait(struct opf_order *order, const struct opf_write *write)
{
	const struct opf_write *older;

	if (!order->count)
		return false;
	pthread_mutex_lock(&order->lock);
	TAILQ_FOREACH(older, &order->slow, link) {
		if (older == write || overlap(older, write))
			break;
	}
	pthread_mutex_unlock(&order->lock);
	return older && older != write;
}
