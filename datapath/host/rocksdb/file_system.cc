/* RocksDB's names and folders, as calls of the file library. */
#include "host/rocksdb/file_system.h"

#include <cerrno>
#include <filesystem>
#include <map>
#include <set>

#include "host/rocksdb/files.h"

namespace opf
{
namespace
{

using namespace rocksdb;

/* As the file library wants it: from the top folder, which is also the working folder. */
std::string Normal(const std::string &path)
{
	std::string normal = std::filesystem::path("/" + path).lexically_normal().string();

	normal.erase(normal.find_last_not_of('/') + 1);
	return normal.erase(0, normal.find_first_not_of('/'));
}

int Stat(const std::string &path, struct stat *status)
{
	return opf_path_stat(Normal(path).c_str(), status);
}

/* RocksDB's own NewLogger() opens its file like any other. */
thread_local bool is_making_logger;

Purpose PurposeOf(const std::string &path)
{
	if (is_making_logger)
		return Purpose::kInfoLog;
	return Slice(path).ends_with(".log") ? Purpose::kWriteAheadLog : Purpose::kOther;
}

/* A path's last part, and the folder that it is in. */
struct Place {
	explicit Place(const std::string &path, bool makes_folders = false)
	    : normal(Normal(path)),
	      rc(opf_path_split(normal.c_str(), makes_folders, &folder, &name))
	{
	}
	Place(const Place &) = delete;

	const std::string normal;
	uint64_t folder;
	const char *name;
	const int rc;
};

class Directory : public FSDirectory
{
public:
	Directory(std::shared_ptr<Pool> pool, std::string path)
	    : pool_(std::move(pool)), path_(std::move(path))
	{
	}

	IOStatus Fsync(const IOOptions &, IODebugContext *) override
	{
		return pool_->Status(opf_pool_flush(pool_->get()), path_);
	}

	IOStatus Close(const IOOptions &, IODebugContext *) override
	{
		return IOStatus::OK();
	}

private:
	const std::shared_ptr<Pool> pool_;
	const std::string path_;
};

struct HeldLock : FileLock {
	std::string name;
};

class PoolFileSystem : public FileSystem
{
public:
	explicit PoolFileSystem(std::shared_ptr<Pool> pool) : pool_(std::move(pool))
	{
	}

	const char *Name() const override
	{
		return "opf";
	}

	IOStatus NewSequentialFile(const std::string &path, const FileOptions &,
				   std::unique_ptr<FSSequentialFile> *result,
				   IODebugContext *) override
	{
		OpenFile file;
		const int rc = Open(path, O_RDONLY, &file);

		*result = rc ? nullptr : NewSequentialReader(std::move(file));
		return pool_->Status(rc, path);
	}

	IOStatus NewRandomAccessFile(const std::string &path, const FileOptions &,
				     std::unique_ptr<FSRandomAccessFile> *result,
				     IODebugContext *) override
	{
		OpenFile file;
		const int rc = Open(path, O_RDONLY, &file);

		*result = rc ? nullptr : NewRandomReader(std::move(file));
		return pool_->Status(rc, path);
	}

	/* A file of that name is replaced and not truncated, since its readers know its blocks. */
	IOStatus NewWritableFile(const std::string &path, const FileOptions &options,
				 std::unique_ptr<FSWritableFile> *result, IODebugContext *) override
	{
		OpenFile file;
		int rc = Open(path, O_RDWR | O_CREAT | O_EXCL, &file);

		if (rc == -EEXIST && !(rc = Remove(path, false)))
			rc = Open(path, O_RDWR | O_CREAT | O_EXCL, &file);
		return rc ? pool_->Status(rc, path) :
			    NewWriter(std::move(file), options, PurposeOf(path), result);
	}

	IOStatus ReopenWritableFile(const std::string &path, const FileOptions &options,
				    std::unique_ptr<FSWritableFile> *result,
				    IODebugContext *) override
	{
		OpenFile file;
		const int rc = Open(path, O_RDWR | O_CREAT, &file);

		return rc ? pool_->Status(rc, path) :
			    NewWriter(std::move(file), options, PurposeOf(path), result);
	}

	IOStatus NewLogger(const std::string &path, const IOOptions &options,
			   std::shared_ptr<Logger> *result, IODebugContext *context) override
	{
		is_making_logger = true;
		IOStatus status = FileSystem::NewLogger(path, options, result, context);

		is_making_logger = false;
		return status;
	}

