/* Usage: features URI. What programs ask of RocksDB beyond puts and gets. */
#include <rocksdb/convenience.h>
#include <rocksdb/db.h>
#include <rocksdb/file_system.h>
#include <rocksdb/sst_file_writer.h>
#include <rocksdb/utilities/checkpoint.h>

using namespace rocksdb;

#define EXPECT(holds) ((holds) ? (void)0 : Fail(__LINE__, #holds))
#define CHECK(call) Check(__LINE__, call)

static void Fail(int line, const std::string &what)
{
	fprintf(stderr, "line %d: %s\n", line, what.c_str());
	_Exit(1);
}

static void Check(int line, const Status &status)
{
	if (!status.ok())
		Fail(line, status.ToString());
}

static std::unique_ptr<DB> Open(const Options &options, const std::string &path)
{
	DB *db;

	CHECK(DB::Open(options, path, &db));
	return std::unique_ptr<DB>(db);
}

static std::string Get(DB *db, const std::string &key)
{
	std::string value;

	CHECK(db->Get(ReadOptions(), key, &value));
	return value;
}

static void ALiveLogIsReadUpToWhatWasWritten(DB *db)
{
	std::unique_ptr<TransactionLogIterator> updates;
	VectorLogPtr logs;
	size_t count = 0;

	CHECK(db->GetSortedWalFiles(logs));
	EXPECT(logs.size() == 1 && logs[0]->SizeFileBytes() < 100);
	CHECK(db->GetUpdatesSince(0, &updates));
	CHECK(db->Put(WriteOptions(), "c", "3"));
	CHECK(db->SyncWAL());
	CHECK(db->GetUpdatesSince(0, &updates));
	for (; updates->Valid(); updates->Next())
		count++;
	EXPECT(count == 3);
}

static void IngestAndCheckpoint(DB *db, const Options &options)
{
	SstFileWriter writer(EnvOptions(), options);
	IngestExternalFileOptions ingesting;
	Checkpoint *checkpoint;

	CHECK(writer.Open("/outside.sst"));
	CHECK(writer.Put("d", std::string(3 << 20, 'd')));
	CHECK(writer.Finish());
	ingesting.move_files = true;
	CHECK(db->IngestExternalFile({"/outside.sst"}, ingesting));
	CHECK(Checkpoint::Create(db, &checkpoint));
	CHECK(checkpoint->CreateCheckpoint("/checkpoint"));
	delete checkpoint;
}

static void FilesAreAsOnADisk(Env *env)
{
	std::unique_ptr<SequentialFile> reader;
	std::unique_ptr<WritableFile> writer;
	std::string text;
	char scratch[16];
	Slice found;

	CHECK(WriteStringToFile(env, std::string(5000, 'x'), "//a/../text"));
	CHECK(env->Truncate("text", 4100));
	CHECK(env->ReopenWritableFile("/text", &writer, EnvOptions()));
	CHECK(writer->Append("end"));
	CHECK(writer->Close());
	CHECK(ReadFileToString(env, "/text", &text));
	EXPECT(text == std::string(4100, 'x') + "end");
	CHECK(env->NewSequentialFile("/text", &reader, EnvOptions()));
	CHECK(WriteStringToFile(env, "other", "/text"));
	CHECK(reader->Skip(4099));
	CHECK(reader->Read(sizeof(scratch), &found, scratch));
	EXPECT(found == "xend");
	EXPECT(env->FileExists("/text/below").IsNotFound());
	EXPECT(env->DeleteFile("/none").IsPathNotFound());
	EXPECT(!env->CreateDirIfMissing("/text").ok());
}

int main(int, char **argv)
{
	std::shared_ptr<FileSystem> second;
	std::shared_ptr<Env> env;
	Options options;
	DB *twice;

	options.create_if_missing = true;
	CHECK(Env::CreateFromUri(ConfigOptions(), "", argv[1], &options.env, &env));
	EXPECT(!FileSystem::CreateFromString(ConfigOptions(), argv[1], &second).ok());
	{
		const auto db = Open(options, "/some/where");

		EXPECT(DB::Open(options, "/some//where/", &twice).IsIOError());
		CHECK(db->Put(WriteOptions(), "a", "1"));
		CHECK(db->Put(WriteOptions(), "b", "2"));
		ALiveLogIsReadUpToWhatWasWritten(db.get());
		IngestAndCheckpoint(db.get(), options);
	}
	CHECK(DestroyDB("/some/where", options));
	FilesAreAsOnADisk(env.get());

	env.reset();
	options.env = Env::Default();
	CHECK(Env::CreateFromUri(ConfigOptions(), "", argv[1], &options.env, &env));
	const auto db = Open(options, "/checkpoint");
	const Slice keys[] = {"a", "c", "e"};
	PinnableSlice values[3];
	Status statuses[3];

	db->MultiGet(ReadOptions(), db->DefaultColumnFamily(), 3, keys, values, statuses);
	EXPECT(values[0] == "1" && values[1] == "3" && statuses[2].IsNotFound());
	EXPECT(Get(db.get(), "d") == std::string(3 << 20, 'd'));
}
