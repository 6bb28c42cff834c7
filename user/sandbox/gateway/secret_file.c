#include "sandbox/gateway/secret_file.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdbool.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "shared/postern.h"
#include "util/rights.h"

#define MAX_FILE_SIZE (2UL * SECRET_VALUE_SIZE) /* with room for white space */
#define MAX_TRIES 3
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

struct reading {
	const char *path;
	uid_t uid;
	char bytes[MAX_FILE_SIZE + 1];
	size_t size;
	int result;
	struct error *error;
};

static bool is_id(const json_t *number)
{
	return json_is_integer(number) && json_integer_value(number) >= 0 &&
	       json_integer_value(number) < UINT_MAX;
}

int secret_file_check_rights(const json_t *rights, struct error *error)
{
	const json_t *groups = json_object_get(rights, "groups"), *group;
	bool good = is_id(json_object_get(rights, "uid")) && is_id(json_object_get(rights, "gid"));
	size_t i;

	json_array_foreach(groups, i, group)
		good &= is_id(group);
	if (!good || json_array_size(groups) > NGROUPS_MAX)
		return fail(error, EINVAL, "\"read_as\" takes ids from 0 to %u, and %d groups",
		            UINT_MAX - 1, NGROUPS_MAX);
	return 0;
}

/* The links in /proc/self lead into the daemon's folders, past the permissions on the way there.
 * realpath() follows them as text, so it meets those permissions. -EAGAIN means that it came to
 * another file, as it also does if the file was replaced just now. */
static int check_route(const char *path, const char *handle)
{
	AUTO_FREE char *real = realpath(path, NULL);
	char opened[PATH_MAX] = "";

	if (!real || readlink(handle, opened, sizeof(opened) - 1) < 0)
		return -errno;
	return strcmp(real, opened) ? -EAGAIN : 0;
}

static int read_all(int fd, struct reading *reading)
{
	for (ssize_t got = 1; got && reading->size < sizeof(reading->bytes); reading->size += got) {
		got = TEMP_FAILURE_RETRY(read(fd, reading->bytes + reading->size,
		                              sizeof(reading->bytes) - reading->size));
		if (got < 0)
			return -errno;
	}
	return 0;
}

/* O_PATH comes first, since opening a FIFO or a device has effects of its own. -ENXIO means that it
 * is no regular file. */
static int read_regular(struct reading *reading)
{
	AUTO_CLOSE int found = open(reading->path, O_PATH | O_CLOEXEC);
	struct statfs disk;
	struct stat info;

	if (found < 0 || fstat(found, &info) || fstatfs(found, &disk))
		return -errno;
	if (!S_ISREG(info.st_mode) || disk.f_type == PROC_SUPER_MAGIC)
		return -ENXIO;

	AUTO_FREE char *handle = xasprintf("/proc/self/fd/%d", found);
	int result = reading->uid ? check_route(reading->path, handle) : 0;

	if (result)
		return result;

	AUTO_CLOSE int fd = open(handle, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

	reading->size = 0;
	return fd < 0 ? -errno : read_all(fd, reading);
}

static int read_as_caller(struct reading *reading)
{
	int result, tries = 0;

	do
		result = read_regular(reading);
	while (result == -EAGAIN && ++tries < MAX_TRIES);
	if (result == -ENXIO)
		return fail(reading->error, EINVAL, "is not a regular file");
	if (result)
		return fail(reading->error, -result, "cannot be read by uid %u: %m", reading->uid);
	if (reading->size > MAX_FILE_SIZE)
		return fail(reading->error, EFBIG, "is longer than %d bytes",
		            SECRET_VALUE_SIZE - 1);
	return 0;
}

static void read_with_rights(void *context)
{
	struct reading *reading = context;

	reading->result = read_as_caller(reading);
}

static char *trimmed(const char *start, const char *end, size_t *size)
{
	size_t mark = strlen(BYTE_ORDER_MARK);

	if ((size_t)(end - start) >= mark && !memcmp(start, BYTE_ORDER_MARK, mark))
		start += mark;
	while (start < end && isspace((unsigned char)*start))
		start++;
	while (start < end && isspace((unsigned char)end[-1]))
		end--;
	*size = end - start;
	return memcpy(xalloc(*size + 1), start, *size);
}

int secret_file_read(const char *path, const json_t *rights, char **text, size_t *size,
                     struct error *error)
{
	struct reading reading = { .path = path,
		                   .uid = json_integer_value(json_object_get(rights, "uid")),
		                   .error = error };
	int result = rights_call(rights, read_with_rights, &reading);

	if (result)
		return fail(error, -result, "cannot be opened as uid %u: %m", reading.uid);
	result = reading.result;
	if (!result)
		*text = trimmed(reading.bytes, reading.bytes + reading.size, size);
	explicit_bzero(reading.bytes, sizeof(reading.bytes));
	return result;
}
