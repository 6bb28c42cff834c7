#include "sandbox/targets/engine_sockets.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sandbox/targets/netns_handles.h"
#include "util/access.h"
#include "util/mounts.h"
#include "util/walk.h"

/* Any user can listen under an engine's name. The usual places are taken first. */
#define MAX_SOCKETS 64

/* An engine that is restarting, or has a network namespace of its own, is not among the listeners.
 */
#define USUAL_PLACES                                                                               \
	"/run/{crio/crio.sock,k3s/containerd/containerd.sock,containerd/containerd.sock,"          \
	"{,user/*/}{docker.sock,podman/podman.sock,buildkit/buildkitd.sock}}"

static const char *const socket_names[] = { "docker.sock", "containerd.sock", "podman.sock",
	                                    "buildkitd.sock", "crio.sock" };

struct engine_socket {
	char *path;                     /* free of symbolic links */
	const struct mount_entry *home; /* the mount that it lies on, or NULL */
};

/* The engines' sockets, as the daemon sees them. */
struct engines {
	struct engine_socket sockets[MAX_SOCKETS];
	size_t count;
	bool any; /* also one whose file is outside the daemon's mount namespace */
	struct mounts mounts;
	int failure;
};

static void engines_release(struct engines *engines)
{
	for (size_t i = 0; i < engines->count; i++)
		free(engines->sockets[i].path);
	mounts_release(&engines->mounts);
}

static bool has_engine_name(const char *path)
{
	for (size_t i = 0; i < ARRAY_SIZE(socket_names); i++)
		if (!strcmp(basename(path), socket_names[i]))
			return true;
	return false;
}

/* Root gets EACCES only from another user's FUSE mount, which holds no socket of the host's. */
static bool means_absent(int code)
{
	return code == ENOENT || code == ENOTDIR || code == ELOOP || code == EACCES;
}

static int is_real_failure(const char *path, int code)
{
	(void)path;
	return !means_absent(code);
}

static void note_socket(const char *path, void *context)
{
	struct engines *engines = context;
	struct stat info;

	if (*path != '/' || !has_engine_name(path) || engines->count == MAX_SOCKETS)
		return;
	engines->any = true;

	AUTO_FREE char *real = realpath(path, NULL);

	if (!real || stat(real, &info)) {
		engines->failure = means_absent(errno) ? engines->failure : -errno;
		return;
	}
	for (size_t i = 0; i < engines->count; i++)
		if (!strcmp(engines->sockets[i].path, real))
			return;
	if (S_ISSOCK(info.st_mode))
		engines->sockets[engines->count++].path = TAKE(real);
}

static int find_engines(const struct sandbox *sandbox, struct engines *engines)
{
	AUTO(globfree) glob_t usual = { 0 };
	int result = glob(USUAL_PLACES, GLOB_BRACE, is_real_failure, &usual);

	if (result && result != GLOB_NOMATCH)
		return errno ? -errno : -EIO;
	for (size_t i = 0; i < usual.gl_pathc; i++)
		note_socket(usual.gl_pathv[i], engines);
	result = kernel_of(sandbox)->sockets_each_unix_listener(netns_host(sandbox->manager)->diag,
	                                                        note_socket, engines);
	if (!result && engines->count)
		result = mounts_read(&engines->mounts, &(struct error){ "" });
	for (size_t i = 0; !result && i < engines->count; i++)
		result = mounts_find(&engines->mounts, engines->sockets[i].path,
		                     &engines->sockets[i].home);
	return result ?: engines->failure;
}

/* `path` begins with the process's root in /proc, which has `root_length` bytes. */
static int may_connect(const struct credentials *who, const char *path, size_t root_length)
{
	struct stat info;
	int result = stat(path, &info) ? -errno : S_ISSOCK(info.st_mode);

	for (const char *end = path + root_length; result > 0 && end; end = strchr(end + 1, '/')) {
		AUTO_FREE char *directory = xstrndup(path, end - path);

		result = access_is_granted(who, directory, X_OK);
	}
	result = result > 0 ? access_is_granted(who, path, W_OK) : result;
	return result < 0 && means_absent(-result) ? 0 : result;
}

/* Looks for an engine's socket on one of the process's mounts, whose point begins with its root. */
static int search_mount(const struct engines *engines, const struct credentials *who,
                        const struct mount_entry *mount, size_t root_length, char **found)
{
	int result = has_engine_name(mount->root) ? may_connect(who, mount->point, root_length) : 0;

	if (result > 0)
		*found = xstrdup(mount->point + root_length);
	for (size_t i = 0; result <= 0 && i < engines->count; i++) {
		const struct engine_socket *socket = &engines->sockets[i];
		AUTO_FREE char *alias = NULL;
		int step =
			socket->home ? mounts_alias(socket->home, socket->path, mount, &alias) : 0;

		if (alias && (step = may_connect(who, alias, root_length)) > 0)
			*found = xstrdup(alias + root_length);
		result = walk_merge(result, step < 0 && means_absent(-step) ? 0 : step);
	}
	return result;
}

/* What decides which sockets a process reaches. A mount's id also tells its namespace. */
struct view {
	__u64 root_mount, root_inode, uid, gid, groups_hash, capabilities;
};

static int search_process(const struct engines *engines, const struct credentials *who,
                          struct table *seen, char **found)
{
	AUTO_FREE char *root = xasprintf("/proc/%d/root", who->pid);
	AUTO(mounts_release) struct mounts mounts = { 0 };
	struct statx info;

	if (statx(AT_FDCWD, root, AT_STATX_DONT_SYNC, 0, &info))
		return -errno;

	struct view view = { info.stx_mnt_id, info.stx_ino,     who->uid,
		             who->gid,        who->groups_hash, who->capabilities };

	if (table_get(seen, &view, sizeof(view)))
		return 0;

	int result = mounts_read_of(who->pid, &mounts);

	for (size_t i = 0; result <= 0 && i < mounts.count; i++) {
		struct mount_entry mount = mounts.entries[i];
		AUTO_FREE char *point =
			xasprintf("%s%s", root, strcmp(mount.point, "/") ? mount.point : "");

		mount.point = point;
		result =
			walk_merge(result, search_mount(engines, who, &mount, strlen(root), found));
	}
	/* A process that has exited meanwhile says nothing about the others with its view. */
	if (!result && !access(root, F_OK))
		table_put(seen, &view, sizeof(view), seen);
	return result;
}

int engine_sockets_check(const struct sandbox *sandbox, const struct credentials *processes,
                         size_t count, char **gap)
{
	AUTO(engines_release) struct engines engines = { 0 };
	struct table seen = { 0 };
	int result = count ? find_engines(sandbox, &engines) : 0;

	*gap = NULL;
	for (size_t i = 0; engines.any && !*gap && i < count; i++) {
		AUTO_FREE char *path = NULL;
		int step = search_process(&engines, &processes[i], &seen, &path);

		if (path)
			*gap = xasprintf(
				"process %d can reach a container engine through %s, and "
				"the containers and builds that it starts there are outside "
				"the sandbox; use 'postern job start', or take the socket "
				"away",
				processes[i].pid, path);
		else
			result = result ?: process_unless_gone(processes[i].pid, step);
	}
	table_clear(&seen, NULL);
	return result;
}
