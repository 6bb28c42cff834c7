#include "events/seq.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "util/alloc.h"
#include "util/clock.h"

#define KEY ",\"seq\":"
#define WINDOW (256 << 10)

__u64 seq_of_line(const char *line, size_t size)
{
	size -= size && line[size - 1] == '\n';
	if (!size || line[size - 1] != '}')
		return 0;

	size_t start = size - 1;

	while (start && line[start - 1] >= '0' && line[start - 1] <= '9')
		start--;
	if (start < strlen(KEY) || memcmp(line + start - strlen(KEY), KEY, strlen(KEY)) != 0)
		return 0;
	return strtoull(line + start, NULL, 10);
}

__u64 seq_of_last_line(const char *path)
{
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	off_t size = fd < 0 ? 0 : lseek(fd, 0, SEEK_END);

	if (size <= 0)
		return 0;

	AUTO_FREE char *window = xalloc(WINDOW);
	ssize_t length = pread(fd, window, WINDOW, size > WINDOW ? size - WINDOW : 0);
	__u64 seq = 0;

	for (const char *end; !seq && length > 0 && (end = memrchr(window, '\n', length));) {
		length = end - window;
		seq = seq_of_line(window, length);
	}
	return seq;
}

__u64 seq_of_now(void)
{
	return clock_read(CLOCK_REALTIME) / 1000;
}
