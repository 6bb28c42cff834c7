#include "util/cgroup.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "util/file.h"
#include "util/mounts.h"
#include "util/process.h"
#include "util/text.h"
#include "util/walk.h"

#define FILEID_KERNFS 0xfe

/* Zero if the error says that there is no such cgroup. A removed cgroup's files give ENODEV. */
static int unless_missing(int result)
{
	return result == -ENOENT || result == -ENOTDIR || result == -ENODEV ? 0 : result;
}

static int is_cgroup(const char *path)
{
	struct statfs info;

	return statfs(path, &info) ? unless_missing(-errno) : info.f_type == CGROUP2_SUPER_MAGIC;
}

static int take_if_cgroup(const char *candidate, char **path)
{
	int result = is_cgroup(candidate);

	if (result > 0)
		*path = xstrdup(candidate);
	return result;
}

static int search_mounts(char **path)
{
	AUTO(mounts_release) struct mounts mounts;
	int result = mounts_read(&mounts, &(struct error){ "" });

	if (result)
		return result;
	for (size_t i = 0; result <= 0 && i < mounts.count; i++)
		if (!strcmp(mounts.entries[i].type, "cgroup2"))
			result = walk_merge(result, take_if_cgroup(mounts.entries[i].point, path));
	return result;
}

int cgroup_root(char **path, struct error *error)
{
	int result = take_if_cgroup("/sys/fs/cgroup", path);

	result = result ?: take_if_cgroup("/sys/fs/cgroup/unified", path);
	result = result ?: search_mounts(path);
	if (result > 0)
		return 0;
	if (result)
		return fail(error, -result, "cannot find where cgroup v2 is mounted: %m");
	return fail(error, ENOENT,
	            "cgroup v2 is not mounted; mount it with 'mount -t cgroup2 none DIRECTORY', or "
	            "boot with systemd.unified_cgroup_hierarchy=1");
}

int cgroup_of_process(pid_t pid, char **path, struct error *error)
{
	AUTO_FREE char *file = xasprintf("/proc/%d/cgroup", pid), *root = NULL, *lines = NULL;
	int result = cgroup_root(&root, error);

	if (result)
		return result;
	result = file_read(file, 1 << 20, &lines, NULL);
	if (process_unless_gone(pid, result))
		return fail(error, -result, "cannot read %s: %m", file);
	if (result)
		return fail(error, ESRCH, "there is no process %d", pid);

	char *rest = lines;

	for (const char *line; (line = strsep(&rest, "\n"));) {
		if (text_starts_with(line, "0::/") && !text_starts_with(line, "0::/..")) {
			*path = xasprintf("%s%s", root, line[4] ? line + 3 : "");
			return 0;
		}
	}
	return fail(
		error, ENOENT,
		"process %d is in no cgroup below %s; run Postern in the host's cgroup namespace",
		pid, root);
}

int cgroup_id(const char *path, __u64 *id)
{
	struct stat info;

	*id = 0;
	if (stat(path, &info))
		return unless_missing(-errno);

	int result = S_ISDIR(info.st_mode) ? is_cgroup(path) : 0;

	if (result > 0)
		*id = info.st_ino;
	return result < 0 ? result : 0;
}

int cgroup_has_id(const char *path, __u64 id)
{
	__u64 found;

	return cgroup_id(path, &found) ?: id && found == id;
}

bool cgroup_encloses(const char *outer, const char *inner)
{
	return path_below(inner, outer);
}

/* Some callers can do without a cgroup that has no usable path, so that hides no other failure. */
static int merge_results(int so_far, int step)
{
	return so_far == -ENAMETOOLONG && step ? step : walk_merge(so_far, step);
}

int cgroup_each(const char *path, int (*visit)(const char *path, void *context), void *context)
{
	struct stat info;
	struct dirent **entries = NULL;

	if (stat(path, &info))
		return unless_missing(-errno);

	int count = info.st_nlink == 2 ? 0 : scandir(path, &entries, NULL, NULL);
	int result = count < 0 ? unless_missing(-errno) : 0;

	for (int i = 0; i < count; i++) {
		const char *name = entries[i]->d_name;

		if (result <= 0 && entries[i]->d_type == DT_DIR && strcmp(name, ".") != 0 &&
		    strcmp(name, "..") != 0) {
			AUTO_FREE char *child = xasprintf("%s/%s", path, name);

			result = merge_results(result, cgroup_each(child, visit, context));
		}
		free(entries[i]);
	}
	free(entries);
	return result > 0 ? result : merge_results(result, visit(path, context));
}

struct thread_visit {
	int (*visit)(pid_t thread, void *context);
	void *context;
};

static int visit_threads(const char *path, void *context)
{
	const struct thread_visit *each = context;
	AUTO_FREE char *file = xasprintf("%s/cgroup.threads", path), *list = NULL;
	int result = file_read(file, 64 << 20, &list, NULL);

	if (result)
		return unless_missing(result);
	for (char *at = list, *end; result <= 0; at = end) {
		long thread = strtol(at, &end, 10);

		if (end == at)
			break;
		if (thread > 0)
			result = walk_merge(result, each->visit(thread, each->context));
	}
	return result;
}

int cgroup_each_thread(const char *path, int (*visit)(pid_t thread, void *context), void *context)
{
	return cgroup_each(path, visit_threads, &(struct thread_visit){ visit, context });
}

static int remove_one(const char *path, void *context)
{
	(void)context;
	return rmdir(path) < 0 && errno != ENOENT ? -errno : 0;
}

int cgroup_destroy(const char *path)
{
	AUTO_FREE char *kill = xasprintf("%s/cgroup.kill", path);

	if (!remove_one(path, NULL))
		return 0;
	return unless_missing(file_write_control(kill, "1")) ?: cgroup_each(path, remove_one, NULL);
}

static int has_id(const char *path, void *id)
{
	return cgroup_has_id(path, *(const __u64 *)id);
}

int cgroup_holds(const char *path, __u64 id)
{
	return cgroup_each(path, has_id, &id);
}

/* The file handle of a cgroup is its id. */
int cgroup_open_by_id(__u64 id)
{
	AUTO_FREE struct file_handle *handle = xalloc(sizeof(*handle) + sizeof(id));
	AUTO_FREE char *root = NULL;
	int result = cgroup_root(&root, &(struct error){ "" });

	if (!root)
		return result;

	AUTO_CLOSE int mount = open(root, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	*handle = (struct file_handle){ .handle_bytes = sizeof(id), .handle_type = FILEID_KERNFS };
	memcpy(handle->f_handle, &id, sizeof(id));
	result = mount < 0 ? -1 : open_by_handle_at(mount, handle, O_RDONLY | O_CLOEXEC);
	return result < 0 ? -errno : result;
}

int cgroup_has_dying_descendants(const char *path)
{
	AUTO_FREE char *file = xasprintf("%s/cgroup.stat", path), *lines = NULL;

	return file_read(file, 1 << 16, &lines, NULL) ?: !strstr(lines, "nr_dying_descendants 0\n");
}
