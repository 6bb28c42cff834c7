#include "events/history.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "events/archive.h"
#include "events/lines.h"
#include "events/seq.h"

#define MAX_WARNINGS 10

/* A file's time comes from a coarser clock than an event's. */
#define SLACK_SECONDS 2

struct history {
	char *path;
	bool single_file, of_container, started;
	time_t since;
	__u64 after;
	__u64 number; /* of the file last opened; the live one has the number that it will get */
	bool live;
	struct lines lines;
	__u64 line_number;
	json_t *event;
	struct history_progress progress; /* `done` leaves out the open file */
};

struct history *history_of_log(const char *path, time_t since, __u64 after)
{
	struct history history = { .path = xstrdup(path), .since = since, .after = after };

	return xmemdup(&history, sizeof(history));
}

struct history *history_of_file(const char *path)
{
	return xmemdup(&(struct history){ .path = xstrdup(path), .single_file = true },
	               sizeof(struct history));
}

struct history *history_of_container(const char *path)
{
	struct history *history = history_of_file(path);

	history->of_container = true;
	return history;
}

/* Whether the file's first event has at most this `seq`. Closes `fd`, which may be a negative
 * errno. */
static bool starts_at_or_before(int fd, __u64 seq)
{
	AUTO(lines_close) struct lines lines = { 0 };
	const char *line;
	size_t size;

	if (fd < 0)
		return false;
	lines_open(&lines, fd, HISTORY_MAX_LINE);
	return lines_next(&lines, &line, &size) > 0 && seq_of_line(line, size) <= seq;
}

/* Skips the files that hold no wanted events, and adds up the sizes of the rest. */
static int find_first_file(struct history *history)
{
	AUTO(archives_release) struct archives archives = { 0 };
	int result = history->single_file ? 0 : archives_list(history->path, &archives);
	bool found = history->after &&
	             starts_at_or_before(open(history->path, O_RDONLY | O_CLOEXEC), history->after);
	struct stat info;

	history->progress.total = stat(history->path, &info) ? 0 : info.st_size;
	for (size_t i = archives.count; i-- > 0;) {
		__u64 number = archives.numbers[i];
		AUTO_CLOSE int fd = archive_open(history->path, number);

		if (fd < 0 || fstat(fd, &info))
			continue;
		if (found || info.st_mtime + SLACK_SECONDS < history->since) {
			/* A file that is missing before the first wanted one is no gap. */
			history->number = found && i + 1 < archives.count
			                          ? archives.numbers[i + 1] - 1
			                          : number;
			break;
		}
		history->progress.total += info.st_size;
		found = history->after && starts_at_or_before(take_fd(&fd), history->after);
	}
	history->progress.gap = history->after && !found;
	return result;
}

/* Zero if no rotated file follows the one last opened. */
static __s64 next_archive(const struct history *history)
{
	AUTO(archives_release) struct archives archives = { 0 };
	int result = archives_list(history->path, &archives);

	for (size_t i = 0; i < archives.count; i++)
		if (archives.numbers[i] > history->number)
			return archives.numbers[i];
	return result;
}

static int open_next_of_log(struct history *history)
{
	for (;;) {
		/* The live file is opened first. If no further rotated file exists after that, it
		 * is the next one. */
		AUTO_CLOSE int live = open(history->path, O_RDONLY | O_CLOEXEC);
		int why = -errno;
		__s64 next = next_archive(history);

		history->live = !next;
		if (next < 0 || (!next && live < 0))
			return next ?: why;
		if (!next) {
			history->number++;
			return take_fd(&live);
		}

		int fd = archive_open(history->path, next);

		if (fd == -ENOENT || (history->number && (__u64)next > history->number + 1)) {
			complain("warning: part of %s was rotated away before it could be read",
			         history->path);
			history->progress.gap = true;
		}
		history->number = next;
		if (fd != -ENOENT)
			return fd;
	}
}

