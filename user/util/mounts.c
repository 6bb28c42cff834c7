#include "util/mounts.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "util/file.h"

#define MOUNTINFO "/proc/self/mountinfo"
#define MAX_MOUNTINFO (256 << 20)

/* The kernel spells white space and backslashes as \ooo. */
static char *unescape(char *text)
{
	char *out = text;

	for (const char *in = text; *in; out++) {
		if (in[0] == '\\' && strspn(in + 1, "01234567") >= 3) {
			*out = (in[1] - '0') << 6 | (in[2] - '0') << 3 | (in[3] - '0');
			in += 4;
		} else {
			*out = *in++;
		}
	}
	*out = '\0';
	return text;
}

static bool parse_line(char *line, struct mount_entry *entry)
{
	enum {
		ID,
		PARENT,
		DEVICE,
		ROOT,
		POINT,
		FIELDS
	};
	char *field[FIELDS];
	unsigned int major, minor;

	for (int i = 0; i < FIELDS; i++)
		field[i] = strsep(&line, " ");
	line = line ? strstr(line, " - ") : NULL;
	if (!line || sscanf(field[DEVICE], "%u:%u", &major, &minor) != 2)
		return false;
	line += strlen(" - ");
	*entry = (struct mount_entry){
		.id = strtoull(field[ID], NULL, 10),
		.device = makedev(major, minor),
		.root = unescape(field[ROOT]),
		.point = unescape(field[POINT]),
		.type = strsep(&line, " "),
	};
	return true;
}

static int read_mountinfo(const char *path, struct mounts *mounts)
{
	*mounts = (struct mounts){ 0 };

	int result = file_read(path, MAX_MOUNTINFO, &mounts->text, NULL);

	if (result)
		return result;
	for (char *rest = mounts->text, *line; (line = strsep(&rest, "\n")) && *line;)
		if (!parse_line(line, APPEND(mounts->entries, mounts->count)))
			return -EPROTO;
	return 0;
}

int mounts_read(struct mounts *mounts, struct error *error)
{
	int result = read_mountinfo(MOUNTINFO, mounts);

	if (result == -EPROTO)
		return fail(error, EPROTO, "cannot understand line %zu of " MOUNTINFO,
		            mounts->count);
	return result ? fail(error, -result, "cannot read " MOUNTINFO ": %m; mount /proc") : 0;
}

/* A process that is exiting has no mount namespace, which gives EINVAL. */
int mounts_read_of(pid_t pid, struct mounts *mounts)
{
	AUTO_FREE char *path = xasprintf("/proc/%d/mountinfo", pid);
	int result = read_mountinfo(path, mounts);

	return result == -EINVAL ? -ESRCH : result;
}

void mounts_release(struct mounts *mounts)
{
	free(mounts->entries);
	free(mounts->text);
}

static int unless_missing(int result)
{
	return result == -ENOENT || result == -ENOTDIR ? 0 : result;
}

int mounts_find(const struct mounts *mounts, const char *path, const struct mount_entry **found)
{
	struct statx info;

	/* The mount id comes unasked. With any other mask, another user's FUSE mount refuses. */
	*found = NULL;
	if (statx(AT_FDCWD, path, AT_NO_AUTOMOUNT | AT_STATX_DONT_SYNC, 0, &info) < 0)
		return unless_missing(-errno);
	for (size_t i = 0; !*found && i < mounts->count; i++)
		if (mounts->entries[i].id == info.stx_mnt_id)
			*found = &mounts->entries[i];
	return 0;
}

int path_is_same_file(const char *one, const char *other)
{
	struct stat first, second;

	if (stat(one, &first) || stat(other, &second))
		return unless_missing(-errno);
	return first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

static const char *as_prefix(const char *directory)
{
	return strcmp(directory, "/") ? directory : "";
}

const char *path_below(const char *path, const char *directory)
{
	size_t length = strlen(as_prefix(directory));

	if (strncmp(path, directory, length) != 0 || (path[length] && path[length] != '/'))
		return NULL;
	return path + length;
}

int mounts_alias(const struct mount_entry *home, const char *path, const struct mount_entry *other,
                 char **alias)
{
	const char *rest = path_below(path, home->point);

	*alias = NULL;
	if (!rest || home->device != other->device)
		return 0;

	AUTO_FREE char *inside = xasprintf("%s%s", as_prefix(home->root), rest);

	rest = path_below(inside, other->root);
	if (!rest)
		return 0;

	AUTO_FREE char *candidate = xasprintf("%s%s", as_prefix(other->point), rest);
	int same = path_is_same_file(path, candidate); /* another mount may hide it */

	if (same > 0)
		*alias = TAKE(candidate);
	return same < 0 ? same : 0;
}
