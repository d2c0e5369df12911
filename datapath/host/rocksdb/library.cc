#include "host/rocksdb/library.h"

#include <cerrno>
#include <cstring>

namespace opf
{

using rocksdb::IOStatus;

std::shared_ptr<Pool> Pool::Open(const std::string &path, std::string *why)
{
	char reason[OPF_POOL_WHY_SIZE];
	opf_pool *pool;

	if (!opf_files_open_pool(path.c_str(), &pool, reason))
		return std::make_shared<Pool>(pool);
	*why = reason;
	return nullptr;
}

Pool::~Pool()
{
	opf_files_finish();
}

IOStatus Pool::Status(int rc, const std::string &path) const
{
	switch (-rc) {
	case 0:
		return IOStatus::OK();
	case ENOENT:
		return IOStatus::PathNotFound(path, strerror(ENOENT));
	case ENOSPC: {
		/* RocksDB then resumes by itself once there is room. */
		IOStatus status = IOStatus::NoSpace(path, "the pool is full");

		status.SetRetryable(true);
		return status;
	}
	default:
		const char *why = opf_pool_error(pool_);

		return IOStatus::IOError(path, why ? why : strerror(-rc));
	}
}

} // namespace opf
