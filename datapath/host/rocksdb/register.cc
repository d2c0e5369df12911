/* Makes RocksDB know the URI opf://FILE, as soon as the library is loaded. */
#include <rocksdb/utilities/object_registry.h>

#include "host/rocksdb/file_system.h"

namespace
{

using namespace rocksdb;

FileSystem *Create(const std::string &uri, std::unique_ptr<FileSystem> *result, std::string *why)
{
	if (auto pool = opf::Pool::Open(uri.substr(strlen("opf://")), why))
		*result = opf::NewFileSystem(std::move(pool));
	return result->get();
}

const auto &factory = ObjectLibrary::Default()->AddFactory<FileSystem>(
	ObjectLibrary::PatternEntry("opf", false).AddSeparator("://"), Create);

} // namespace
