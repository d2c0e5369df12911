#ifndef OPF_ROCKSDB_FILE_SYSTEM_H
#define OPF_ROCKSDB_FILE_SYSTEM_H

#include <rocksdb/file_system.h>

#include "host/rocksdb/library.h"

namespace opf
{

/* RocksDB's files on that pool. Programs get one by the URI opf://FILE. */
std::unique_ptr<rocksdb::FileSystem> NewFileSystem(std::shared_ptr<Pool> pool);

} // namespace opf

#endif