	IOStatus Truncate(const std::string &path, size_t size, const IOOptions &options,
			  IODebugContext *context) override
	{
		std::unique_ptr<FSWritableFile> writer;
		OpenFile file;
		IOStatus status = pool_->Status(Open(path, O_RDWR, &file), path);

		status = status.ok() ? NewWriter(std::move(file), FileOptions(), Purpose::kOther,
						 &writer) :
				       status;
		status = status.ok() ? writer->Truncate(size, options, context) : status;
		return status.ok() ? writer->Close(options, context) : status;
	}

	IOStatus NewDirectory(const std::string &path, const IOOptions &,
			      std::unique_ptr<FSDirectory> *result, IODebugContext *) override
	{
		struct stat status;
		const int rc = Stat(path, &status);

		*result = rc ? nullptr : std::make_unique<Directory>(pool_, path);
		return pool_->Status(rc, path);
	}

	IOStatus FileExists(const std::string &path, const IOOptions &, IODebugContext *) override
	{
		struct stat status;

		return NotFoundOr(Stat(path, &status), path);
	}

	IOStatus GetChildren(const std::string &path, const IOOptions &,
			     std::vector<std::string> *names, IODebugContext *) override
	{
		const auto add = [](void *list, const char *name, uint64_t, mode_t) {
			if (strcmp(name, ".") && strcmp(name, ".."))
				static_cast<std::vector<std::string> *>(list)->emplace_back(name);
			return 0;
		};
		struct stat status;
		const int rc = Stat(path, &status);

		names->clear();
		return NotFoundOr(rc ? rc : opf_files_list(status.st_ino, add, names), path);
	}

	IOStatus DeleteFile(const std::string &path, const IOOptions &, IODebugContext *) override
	{
		return pool_->Status(Remove(path, false), path);
	}

	IOStatus CreateDir(const std::string &path, const IOOptions &, IODebugContext *) override
	{
		return pool_->Status(MakeFolder(path), path);
	}

	IOStatus CreateDirIfMissing(const std::string &path, const IOOptions &,
				    IODebugContext *) override
	{
		struct stat status;
		int rc = MakeFolder(path);

		if (rc == -EEXIST && !(rc = Stat(path, &status)) && !S_ISDIR(status.st_mode))
			rc = -ENOTDIR;
		return pool_->Status(rc, path);
	}

	IOStatus DeleteDir(const std::string &path, const IOOptions &, IODebugContext *) override
	{
		return pool_->Status(Remove(path, true), path);
	}

	IOStatus GetFileSize(const std::string &path, const IOOptions &, uint64_t *size,
			     IODebugContext *) override
	{
		struct stat status{};
		const int rc = Stat(path, &status);
		const std::shared_ptr<Contents> contents = Find(status.st_ino);

		*size = contents ? contents->size.load() : status.st_size;
		return pool_->Status(rc, path);
	}

	IOStatus GetFileModificationTime(const std::string &path, const IOOptions &, uint64_t *time,
					 IODebugContext *) override
	{
		struct stat status{};
		const int rc = Stat(path, &status);

		*time = status.st_mtime;
		return pool_->Status(rc, path);
	}

	IOStatus IsDirectory(const std::string &path, const IOOptions &, bool *is_folder,
			     IODebugContext *) override
	{
		struct stat status{};
		const int rc = Stat(path, &status);

		if (is_folder)
			*is_folder = S_ISDIR(status.st_mode);
		return pool_->Status(rc, path);
	}

	IOStatus RenameFile(const std::string &source, const std::string &target, const IOOptions &,
			    IODebugContext *) override
	{
		const Place from(source), to(target);
		const int rc = from.rc ? from.rc : to.rc;

		return pool_->Status(
			rc ? rc : opf_files_rename(from.folder, from.name, to.folder, to.name, 0),
			source);
	}

	IOStatus LinkFile(const std::string &source, const std::string &target, const IOOptions &,
			  IODebugContext *) override
	{
		const Place to(target);
		struct stat status;
		const int rc = to.rc ? to.rc : Stat(source, &status);

		return pool_->Status(
			rc ? rc : opf_files_link(status.st_ino, to.folder, to.name, nullptr),
			source);
	}

	IOStatus NumFileLinks(const std::string &path, const IOOptions &, uint64_t *count,
			      IODebugContext *) override
	{
		struct stat status{};
		const int rc = Stat(path, &status);

		*count = status.st_nlink;
		return pool_->Status(rc, path);
	}

	IOStatus AreFilesSame(const std::string &first, const std::string &second,
			      const IOOptions &, bool *are_same, IODebugContext *) override
	{
		struct stat a{}, b{};
		int rc = Stat(first, &a);

		rc = rc ? rc : Stat(second, &b);
		*are_same = a.st_ino == b.st_ino;
		return pool_->Status(rc, first);
	}

