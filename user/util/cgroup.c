#include "util/cgroup.h"

#include <dirent.h>
#include <errno.h>
#include <linux/magic.h>
#include <mntent.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "util/file.h"
#include "util/mounts.h"
#include "util/text.h"

static bool is_cgroup(const char *path)
{
	struct statfs info;

	return !statfs(path, &info) && info.f_type == CGROUP2_SUPER_MAGIC;
}

int cgroup_root(char **path, struct error *error)
{
	static const char *const usual[] = { "/sys/fs/cgroup", "/sys/fs/cgroup/unified" };

	for (size_t i = 0; i < ARRAY_SIZE(usual); i++) {
		if (is_cgroup(usual[i])) {
			*path = xstrdup(usual[i]);
			return 0;
		}
	}

	AUTO_FCLOSE FILE *mounts = fopen("/proc/self/mounts", "re");

	for (const struct mntent *mount; mounts && (mount = getmntent(mounts));) {
		if (!strcmp(mount->mnt_type, "cgroup2") && is_cgroup(mount->mnt_dir)) {
			*path = xstrdup(mount->mnt_dir);
			return 0;
		}
	}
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
	if (file_read(file, 1 << 20, &lines, NULL))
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

__u64 cgroup_id(const char *path)
{
	struct stat info;

	return !stat(path, &info) && S_ISDIR(info.st_mode) && is_cgroup(path) ? info.st_ino : 0;
}

bool cgroup_encloses(const char *outer, const char *inner)
{
	return path_below(inner, outer);
}

int cgroup_each(const char *path, int (*visit)(const char *path, void *context), void *context)
{
	struct stat info;
	struct dirent **entries = NULL;
	bool leaf = stat(path, &info) || info.st_nlink == 2;
	int count = leaf ? 0 : scandir(path, &entries, NULL, NULL), result = 0;

	for (int i = 0; i < count; i++) {
		const char *name = entries[i]->d_name;

		if (!result && entries[i]->d_type == DT_DIR && strcmp(name, ".") != 0 &&
		    strcmp(name, "..") != 0) {
			AUTO_FREE char *child = xasprintf("%s/%s", path, name);

			result = cgroup_each(child, visit, context);
		}
		free(entries[i]);
	}
	free(entries);
	return result ?: visit(path, context);
}

struct thread_visit {
	int (*visit)(pid_t thread, void *context);
	void *context;
};

static int visit_threads(const char *path, void *context)
{
	const struct thread_visit *each = context;
	AUTO_FREE char *file = xasprintf("%s/cgroup.threads", path), *list = NULL;
	int result = 0;

	if (file_read(file, 64 << 20, &list, NULL))
		return 0;
	for (char *at = list, *end; !result; at = end) {
		long thread = strtol(at, &end, 10);

		if (end == at)
			break;
		if (thread > 0)
			result = each->visit(thread, each->context);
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
	return file_write_control(kill, "1") ?: cgroup_each(path, remove_one, NULL);
}

static int has_id(const char *path, void *id)
{
	return cgroup_id(path) == *(const __u64 *)id;
}

bool cgroup_holds(const char *path, __u64 id)
{
	return cgroup_each(path, has_id, &id);
}
