/* The C that the plug-in is built on, and its errors as RocksDB's. */
#ifndef OPF_ROCKSDB_LIBRARY_H
#define OPF_ROCKSDB_LIBRARY_H

#include <memory>
#include <string>

#include <rocksdb/io_status.h>

extern "C" {
#include "host/files/files.h"
#include "host/opf.h"
#include "host/pool/volume.h"
}

namespace opf
{

/* The process's open pool. It closes once the file system and all its files are gone. */
class Pool
{
public:
	/* Returns null if it fails. */
	static std::shared_ptr<Pool> Open(const std::string &path, std::string *why);
	explicit Pool(opf_pool *pool) : pool_(pool)
	{
	}
	Pool(const Pool &) = delete;
	~Pool();

	opf_pool *get() const
	{
		return pool_;
	}
	/* `rc` is 0 or a negative errno, of a call about `path`. */
	rocksdb::IOStatus Status(int rc, const std::string &path) const;

private:
	opf_pool *const pool_;
};

} // namespace opf

#endif
