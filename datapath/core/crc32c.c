#include "core/crc32c.h"

#include <string.h>

#define POLYNOMIAL 0x82f63b78u

static uint32_t table[256];

__attribute__((constructor(101))) static void fill_table(void)
{
	for (uint32_t byte = 0; byte < 256; byte++) {
		uint32_t crc = byte;

		for (int bit = 0; bit < 8; bit++)
			crc = (crc >> 1) ^ (crc & 1 ? POLYNOMIAL : 0);
		table[byte] = crc;
	}
}

static uint32_t by_table(uint32_t crc, const uint8_t *data, size_t length)
{
	while (length--)
		crc = (crc >> 8) ^ table[(crc ^ *data++) & 0xff];
	return crc;
}

uint32_t opf_crc32c_portable(const void *data, size_t length)
{
	return ~by_table(~0u, data, length);
}

#ifdef __x86_64__
/* The instruction takes three cycles, so three lanes run side by side. They just fit in 4 KiB. */
#define LANE 1360

/*
 * The effect of a lane of zeros on each byte of a CRC. A CRC is linear, so the four effects add up.
 */
static uint32_t after_lane[4][256];

__attribute__((constructor(102))) static void fill_after_lane(void)
{
	static const uint8_t zeros[LANE];

	for (int bit = 0; bit < 32; bit++) {
		uint32_t *row = after_lane[bit / 8], own = 1u << bit % 8;
		uint32_t crc = by_table(1u << bit, zeros, LANE);

		for (uint32_t lower = 0; lower < own; lower++)
			row[own + lower] = crc ^ row[lower];
	}
}

static uint32_t skip_lane(uint32_t crc)
{
	return after_lane[0][crc & 0xff] ^ after_lane[1][crc >> 8 & 0xff] ^
	       after_lane[2][crc >> 16 & 0xff] ^ after_lane[3][crc >> 24];
}

__attribute__((target("sse4.2"))) static uint64_t add_word(uint64_t crc, const uint8_t *data)
{
	uint64_t word;

	memcpy(&word, data, sizeof(word));
	return __builtin_ia32_crc32di(crc, word);
}

__attribute__((target("sse4.2"))) static uint32_t by_sse42(const uint8_t *data, size_t length)
{
	uint64_t crc = ~0u;

	for (; length >= 3 * LANE; length -= 3 * LANE, data += 3 * LANE) {
		uint64_t second = 0, third = 0;

		for (const uint8_t *at = data; at < data + LANE; at += 8) {
			crc = add_word(crc, at);
			second = add_word(second, at + LANE);
			third = add_word(third, at + 2 * LANE);
		}
		crc = skip_lane(skip_lane(crc) ^ second) ^ third;
	}
	for (; length >= 8; length -= 8, data += 8)
		crc = add_word(crc, data);
	return ~by_table(crc, data, length);
}
#endif

uint32_t opf_crc32c(const void *data, size_t length)
{
#ifdef __x86_64__
	if (__builtin_cpu_supports("sse4.2"))
		return by_sse42(data, length);
#endif
	return opf_crc32c_portable(data, length);
}