	/* No other process can have the pool, so this only keeps a process from itself. */
	IOStatus LockFile(const std::string &path, const IOOptions &, FileLock **result,
			  IODebugContext *) override
	{
		auto held = std::make_unique<HeldLock>();
		OpenFile file;
		const int rc = Open(path, O_RDONLY | O_CREAT, &file);
		const std::lock_guard lock(mutex_);

		*result = nullptr;
		held->name = Normal(path);
		if (rc)
			return pool_->Status(rc, path);
		if (!locked_.insert(held->name).second)
			return IOStatus::IOError(path, "this process has the lock already");
		*result = held.release();
		return IOStatus::OK();
	}

	IOStatus UnlockFile(FileLock *file_lock, const IOOptions &, IODebugContext *) override
	{
		const std::unique_ptr<HeldLock> held(static_cast<HeldLock *>(file_lock));
		const std::lock_guard lock(mutex_);

		locked_.erase(held->name);
		return IOStatus::OK();
	}

	IOStatus GetTestDirectory(const IOOptions &options, std::string *path,
				  IODebugContext *context) override
	{
		return CreateDirIfMissing(*path = "/rocksdbtest", options, context);
	}

	IOStatus GetAbsolutePath(const std::string &path, const IOOptions &, std::string *absolute,
				 IODebugContext *) override
	{
		*absolute = "/" + Normal(path);
		return IOStatus::OK();
	}

	IOStatus GetFreeSpace(const std::string &path, const IOOptions &, uint64_t *bytes,
			      IODebugContext *) override
	{
		struct statvfs status{};
		const int rc = opf_files_statvfs(&status);

		*bytes = status.f_bavail * status.f_frsize;
		return pool_->Status(rc, path);
	}

private:
	IOStatus NotFoundOr(int rc, const std::string &path) const
	{
		return rc == -ENOENT || rc == -ENOTDIR ? IOStatus::NotFound(path) :
							 pool_->Status(rc, path);
	}

	/* With the folders above it, since a new pool has not even /tmp. */
	static int MakeFolder(const std::string &path)
	{
		const Place place(path, true);

		if (place.rc)
			return place.rc == -EISDIR ? -EEXIST : place.rc;
		return opf_files_make(place.folder, place.name, S_IFDIR | 0755, nullptr, nullptr);
	}

	static int Remove(const std::string &path, bool is_folder)
	{
		const Place place(path);

		return place.rc ? place.rc : opf_files_remove(place.folder, place.name, is_folder);
	}

	std::shared_ptr<Contents> Find(uint64_t id)
	{
		const std::lock_guard lock(mutex_);
		const auto found = open_.find(id);

		return found == open_.end() ? nullptr : found->second.lock();
	}

	/* A reader must see what a writer that has the file open has flushed, and no more. */
	int Share(OpenFile *file)
	{
		const uint64_t id = opf_file_id(file->handle.get());
		const std::lock_guard lock(mutex_);
		uint64_t size;

		if (open_.size() > 2 * kept_) {
			for (auto each = open_.begin(); each != open_.end();)
				each = each->second.expired() ? open_.erase(each) : std::next(each);
			kept_ = open_.size();
		}
		if ((file->contents = open_[id].lock()))
			return 0;
		file->contents = std::make_shared<Contents>(pool_);
		if (const int rc = file->contents->Load(file->handle.get(), &size))
			return rc;
		file->contents->size = size;
		open_[id] = file->contents;
		return 0;
	}

	int Open(const std::string &path, int flags, OpenFile *file)
	{
		const Place place(path);
		opf_file *handle;
		const int rc = place.rc ? place.rc :
					  opf_file_open_at(place.folder, place.name, flags, 0644,
							   OPF_FILE_DIRECT, &handle);

		if (rc)
			return rc;
		file->path = path;
		file->handle.reset(handle);
		return Share(file);
	}

	const std::shared_ptr<Pool> pool_;
	std::mutex mutex_;
	std::map<uint64_t, std::weak_ptr<Contents>> open_; /* By the file's ID. */
	size_t kept_ = 0; /* How many of those were still open when we last looked. */
	std::set<std::string> locked_;
};

} // namespace

std::unique_ptr<FileSystem> NewFileSystem(std::shared_ptr<Pool> pool)
{
	return std::make_unique<PoolFileSystem>(std::move(pool));
}

} // namespace opf
