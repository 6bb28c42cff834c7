#include "launch/view.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "launch/anchor.h"
#include "launch/cover.h"
#include "launch/devices.h"
#include "util/file.h"
#include "util/mounts.h"
#include "util/paths.h"

#define PLAIN (MS_NOSUID | MS_NODEV | MS_NOEXEC)
#define CGROUPS "/sys/fs/cgroup"
#define RESOLVED "/run/systemd/resolve"
#define MAX_RESOLV_CONF (1 << 20)

/* Services that would reach the network, or start a process, on the command's behalf. A directory
 * is better than a socket in it: it stays hidden when the service makes a new socket. */
static const char *const services[] = {
	"/{run,var/log}/postern",
	"/{run,var/run}/{nscd,.nscd_socket,docker.sock}",
	"/run/{avahi-daemon,dbus,varlink}",
	"/run/systemd/{private,io.systemd.*}",
	"/run/{docker,containerd,podman,crio,buildkit,k3s,libvirt,incus,lxd.socket}",
	"/run/{cri-dockerd.sock,snapd.socket,snapd-snap.socket}",
	"/var/{lib/lxd,lib/incus,snap/lxd/common/lxd}/unix.socket*",
	"/run/user/*/{bus,systemd,docker,docker.sock,podman,containerd-rootless,buildkit,libvirt}",
	"/tmp/dbus-??????????",
	"/dev/{net/tun,tap[0-9]*,vhost-net,vhost-vsock,ppp}",
};

/* These say where a service listens when it is not in its usual place. */
static const struct {
	const char *variable, *prefix;
} service_variables[] = {
	{ "DBUS_SESSION_BUS_ADDRESS", "unix:path=" },
	{ "DBUS_SYSTEM_BUS_ADDRESS", "unix:path=" },
	{ "DOCKER_HOST", "unix://" },
	{ "CONTAINER_HOST", "unix://" },
	{ "BUILDKIT_HOST", "unix://" },
};

/* File systems that control the kernel, or show the host's processes. */
static const char *const control_types[] = {
	"proc",    "sysfs",    "cgroup",     "cgroup2",  "bpf",         "debugfs",
	"tracefs", "configfs", "securityfs", "efivarfs", "binfmt_misc",
};

struct view {
	struct mounts mounts;
	struct anchors anchors;
};

static void view_release(struct view *view)
{
	mounts_release(&view->mounts);
	anchors_release(&view->anchors);
}

typedef int cover_fn(const char *path, struct error *error);

static int make_read_only(const char *path, struct error *error)
{
	return cover_bind(path, path, 0, MOUNT_ATTR_RDONLY, error);
}

/* Covers `path`, and the same file wherever a bind mount shows it again. */
static int cover_everywhere(const struct view *view, const char *path, cover_fn *cover,
                            struct error *error)
{
	AUTO_FREE char *real = realpath(path, NULL);
	const struct mount_entry *home = real ? mounts_find(&view->mounts, real) : NULL;

	for (size_t i = 0; home && i < view->mounts.count; i++) {
		const struct mount_entry *other = &view->mounts.entries[i];
		AUTO_FREE char *alias = mounts_alias(home, real, other);
		int result = alias && strcmp(alias, real) != 0 ? cover(alias, error) : 0;

		if (result)
			return result;
	}
	return cover(real ?: path, error);
}

static int protect_file(struct view *view, const char *path, struct error *error)
{
	AUTO_FREE char *real = NULL;
	int result = anchors_add(&view->anchors, path, &real, error);

	return result || !real ? result : cover_everywhere(view, real, make_read_only, error);
}

/* The daemon reads the first two, and root runs the third. */
static int protect_files(struct view *view, const struct launch *launch, struct error *error)
{
	AUTO_FREE char *program = realpath("/proc/self/exe", NULL);
	int result = protect_file(view, "/etc/hosts", error);

	result = result ?: protect_file(view, "/etc/resolv.conf", error);
	if (!result && program)
		result = protect_file(view, program, error);
	for (size_t i = 0; !result && i < launch->file_count; i++)
		result = protect_file(view, launch->files[i], error);
	return result;
}

static int hide_postern(struct view *view, struct error *error)
{
	AUTO_FREE char *state = NULL;
	AUTO_FREE char *logs = NULL;
	int result = anchors_add(&view->anchors, paths()->state, &state, error);

	result = result ?: anchors_add(&view->anchors, paths()->logs, &logs, error);
	if (result)
		return result;
	if (!state)
		return fail(error, ENOENT, "%s is gone", paths()->state);
	result = cover_everywhere(view, state, cover_hide, error);
	result = result ?: anchors_stack(&view->anchors, state, error);
	result = result ?: cover_hide(state, error);
	if (!result && logs && strcmp(logs, state) != 0)
		result = cover_everywhere(view, logs, cover_hide, error);
	return result;
}

