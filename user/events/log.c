#include "events/log.h"

#include <errno.h>
#include <event2/buffer.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "events/archive.h"
#include "events/compressor.h"
#include "events/seq.h"
#include "util/units.h"

#define MAX_WAITING (4 << 20)
#define MIN_SIZE 1024
#define MAX_KEEP 10000

static __u64 max_size = 32 << 20;
static size_t keep = 16;

static struct log {
	char *path;
	int fd, fault;
	__u64 size;               /* of the file */
	bool torn;                /* the file ends in a line that nothing will complete */
	bool rotate_failed;       /* it could not be renamed, since the last log_retry() */
	struct evbuffer *waiting; /* whole lines */
	size_t partial_bytes;     /* bytes of the first waiting line that are in the file */
	size_t dropped;
	__u64 seq, last_archive;
} state;

bool log_set_size(const char *text)
{
	return size_parse(text, &max_size) && max_size >= MIN_SIZE;
}

bool log_set_keep(const char *text)
{
	char *end;

	keep = strtoul(text, &end, 10);
	return !*end && keep >= 1 && keep <= MAX_KEEP;
}

static int open_file(void)
{
	state.fd = open(state.path, O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0640);
	if (state.fd < 0)
		return -errno;

	off_t size = lseek(state.fd, 0, SEEK_END);
	char last;

	state.size = size > 0 ? size : 0;
	state.torn = size > 0 && pread(state.fd, &last, 1, size - 1) == 1 && last != '\n';
	state.partial_bytes = 0;
	return 0;
}

int log_open(const char *path, struct error *error)
{
	state = (struct log){ .path = xstrdup(path), .seq = seq_of_last_line(path) };

	int result = open_file() ?: compressor_start(state.path, keep);

	if (result) {
		release_fd(&state.fd);
		free(TAKE(state.path));
		return fail(error, -result, "cannot open the log %s: %m", path);
	}
	state.waiting = evbuffer_new();
	return 0;
}

__u64 log_next_seq(void)
{
	__u64 now = seq_of_now();

	state.seq = now > state.seq ? now : state.seq + 1;
	return state.seq;
}

/* If this fails, the file grows past its size, which loses nothing. */
static int rotate(void)
{
	AUTO(archives_release) struct archives archives = { 0 };
	int result = archives_list(state.path, &archives);

	if (result)
		return result;
	if (archives.count && archives.numbers[archives.count - 1] > state.last_archive)
		state.last_archive = archives.numbers[archives.count - 1];

	AUTO_FREE char *archive = archive_path(state.path, state.last_archive + 1, "");

	if (rename(state.path, archive))
		return -errno;
	state.last_archive++;
	release_fd(&state.fd);
	compressor_wake();
	return 0;
}

static int put(const char *bytes, size_t size, size_t *done)
{
	while (*done < size) {
		ssize_t count = TEMP_FAILURE_RETRY(write(state.fd, bytes + *done, size - *done));

		if (count <= 0)
			return count ? -errno : -EIO;
		*done += count;
		state.size += count;
	}
	return 0;
}

static int write_line(const char *line, size_t size)
{
	if (state.fd >= 0 && !state.partial_bytes && !state.rotate_failed && state.size &&
	    state.size + size > max_size)
		state.rotate_failed = rotate();

	int result = state.fd < 0 ? open_file() : 0;

	/* A partial last line is ended, so that the next line is not appended to it. */
	if (!result && state.torn)
		state.torn = (result = put("\n", 1, &(size_t){ 0 }));
	return result ?: put(line, size, &state.partial_bytes);
}

static void flush(void)
{
	state.fault = 0;
	while (evbuffer_get_length(state.waiting)) {
		size_t size =
			evbuffer_search_eol(state.waiting, NULL, NULL, EVBUFFER_EOL_LF).pos + 1;

		state.fault = -write_line((const char *)evbuffer_pullup(state.waiting, size), size);
		if (state.fault)
			return;
		evbuffer_drain(state.waiting, size);
		state.partial_bytes = 0;
	}
}

void log_close(void)
{
	if (!state.waiting)
		return;
	flush();
	compressor_stop();
	evbuffer_free(TAKE(state.waiting));
	release_fd(&state.fd);
	free(TAKE(state.path));
}

void log_append(const char *line, size_t size)
{
	if (evbuffer_get_length(state.waiting) + size > MAX_WAITING ||
	    evbuffer_add(state.waiting, line, size))
		state.dropped++;
	if (!state.fault)
		flush();
}

/* To free disk space, an operator may remove, move or truncate the file. It is then opened
 * again. */
static void close_if_changed(void)
{
	struct stat named, opened;

	if (state.fd < 0 || fstat(state.fd, &opened))
		return;
	if (stat(state.path, &named) || named.st_ino != opened.st_ino ||
	    (__u64)opened.st_size != state.size)
		release_fd(&state.fd);
}

size_t log_retry(void)
{
	size_t lost = state.dropped;

	close_if_changed();
	state.rotate_failed = false;
	flush();
	if (state.fault)
		return 0;
	state.dropped = 0;
	return lost;
}

int log_fault(void)
{
	return state.fault;
}

size_t log_each_waiting(void (*visit)(const char *line, size_t size, void *context), void *context)
{
	size_t left = evbuffer_get_length(state.waiting);
	const char *line = (const char *)evbuffer_pullup(state.waiting, -1);

	while (left) {
		size_t size = (const char *)memchr(line, '\n', left) + 1 - line;

		visit(line, size, context);
		line += size;
		left -= size;
	}
	return state.dropped;
}
