#include "events/archive.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "util/text.h"

#define GZIP_SUFFIX ".gz"
#define PARTIAL_SUFFIX ".gz.part"

char *archive_path(const char *log, __u64 number, const char *suffix)
{
	return xasprintf("%s.%llu%s", log, number, suffix);
}

/* Returns the file's number, or zero unless `name` is a rotated file of the log called `base`. */
static __u64 number_of(const char *name, const char *base)
{
	if (!text_starts_with(name, base) || name[strlen(base)] != '.')
		return 0;

	const char *digits = name + strlen(base) + 1;
	size_t length = strspn(digits, "0123456789");

	if (*digits == '0' || (digits[length] && strcmp(digits + length, GZIP_SUFFIX) != 0))
		return 0;
	return strtoull(digits, NULL, 10);
}

static void insert(struct archives *archives, __u64 number)
{
	size_t at = 0;

	while (at < archives->count && archives->numbers[at] < number)
		at++;
	if (at < archives->count && archives->numbers[at] == number)
		return;
	*APPEND(archives->numbers, archives->count) = number;
	for (size_t i = archives->count - 1; i > at; i--)
		archives->numbers[i] = archives->numbers[i - 1];
	archives->numbers[at] = number;
}

int archives_list(const char *log, struct archives *archives)
{
	AUTO_FREE char *copy = xstrdup(log);
	const char *slash = strrchr(log, '/');
	DIR *folder = opendir(dirname(copy));

	if (!folder)
		return errno == ENOENT ? 0 : -errno;

	/* One pass can miss a file that is renamed meanwhile. A file is renamed only once, so two
	 * passes find it. */
	for (int pass = 0; pass < 2; pass++, rewinddir(folder))
		for (const struct dirent *entry; (entry = readdir(folder));) {
			__u64 number = number_of(entry->d_name, slash ? slash + 1 : log);

			if (number)
				insert(archives, number);
		}
	closedir(folder);
	return 0;
}

void archives_release(struct archives *archives)
{
	free(TAKE(archives->numbers));
	archives->count = 0;
}

int archive_open(const char *log, __u64 number)
{
	AUTO_FREE char *plain = archive_path(log, number, "");
	AUTO_FREE char *compressed = archive_path(log, number, GZIP_SUFFIX);
	int fd = open(plain, O_RDONLY | O_CLOEXEC);

	if (fd < 0 && errno == ENOENT)
		fd = open(compressed, O_RDONLY | O_CLOEXEC);
	return fd < 0 ? -errno : fd;
}

static int deflate_file(int from, int to)
{
	AUTO_CLOSE int copy = fcntl(to, F_DUPFD_CLOEXEC, 0);
	gzFile out = copy < 0 ? NULL : gzdopen(copy, "wb");
	char bytes[65536];
	int result = 0;

	if (!out)
		return -errno;
	take_fd(&copy);
	for (ssize_t got; !result && (got = read(from, bytes, sizeof(bytes)));)
		if (got < 0 || gzwrite(out, bytes, got) != got)
			result = -(errno ?: EIO);
	if (gzclose(out) != Z_OK && !result)
		result = -(errno ?: EIO);
	return result;
}

/* The compressed file keeps the mtime, which readers use to skip old files. */
static int write_compressed(int from, const char *path)
{
	AUTO_CLOSE int to = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0640);
	struct stat info;

	if (to < 0 || fstat(from, &info))
		return -errno;

	int result = deflate_file(from, to);

	if (!result &&
	    (futimens(to, (struct timespec[]){ info.st_atim, info.st_mtim }) || fsync(to)))
		return -errno;
	return result;
}

static int compress_archive(const char *log, __u64 number)
{
	AUTO_FREE char *plain = archive_path(log, number, "");
	AUTO_FREE char *partial = archive_path(log, number, PARTIAL_SUFFIX);
	AUTO_FREE char *compressed = archive_path(log, number, GZIP_SUFFIX);
	AUTO_CLOSE int from = open(plain, O_RDONLY | O_CLOEXEC);

	if (from < 0)
		return errno == ENOENT ? 0 : -errno;

	int result = write_compressed(from, partial);

	if (!result && (rename(partial, compressed) || unlink(plain)))
		result = -errno;
	if (result)
		unlink(partial);
	return result;
}

static int discard(const char *log, __u64 number)
{
	static const char *const suffixes[] = { PARTIAL_SUFFIX, "", GZIP_SUFFIX };

	for (size_t i = 0; i < ARRAY_SIZE(suffixes); i++) {
		AUTO_FREE char *path = archive_path(log, number, suffixes[i]);

		if (unlink(path) && errno != ENOENT)
			return -errno;
	}
	return 0;
}

int archives_prune_and_compress(const char *log, size_t keep)
{
	AUTO(archives_release) struct archives archives = { 0 };
	int result = archives_list(log, &archives);

	for (size_t i = 0; i < archives.count; i++) {
		int step = archives.count - i > keep ? discard(log, archives.numbers[i])
		                                     : compress_archive(log, archives.numbers[i]);

		result = result ?: step;
	}
	return result;
}
