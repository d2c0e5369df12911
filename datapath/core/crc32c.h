#ifndef OPF_CRC32C_H
#define OPF_CRC32C_H

#include "core/util.h"

/* CRC-32C as NVMe/TCP digests use it, in hardware where the CPU has it. */
uint32_t opf_crc32c(const void *data, size_t length);

/* The same value without the CPU's help. */
uint32_t opf_crc32c_portable(const void *data, size_t length);

#endif
