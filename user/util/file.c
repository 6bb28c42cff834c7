#include "util/file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/alloc.h"

int file_read_fd(int fd, size_t limit, char **content, size_t *size)
{
	size_t capacity = 4096, used = 0;
	AUTO_FREE char *buffer = xalloc(capacity);

	for (;;) {
		ssize_t got = TEMP_FAILURE_RETRY(read(fd, buffer + used, capacity - used - 1));

		if (got < 0)
			return -errno;
		if (!got)
			break;
		used += got;
		if (used > limit)
			return -EFBIG;
		if (used == capacity - 1)
			buffer = xrealloc(buffer, capacity *= 2);
	}
	buffer[used] = '\0';
	*content = TAKE(buffer);
	if (size)
		*size = used;
	return 0;
}

int file_read(const char *path, size_t limit, char **content, size_t *size)
{
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);

	return fd < 0 ? -errno : file_read_fd(fd, limit, content, size);
}

int file_read_regular(int path_fd, size_t limit, char **content)
{
	AUTO_FREE char *handle = xasprintf("/proc/self/fd/%d", path_fd);
	struct stat info;

	if (path_fd < 0 || fstat(path_fd, &info) < 0 || !S_ISREG(info.st_mode))
		return -ENXIO;
	return file_read(handle, limit, content, NULL);
}

int file_write_fd(int fd, const void *content, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t put =
			TEMP_FAILURE_RETRY(write(fd, (const char *)content + done, size - done));

		if (put < 0)
			return -errno;
		done += put;
	}
	return 0;
}

bool file_is_same(const char *one, const char *other)
{
	struct stat first, second;

	return !stat(one, &first) && !stat(other, &second) && first.st_dev == second.st_dev &&
	       first.st_ino == second.st_ino;
}

int file_write_control(const char *path, const char *text)
{
	AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC);

	return fd < 0 ? -errno : file_write_fd(fd, text, strlen(text));
}

int file_replace(const char *path, const void *content, size_t size)
{
	return file_replace_as(path, content, size, 0600);
}

int file_replace_as(const char *path, const void *content, size_t size, mode_t mode)
{
	AUTO_FREE char *temporary = xasprintf("%s.new", path);
	AUTO_CLOSE int fd =
		open(temporary, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
	int result = fd < 0 ? -errno : file_write_fd(fd, content, size);

	if (!result && (fchmod(fd, mode) < 0 || rename(temporary, path) < 0))
		result = -errno;
	if (result)
		unlink(temporary);
	return result;
}

int directory_make(const char *path, mode_t mode)
{
	AUTO_FREE char *copy = xstrdup(path);

	if (!mkdir(path, mode) || errno == EEXIST)
		return 0;
	if (errno != ENOENT)
		return -errno;
	for (char *slash = copy; *slash && (slash = strchr(slash + 1, '/')); *slash = '/') {
		*slash = '\0';
		if (mkdir(copy, 0755) < 0 && errno != EEXIST)
			return -errno;
	}
	return mkdir(path, mode) < 0 && errno != EEXIST ? -errno : 0;
}
