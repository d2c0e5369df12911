#ifndef OPF_UTIL_H
#define OPF_UTIL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/resource.h>
#include <time.h>

#define OPF_KIB 1024u
#define OPF_MIB (1024u * 1024u)
#define OPF_CACHE_LINE 64
#define OPF_NS_PER_US UINT64_C(1000)
#define OPF_NS_PER_MS UINT64_C(1000000)
#define OPF_NS_PER_S UINT64_C(1000000000)

#define opf_min(a, b) ((a) < (b) ? (a) : (b))
#define opf_max(a, b) ((a) > (b) ? (a) : (b))
#define opf_count_of(array) (sizeof(array) / sizeof((array)[0]))
#define opf_container_of(ptr, type, member) ((type *)((char *)(ptr) - offsetof(type, member)))

static inline uint64_t opf_clock_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * OPF_NS_PER_S + (uint64_t)now.tv_nsec;
}

/* `length` must not be 0. */
static inline bool opf_is_zero(const void *data, size_t length)
{
	const uint8_t *bytes = (const uint8_t *)data;

	return !*bytes && !memcmp(bytes, bytes + 1, length - 1);
}

/* Every queue takes a descriptor at each end, and the usual soft limit is 1,024. */
static inline void opf_raise_descriptor_limit(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
		limit.rlim_cur = limit.rlim_max;
		setrlimit(RLIMIT_NOFILE, &limit);
	}
}

/* SplitMix64: advances `state` and returns its next value. Any seed will do. */
static inline uint64_t opf_random(uint64_t *state)
{
	uint64_t z = *state += UINT64_C(0x9e3779b97f4a7c15);

	z = (z ^ (z >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
	z = (z ^ (z >> 27)) * UINT64_C(0x94d049bb133111eb);
	return z ^ (z >> 31);
}

/* From 0 up to, but not including, 1. */
static inline double opf_random_fraction(uint64_t *state)
{
	return (opf_random(state) >> 11) * 0x1p-53;
}

#endif
