#include "events/log.h"

#include <errno.h>
#include <event2/buffer.h>
#include <fcntl.h>
#include <unistd.h>

#define MAX_WAITING (4 << 20)

static int fd = -1, fault;
static struct evbuffer *waiting;
static size_t dropped;

/* A line that was cut short must not swallow the next one. */
static void end_torn_line(void)
{
	off_t size = lseek(fd, 0, SEEK_END);
	char last;

	if (size > 0 && pread(fd, &last, 1, size - 1) == 1 && last != '\n')
		evbuffer_add(waiting, "\n", 1);
}

int log_open(const char *path, struct error *error)
{
	fd = open(path, O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0640);
	if (fd < 0)
		return fail(error, errno, "cannot open the log %s: %m", path);
	waiting = evbuffer_new();
	end_torn_line();
	return 0;
}

static void flush(void)
{
	fault = 0;
	while (!fault && evbuffer_get_length(waiting))
		if (evbuffer_write(waiting, fd) <= 0)
			fault = errno ?: EIO;
}

void log_close(void)
{
	if (!waiting)
		return;
	flush();
	evbuffer_free(TAKE(waiting));
	release_fd(&fd);
}

void log_append(const char *line, size_t size)
{
	if (evbuffer_get_length(waiting) + size > MAX_WAITING || evbuffer_add(waiting, line, size))
		dropped++;
	if (!fault)
		flush();
}

size_t log_retry(void)
{
	size_t lost = dropped;

	flush();
	if (fault)
		return 0;
	dropped = 0;
	return lost;
}

int log_fault(void)
{
	return fault;
}
