/*
 * Usage: numbers URI [SYNC_EVERY]
 *
 * Write number N sets the key N % kKeys. The program checks that the database is exactly as the
 * first so many writes leave it, and prints their count. With SYNC_EVERY it then writes on until
 * its input ends, printing "COUNT SYNCED" after each, while another thread checks that no read is
 * stale.
 */
#include <poll.h>

#include <atomic>
#include <random>
#include <thread>

#include <rocksdb/convenience.h>
#include <rocksdb/db.h>
#include <rocksdb/table.h>

using namespace rocksdb;

constexpr uint64_t kKeys = 1500;
static std::atomic<uint64_t> count;
static std::atomic<bool> ends;

static void Expect(bool holds, const std::string &what)
{
	if (holds)
		return;
	fprintf(stderr, "numbers: %s\n", what.c_str());
	_Exit(1);
}

static void Check(const Status &status)
{
	Expect(status.ok(), status.ToString());
}

static std::string Key(uint64_t number)
{
	return std::to_string(number * 7919 % kKeys);
}

static std::string Value(uint64_t number)
{
	std::string value = std::to_string(number) + " ";

	for (std::minstd_rand random(number + 1); value.size() < 1000;)
		value += char(random());
	return value;
}

static uint64_t CheckAll(DB *db)
{
	const std::unique_ptr<Iterator> each(db->NewIterator(ReadOptions()));
	uint64_t found = 0, keys = 0;
	std::string value;

	Check(db->VerifyChecksum());
	for (each->SeekToFirst(); each->Valid(); each->Next(), keys++)
		found = std::max<uint64_t>(found, std::stoull(each->value().ToString()) + 1);
	Check(each->status());
	Expect(keys == std::min(found, kKeys), "keys are missing");
	for (each->SeekToFirst(); each->Valid(); each->Next()) {
		const uint64_t number = std::stoull(each->value().ToString());

		Expect(number + kKeys >= found && each->key() == Key(number) &&
			       each->value() == Value(number),
		       "a write is missing among later ones");
	}
	return found;
}

static void ReadOn(DB *db)
{
	std::string value;

	for (std::minstd_rand random; !ends;) {
		const uint64_t before = count;

		if (!before)
			continue;
		const uint64_t number = before - 1 - random() % std::min(before, kKeys);

		Check(db->Get(ReadOptions(), Key(number), &value));
		Expect(std::stoull(value) >= number && value == Value(std::stoull(value)),
		       "a read is stale");
		std::this_thread::sleep_for(std::chrono::microseconds(200));
	}
}

int main(int argc, char **argv)
{
	BlockBasedTableOptions table;
	std::shared_ptr<Env> env;
	Options options;
	DB *db;

	Check(Env::CreateFromUri(ConfigOptions(), "", argv[1], &options.env, &env));
	table.no_block_cache = true;
	options.table_factory.reset(NewBlockBasedTableFactory(table));
	options.create_if_missing = options.paranoid_file_checks = true;
	options.write_buffer_size = options.target_file_size_base = 256 << 10;
	options.keep_log_file_num = 2;
	options.max_log_file_size = 256 << 10;
	Check(DB::Open(options, "/numbers", &db));
	count = CheckAll(db);
	printf("%lu\n", count.load());
	fflush(stdout);
	if (argc > 2) {
		std::thread reader(ReadOn, db);
		pollfd input = {0, POLLIN, 0};
		WriteOptions writing;

		for (uint64_t synced = 0; !poll(&input, 1, 0); fflush(stdout)) {
			writing.sync = count % std::stoull(argv[2]) == 0;
			Check(db->Put(writing, Key(count), Value(count)));
			count++;
			synced = writing.sync ? count.load() : synced;
			printf("%lu %lu\n", count.load(), synced);
		}
		ends = true;
		reader.join();
	}
	Check(db->Close());
	delete db;
}
