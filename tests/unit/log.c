/* Writing, rotating and reading back the log. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>
#include <ftw.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>
#include <utime.h>

#undef fail /* util/error.h has its own */

#include "events/archive.h"
#include "events/history.h"
#include "events/log.h"
#include "events/seq.h"

#define LOG "events.jsonl"

static struct error error;

static int enter_folder(void **folder)
{
	*folder = xstrdup("/tmp/postern-log-XXXXXX");
	return !mkdtemp(*folder) || chdir(*folder) || !log_set_size("1KiB") ||
	       !log_set_keep("10000");
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk)
{
	(void)info, (void)kind, (void)walk;
	return remove(path);
}

static int remove_folder(void **folder)
{
	AUTO_FREE char *path = *folder;

	return chdir("/") || nftw(path, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

static void append(int first, int last)
{
	for (int seq = first; seq <= last; seq++) {
		AUTO_FREE char *line = xasprintf("{\"pad\":\"%078d\",\"seq\":%d}\n", 0, seq);

		log_append(line, strlen(line));
	}
}

static void write_log(int first, int last)
{
	assert_int_equal(log_open(LOG, &error), 0);
	append(first, last);
	log_close();
}

static void add_text(const char *path, const char *text)
{
	AUTO_FCLOSE FILE *file = fopen(path, "a");

	assert_true(file && fputs(text, file) >= 0);
}

/* Reads to the end, which must be in unbroken order, and returns the last `seq`. */
static int read_from(struct history *history, int first)
{
	json_t *event;
	int result;

	while ((result = history_next(history, &event, &error)) > 0)
		assert_int_equal(json_integer_value(json_object_get(event, "seq")), first++);
	assert_int_equal(result, 0);
	return first - 1;
}

static struct history_progress expect_log(time_t since, __u64 after, int first, int last)
{
	AUTO(history_close) struct history *history = history_of_log(LOG, since, after);

	assert_int_equal(read_from(history, first), last);
	return history_progress(history);
}

static void reading_begins_after_any_event(void **unused)
{
	(void)unused;
	expect_log(0, 0, 1, 0);
	write_log(1, 50);
	assert_int_equal(seq_of_last_line(LOG), 50);
	for (int after = 0; after <= 50; after++) {
		struct history_progress progress = expect_log(0, after, after + 1, 50);

		assert_false(progress.gap);
		assert_true(progress.done > 0 && progress.done == progress.total);
	}
}

static void old_files_are_removed_or_passed_over(void **unused)
{
	(void)unused;
	assert_true(log_set_keep("2"));
	write_log(101, 145); /* ten lines a file */
	assert_true(expect_log(0, 105, 121, 145).gap);
	assert_int_equal(utime(LOG ".3.gz", &(struct utimbuf){ 1000, 1000 }), 0);
	assert_false(expect_log(2000, 0, 131, 145).gap);
}

static void a_reader_follows_a_writer_that_is_killed_again_and_again(void **unused)
{
	AUTO(history_close) struct history *history = history_of_log(LOG, 0, 0);
	int seen = 0;

	(void)unused;
	for (int round = 0; round < 20; round++) {
		pid_t writer = fork();

		assert_true(writer >= 0);
		if (!writer) {
			alarm(20);
			if (!log_open(LOG, &error))
				append(seen + 1, seen + 100);
			_exit(pause());
		}
		for (int wanted = seen + 1 + 5 * round; seen < wanted;) {
			seen = read_from(history, seen + 1);
			assert_true(seen >= wanted || !waitpid(writer, NULL, WNOHANG));
		}
		kill(writer, SIGKILL);
		waitpid(writer, NULL, 0);
		seen = read_from(history, seen + 1);
	}
	expect_log(0, 0, 1, seen);
}

static void an_interrupted_compression_is_finished(void **unused)
{
	(void)unused;
	add_text(LOG ".1", "{\"a\":0,\"seq\":1}\n");
	add_text(LOG ".1.gz", "the plain file counts");
	add_text(LOG ".2", "{\"a\":0,\"seq\":2}\n");
	add_text(LOG ".2.gz.part", "half");
	expect_log(0, 0, 1, 2);
	write_log(3, 30);
	assert_true(access(LOG ".1", F_OK) && access(LOG ".2", F_OK) &&
	            access(LOG ".2.gz.part", F_OK));
	expect_log(0, 0, 1, 30);
}

static void a_disk_that_takes_no_more_loses_nothing(void **unused)
{
	struct rlimit before;

	(void)unused;
	signal(SIGXFSZ, SIG_IGN);
	getrlimit(RLIMIT_FSIZE, &before);
	add_text("other.1", "{\"a\":0,\"seq\":1}\n");
	assert_int_equal(log_open(LOG, &error), 0);
	setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 20, before.rlim_max });
	append(1, 30);

	int tidied = archives_prune_and_compress("other", 1);

	setrlimit(RLIMIT_FSIZE, &before);
	assert_int_equal(tidied, -EFBIG);
	assert_true(!access("other.1", F_OK) && access("other.1.gz.part", F_OK));
	assert_int_equal(log_fault(), EFBIG);
	assert_int_equal(expect_log(0, 0, 1, 0).skipped, 0);
	assert_int_equal(log_retry(), 0);
	assert_int_equal(log_fault(), 0);
	log_close();
	assert_int_equal(expect_log(0, 0, 1, 30).skipped, 0);
}

static void a_deleted_log_is_made_again(void **unused)
{
	(void)unused;
	assert_int_equal(log_open(LOG, &error), 0);
	append(1, 2);
	unlink(LOG);
	log_retry();
	append(3, 4);
	log_close();
	expect_log(0, 0, 3, 4);
}

static void bad_lines_and_files_are_skipped(void **unused)
{
	AUTO_FREE char *overlong = xasprintf("%*s{}\n", 2 * HISTORY_MAX_LINE, "");

	(void)unused;
	add_text(LOG ".1.gz", "\x1f\x8b\x08 not deflated at all");
	add_text(LOG, overlong);
	add_text(LOG, "[]\n{\"a\":0,\"seq\":1}\n{\"torn");
	write_log(2, 3);

	struct history_progress progress = expect_log(0, 0, 1, 3);

	assert_int_equal(progress.skipped, 4);
	assert_true(progress.gap);
}

static void one_file_is_read_alone(void **unused)
{
	AUTO(history_close) struct history *packed = history_of_file(LOG ".2.gz");
	AUTO(history_close) struct history *unended = history_of_file("unended");
	AUTO(history_close) struct history *missing = history_of_file("missing");
	json_t *event;

	(void)unused;
	write_log(101, 145);
	add_text("unended", "{\"seq\":1}\n{\"seq\":2}");
	assert_int_equal(read_from(packed, 111), 120);
	assert_int_equal(read_from(unended, 1), 2);
	assert_int_equal(history_next(missing, &event, &error), -ENOENT);
}

#define IN_FOLDER(test) cmocka_unit_test_setup_teardown(test, enter_folder, remove_folder)

int main(void)
{
	const struct CMUnitTest tests[] = {
		IN_FOLDER(reading_begins_after_any_event),
		IN_FOLDER(old_files_are_removed_or_passed_over),
		IN_FOLDER(a_reader_follows_a_writer_that_is_killed_again_and_again),
		IN_FOLDER(an_interrupted_compression_is_finished),
		IN_FOLDER(a_disk_that_takes_no_more_loses_nothing),
		IN_FOLDER(a_deleted_log_is_made_again),
		IN_FOLDER(bad_lines_and_files_are_skipped),
		IN_FOLDER(one_file_is_read_alone),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
