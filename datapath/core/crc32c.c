#include "core/crc32c.h"

#include <string.h>

#define POLYNOMIAL 0x82f63b78u

static uint32_t table[256];

__attribute__((constructor)) static void fill_table(void)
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
__attribute__((target("sse4.2"))) static uint32_t by_sse42(const uint8_t *data, size_t length)
{
	uint64_t crc = ~0u, word;

	for (; length >= sizeof(word); length -= sizeof(word), data += sizeof(word)) {
		memcpy(&word, data, sizeof(word));
		crc = __builtin_ia32_crc32di(crc, word);
	}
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
