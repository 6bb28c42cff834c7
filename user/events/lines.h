/* The lines of one file, plain or gzip, which may still be growing. */
#pragma once

#include <stdbool.h>
#include <zlib.h>

/* A zeroed struct is closed. */
struct lines {
	gzFile file;
	int fd;
	char *buffer;
	size_t limit, start, end;
	bool overlong; /* the start of the current line was thrown away */
	bool finished; /* the caller knows that no more will be written */
};

/* Takes ownership of the descriptor. */
void lines_open(struct lines *lines, int fd, size_t limit);

/* Returns 1 with a line, less its newline, that lasts until the next call; 0 at the end; -EMSGSIZE
 * for a line that was too long; -EBADMSG if the rest cannot be decompressed. A last line with no
 * newline is held back until `finished`. */
int lines_next(struct lines *lines, const char **line, size_t *size);

void lines_close(struct lines *lines); /* for AUTO() */