/* /etc/resolv.conf often links to a file beside systemd-resolved's sockets, so a copy stays. */
static int hide_resolved(struct error *error)
{
	AUTO_FREE char *real = realpath("/etc/resolv.conf", NULL);
	AUTO_FREE char *text = NULL;
	size_t size;

	if (!real || !path_below(real, RESOLVED) || file_read(real, MAX_RESOLV_CONF, &text, &size))
		return cover_hide(RESOLVED, error);

	int result = cover_scratch(RESOLVED, error);

	if (result)
		return result;
	result = file_replace(real, text, size);
	if (result || chmod(real, 0644) < 0)
		return fail(error, result ? -result : errno, "cannot copy %s: %m", real);
	return cover_restrict(RESOLVED, MOUNT_ATTR_RDONLY, error);
}

static int hide_matches(const struct view *view, const char *pattern, struct error *error)
{
	AUTO(globfree) glob_t found = { 0 };
	int result = glob(pattern, GLOB_BRACE | GLOB_NOSORT, NULL, &found);

	if (result && result != GLOB_NOMATCH)
		return fail(error, ENOMEM, "cannot look for %s: %m", pattern);
	result = 0;
	for (size_t i = 0; !result && i < found.gl_pathc; i++)
		result = cover_everywhere(view, found.gl_pathv[i], cover_hide, error);
	return result;
}

static int hide_named_socket(const struct view *view, const char *address, const char *prefix,
                             struct error *error)
{
	const char *start = address ? strstr(address, prefix) : NULL;
	struct stat info;

	if (!start)
		return 0;
	start += strlen(prefix);

	AUTO_FREE char *path = xstrndup(start, strcspn(start, ",;"));

	if (stat(path, &info) < 0 || !S_ISSOCK(info.st_mode))
		return 0;
	return cover_everywhere(view, path, cover_hide, error);
}

static int hide_services(const struct view *view, const struct launch *launch, struct error *error)
{
	int result = hide_resolved(error);

	for (size_t i = 0; !result && i < ARRAY_SIZE(services); i++)
		result = hide_matches(view, services[i], error);
	for (size_t i = 0; !result && i < ARRAY_SIZE(service_variables); i++)
		result = hide_named_socket(view,
		                           launch_getenv(launch, service_variables[i].variable),
		                           service_variables[i].prefix, error);
	return result;
}

static bool is_control(const struct mount_entry *mount)
{
	for (size_t i = 0; i < ARRAY_SIZE(control_types); i++)
		if (!strcmp(mount->type, control_types[i]))
			return true;
	return false;
}

/* /proc and the cgroup tree are replaced whole, and /sys stays to be read. */
static bool must_hide(const struct mount_entry *mount)
{
	if (!is_control(mount) || path_below(mount->point, "/proc") ||
	    path_below(mount->point, CGROUPS))
		return false;
	return !path_below(mount->point, "/sys") || strcmp(mount->type, "sysfs") != 0;
}

static int hide_control_mounts(const struct mounts *mounts, struct error *error)
{
	int result = 0;

	for (size_t i = 0; !result && i < mounts->count; i++) {
		const struct mount_entry *mount = &mounts->entries[i];

		if (must_hide(mount) && mounts_find(mounts, mount->point) == mount)
			result = cover_hide(mount->point, error);
	}
	return result;
}

/* In the sandbox's cgroup namespace, a new mount shows its own cgroup and nothing above. */
static int replace_sys(const struct mounts *mounts, struct error *error)
{
	const struct mount_entry *sys = mounts_find(mounts, "/sys");

	if (!access(CGROUPS, F_OK) &&
	    (cover_hide(CGROUPS, error) || mount("cgroup2", CGROUPS, "cgroup2", PLAIN, NULL) < 0))
		return fail(error, errno, "cannot mount the sandbox's cgroup on " CGROUPS ": %m");
	if (!sys || strcmp(sys->point, "/sys") != 0)
		return cover_hide("/sys", error);
	return cover_restrict("/sys", MOUNT_ATTR_RDONLY, error);
}

/* All of /proc that is not about a process is the host's, and uid 0 owns it. */
static int replace_proc(struct error *error)
{
	DIR *proc = mount("proc", "/proc", "proc", PLAIN, NULL) ? NULL : opendir("/proc");
	int result = 0;

	if (!proc)
		return fail(error, errno, "cannot mount /proc: %m");
	for (const struct dirent *entry; !result && (entry = readdir(proc));) {
		AUTO_FREE char *path = xasprintf("/proc/%s", entry->d_name);
		struct stat info;

		if (!isalpha((unsigned char)entry->d_name[0]) || entry->d_type == DT_LNK)
			continue;
		if (entry->d_type == DT_DIR || lstat(path, &info) < 0 || info.st_mode & 0222)
			result = make_read_only(path, error);
	}
	closedir(proc);
	return result;
}

int view_build(const struct launch *launch, struct error *error)
{
	AUTO(view_release) struct view view = { .anchors.as_root = launch->identity->uid == 0 };

	/* Nothing done here reaches the host, and none of its later mounts arrives uncovered. */
	if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
		return fail(error, errno, "cannot make the mounts private: %m");

	int result = mounts_read(&view.mounts, error);

	result = result ?: protect_files(&view, launch, error);
	result = result ?: hide_postern(&view, error);
	result = result ?: hide_control_mounts(&view.mounts, error);
	result = result ?: hide_services(&view, launch, error);
	result = result ?: replace_sys(&view.mounts, error);
	result = result ?: replace_proc(error);
	if (!result && view.anchors.as_root)
		result = devices_replace(error);
	return result;
}