/* Returns 0 if there is no next file. */
static int open_next(struct history *history)
{
	bool first = !history->started;
	int fd = first ? find_first_file(history) : 0;

	history->started = true;
	if (fd || (history->single_file && !first))
		return fd;
	if (history->single_file && (fd = open(history->path, O_RDONLY | O_CLOEXEC)) < 0)
		return -errno;
	if (!history->single_file && (fd = open_next_of_log(history)) < 0)
		return fd == -ENOENT ? 0 : fd;
	lines_open(&history->lines, fd, HISTORY_MAX_LINE);
	history->lines.finished = !history->live;
	history->line_number = 0;
	return 1;
}

static bool was_rotated(const struct history *history)
{
	struct stat named, opened;

	return stat(history->path, &named) || fstat(history->lines.fd, &opened) ||
	       named.st_ino != opened.st_ino;
}

static void warn(struct history *history, const char *problem)
{
	AUTO_FREE char *name = history->single_file || history->live
	                               ? xstrdup(history->path)
	                               : archive_path(history->path, history->number, "");

	if (++history->progress.skipped <= MAX_WARNINGS)
		complain("warning: %s, line %llu: %s%s", name, history->line_number, problem,
		         history->progress.skipped == MAX_WARNINGS ? "; no more warnings follow"
		                                                   : "");
}

/* The length of what comes before the event: "[pod/NAME/CONTAINER] ", a time, or both. It is the
 * whole line if no event follows, so that none is taken from inside a message. */
static size_t prefix_length(const char *line, size_t size)
{
	const char *at = line, *end = line + size;

	for (int words = 0; words < 2 && at < end && *at && strchr("[0123456789", *at); words++) {
		const char *space = memchr(at, ' ', end - at);

		at = space ? space + 1 : end;
	}
	return at < end && *at == '{' ? (size_t)(at - line) : size;
}

static bool parse(struct history *history, const char *line, size_t size)
{
	size_t skipped = history->of_container ? prefix_length(line, size) : 0;

	line += skipped;
	size -= skipped;
	if (!size)
		return false;
	json_decref(history->event);
	history->event = json_loadb(line, size, 0, NULL);
	if (!json_is_object(history->event))
		warn(history, "skipped, as it is torn or no event");
	return json_is_object(history->event);
}

/* Returns 0 at the end of the open file. */
static int next_in_file(struct history *history, const char **line, size_t *size)
{
	for (int result; (result = lines_next(&history->lines, line, size));) {
		history->line_number++;
		if (result == -EBADMSG) {
			warn(history, "the rest is skipped, as the file is damaged");
			history->progress.gap = history->lines.finished = true;
			break;
		}
		if (result == -EMSGSIZE)
			warn(history, "skipped, as it is too long");
		else if (result < 0 || !history->after ||
		         seq_of_line(*line, *size) > history->after)
			return result;
	}
	return 0;
}

static int advance(struct history *history, const char **line, size_t *size)
{
	for (;;) {
		int result = history->lines.file ? 1 : open_next(history);

		if (result <= 0 || (result = next_in_file(history, line, size)))
			return result;
		if (history->lines.finished) {
			history->progress = history_progress(history);
			lines_close(&history->lines);
		} else if (was_rotated(history)) {
			/* The file may have gained lines just before it was rotated, so it is read
			 * once more. */
			history->lines.finished = true;
		} else {
			return 0;
		}
	}
}

int history_next_line(struct history *history, const char **line, size_t *size, struct error *error)
{
	int result = advance(history, line, size);

	if (result >= 0)
		return result;
	return fail(error, -result, "cannot read %s: %m%s", history->path,
	            result == -EACCES ? "; try sudo" : "");
}

int history_next(struct history *history, json_t **event, struct error *error)
{
	const char *line = NULL;
	size_t size = 0;
	int result;

	do
		result = history_next_line(history, &line, &size, error);
	while (result > 0 && !parse(history, line, size));
	*event = result > 0 ? history->event : NULL;
	return result;
}

struct history_progress history_progress(const struct history *history)
{
	struct history_progress progress = history->progress;
	off_t offset = history->lines.file ? gzoffset(history->lines.file) : 0;

	progress.done += offset > 0 ? offset : 0;
	if (progress.done > progress.total)
		progress.total = progress.done;
	return progress;
}

void history_close(struct history **history)
{
	if (!*history)
		return;
	lines_close(&(*history)->lines);
	json_decref((*history)->event);
	free((*history)->path);
	free(TAKE(*history));
}
