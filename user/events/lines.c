#include "events/lines.h"

#include <errno.h>
#include <string.h>

#include "util/alloc.h"

#define CHUNK (64 << 10)

void lines_open(struct lines *lines, int fd, size_t limit)
{
	*lines = (struct lines){ gzdopen(fd, "rb"), fd, xalloc(limit), .limit = limit };
	if (!lines->file)
		abort();
}

/* Returns the number of bytes that came. */
static int fill(struct lines *lines)
{
	lines->end -= lines->start;
	memmove(lines->buffer, lines->buffer + lines->start, lines->end);
	lines->start = 0;
	if (lines->end == lines->limit) {
		lines->overlong = true;
		lines->end = 0;
	}

	size_t room = lines->limit - lines->end;
	int got = gzread(lines->file, lines->buffer + lines->end, room < CHUNK ? room : CHUNK);
	int status;

	if (got > 0) {
		lines->end += got;
		return got;
	}
	gzerror(lines->file, &status);
	if (status != Z_OK)
		return status == Z_ERRNO ? -(errno ?: EIO) : -EBADMSG;
	gzclearerr(lines->file);
	return 0;
}

int lines_next(struct lines *lines, const char **line, size_t *size)
{
	const char *newline;

	while (!(newline = memchr(lines->buffer + lines->start, '\n', lines->end - lines->start))) {
		int got = fill(lines);

		if (got > 0)
			continue;
		if (got < 0 || !lines->finished || (!lines->end && !lines->overlong))
			return got;
		lines->buffer[lines->end++] = '\n';
	}
	*line = lines->buffer + lines->start;
	*size = newline - *line;
	lines->start += *size + 1;
	if (!lines->overlong)
		return 1;
	lines->overlong = false;
	return -EMSGSIZE;
}

void lines_close(struct lines *lines)
{
	if (lines->file)
		gzclose(TAKE(lines->file));
	free(TAKE(lines->buffer));
}
