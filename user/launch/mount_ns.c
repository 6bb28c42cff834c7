#include "launch/mount_ns.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <libgen.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "launch/devices.h"
#include "launch/mount_ops.h"
#include "launch/nested.h"
#include "launch/path_lock.h"
#include "util/file.h"
#include "util/mounts.h"
#include "util/paths.h"

#define SAFE_FLAGS (MS_NOSUID | MS_NODEV | MS_NOEXEC)
#define CGROUPS "/sys/fs/cgroup"
#define RESOLVED "/run/systemd/resolve"
#define MAX_RESOLV_CONF (1 << 20)

/* Services that would reach the network, or start a process, on the command's behalf. A directory
 * is better than a socket in it: it stays hidden when the service makes a new socket. */
static const char *const services[] = {
	"/{run,var/log}/postern",
	"/etc/postern/ca",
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

struct mount_ns {
	struct mounts mounts;
	struct path_locks locks;
	json_t *pinned; /* for nested_pin_paths(); NULL while what is mounted needs no pin */
};

static void mount_ns_release(struct mount_ns *ns)
{
	mounts_release(&ns->mounts);
	path_locks_release(&ns->locks);
	json_decref(ns->pinned);
}

static void pin(const struct mount_ns *ns, const char *path)
{
	if (ns->pinned)
		json_array_append_new(ns->pinned, json_string_nocheck(path));
}

typedef int mount_fn(const char *path, struct error *error);

static int make_read_only(const char *path, struct error *error)
{
	return mount_bind(path, path, 0, MOUNT_ATTR_RDONLY, error);
}

static int make_tree_read_only(const char *path, struct error *error)
{
	return mount_bind(path, path, AT_RECURSIVE, 0, error)
	               ?: mount_restrict(path, MOUNT_ATTR_RDONLY, error);
}

/* Applies the mount to `path`, and to the same file wherever a bind mount shows it again. */
static int mount_on_all_aliases(const struct mount_ns *ns, const char *path, mount_fn *apply,
                                struct error *error)
{
	AUTO_FREE char *real = realpath(path, NULL);
	const struct mount_entry *home = NULL;
	int failure = real                                  ? mounts_find(&ns->mounts, real, &home)
	              : errno == ENOENT || errno == ENOTDIR ? 0
	                                                    : -errno;

	for (size_t i = 0; !failure && home && i < ns->mounts.count; i++) {
		AUTO_FREE char *alias = NULL;

		failure = mounts_alias(home, real, &ns->mounts.entries[i], &alias);

		int result = alias && strcmp(alias, real) != 0 ? apply(alias, error) : 0;

		if (result)
			return result;
		if (alias)
			pin(ns, alias);
	}
	if (real)
		pin(ns, real);
	if (failure)
		return fail(error, -failure, "cannot tell which mounts show %s: %m", path);
	return apply(real ?: path, error);
}

static int protect_file(struct mount_ns *ns, const char *path, struct error *error)
{
	AUTO_FREE char *real = NULL;
	int result = path_locks_add(&ns->locks, path, &real, error);

	pin(ns, path);
	return result || !real ? result : mount_on_all_aliases(ns, real, make_read_only, error);
}

/* The daemon reads /etc/hosts and /etc/resolv.conf, and root runs Postern's own program. */
static int protect_files(struct mount_ns *ns, const struct launch *launch, struct error *error)
{
	AUTO_FREE char *program = realpath("/proc/self/exe", NULL);
	int result = program ? protect_file(ns, program, error) : 0;

	for (size_t i = 0; !result && i < launch->file_count; i++)
		result = protect_file(ns, launch->files[i], error);
	/* Those files often lie in the work, where pins would get in the way. */
	ns->pinned = launch->nested ? json_array() : NULL;
	result = result ?: protect_file(ns, "/etc/hosts", error);
	return result ?: protect_file(ns, "/etc/resolv.conf", error);
}

/* Each one copies the mounts below it, so they are listed anew for the next. */
static int protect_directories(const json_t *directories, struct error *error)
{
	const json_t *path;
	int result = 0;
	size_t i;

	json_array_foreach(directories, i, path) {
		AUTO(mount_ns_release) struct mount_ns ns = { 0 };

		result = result ?: mounts_read(&ns.mounts, error);
		result = result
		                 ?: mount_on_all_aliases(&ns, json_string_value(path),
		                                         make_tree_read_only, error);
	}
	return result;
}

/* Otherwise the command could move a folder away with its mask, and read the next file that is put
 * in the old place. It could also have the daemon read another file as the secret. */
static int lock_hidden(struct mount_ns *ns, const json_t *hidden, struct error *error)
{
	const json_t *path;
	int result = 0;
	size_t i;

	json_array_foreach(hidden, i, path) {
		AUTO_FREE char *real = NULL;

		result =
			result ?: path_locks_add(&ns->locks, json_string_value(path), &real, error);
		pin(ns, json_string_value(path));
	}
	return result;
}

/* Each mask changes what the mounts show, so they are listed anew for the next. */
static int mask_hidden(const struct mount_ns *outer, const json_t *hidden, struct error *error)
{
	const json_t *path;
	int result = 0;
	size_t i;

	json_array_foreach(hidden, i, path) {
		AUTO(mount_ns_release)
		struct mount_ns ns = { .pinned = json_incref(outer->pinned) };

		result = result ?: mounts_read(&ns.mounts, error);
		result = result
		                 ?: mount_on_all_aliases(&ns, json_string_value(path), mount_mask,
		                                         error);
	}
	return result;
}

/* The files go on top of the state folder's mask, or of a mask above that. */
static int show_trust(const struct trust_files *trust, struct error *error)
{
	AUTO_FREE char *copy = xstrdup(paths()->state);
	char *mask = copy;
	size_t size = 0;

	if (!trust->count)
		return 0;
	while (access(mask, F_OK) < 0 && errno == ENOENT)
		mask = dirname(mask);
	for (size_t i = 0; i < trust->count; i++)
		size += trust->all[i].size;

	int result = mount_tmpfs_for(mask, size, error);

	result = result ?: trust_files_write(trust, paths()->trust, error);
	return result ?: mount_restrict(mask, MOUNT_ATTR_RDONLY, error);
}

static int hide_postern(struct mount_ns *ns, struct error *error)
{
	AUTO_FREE char *state = NULL;
	AUTO_FREE char *logs = NULL;
	int result = path_locks_add(&ns->locks, paths()->state, &state, error);

	result = result ?: path_locks_add(&ns->locks, paths()->logs, &logs, error);
	if (result)
		return result;
	if (!state)
		return fail(error, ENOENT, "%s is gone", paths()->state);
	pin(ns, paths()->state);
	pin(ns, paths()->logs);
	result = mount_on_all_aliases(ns, state, mount_mask, error);
	result = result ?: path_locks_apply(&ns->locks, state, error);
	result = result ?: mount_mask(state, error);
	if (!result && logs && strcmp(logs, state) != 0)
		result = mount_on_all_aliases(ns, logs, mount_mask, error);
	return result;
}

/* /etc/resolv.conf often links to a file beside systemd-resolved's sockets, so a copy stays. */
static int hide_resolved(struct error *error)
{
	AUTO_FREE char *real = realpath("/etc/resolv.conf", NULL);
	AUTO_FREE char *text = NULL;
	size_t size;

	if (!real || !path_below(real, RESOLVED) || file_read(real, MAX_RESOLV_CONF, &text, &size))
		return mount_mask(RESOLVED, error);

	int result = mount_writable_tmpfs(RESOLVED, error);

	if (result)
		return result;
	result = file_replace(real, text, size);
	if (result || chmod(real, 0644) < 0)
		return fail(error, result ? -result : errno, "cannot copy %s: %m", real);
	return mount_restrict(RESOLVED, MOUNT_ATTR_RDONLY, error);
}

static int hide_matches(const struct mount_ns *ns, const char *pattern, struct error *error)
{
	AUTO(globfree) glob_t found = { 0 };
	int result = glob(pattern, GLOB_BRACE | GLOB_NOSORT, NULL, &found);

	if (result && result != GLOB_NOMATCH)
		return fail(error, ENOMEM, "cannot look for %s: %m", pattern);
	result = 0;
	for (size_t i = 0; !result && i < found.gl_pathc; i++)
		result = mount_on_all_aliases(ns, found.gl_pathv[i], mount_mask, error);
	return result;
}

static int hide_named_socket(const struct mount_ns *ns, const char *address, const char *prefix,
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
	return mount_on_all_aliases(ns, path, mount_mask, error);
}

static int hide_services(const struct mount_ns *ns, const struct launch *launch,
                         struct error *error)
{
	int result = hide_resolved(error);

	if (!access(RESOLVED, F_OK))
		pin(ns, RESOLVED);
	for (size_t i = 0; !result && i < ARRAY_SIZE(services); i++)
		result = hide_matches(ns, services[i], error);
	for (size_t i = 0; !result && i < ARRAY_SIZE(service_variables); i++)
		result = hide_named_socket(ns, launch_getenv(launch, service_variables[i].variable),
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

/* /proc and the cgroup tree are replaced whole, and /sys stays visible but read-only. */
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
		const struct mount_entry *mount = &mounts->entries[i], *top = NULL;

		result = must_hide(mount) ? mounts_find(mounts, mount->point, &top) : 0;
		if (result)
			return fail(error, -result, "cannot hide the mount %s: %m", mount->point);
		if (top && top == mount)
			result = mount_mask(mount->point, error);
	}
	return result;
}

/* In the sandbox's cgroup namespace, a new mount shows its own cgroup and nothing above. */
static int replace_sys(const struct mounts *mounts, struct error *error)
{
	const struct mount_entry *sys;
	int result = mounts_find(mounts, "/sys", &sys);

	if (result)
		return fail(error, -result, "cannot find the mount of /sys: %m");
	if (!access(CGROUPS, F_OK) && (mount_mask(CGROUPS, error) ||
	                               mount("cgroup2", CGROUPS, "cgroup2", SAFE_FLAGS, NULL) < 0))
		return fail(error, errno, "cannot mount the sandbox's cgroup on " CGROUPS ": %m");
	if (!sys || strcmp(sys->point, "/sys") != 0)
		return mount_mask("/sys", error);
	return mount_restrict("/sys", MOUNT_ATTR_RDONLY, error);
}

/* The entries of /proc that are not about a process control the host, and uid 0 owns them. So they
 * become read-only. That also makes the kernel refuse a new proc in a user namespace, so a nested
 * sandbox of another user, who cannot write them anyway, goes without. */
static int replace_proc(const struct launch *launch, struct error *error)
{
	DIR *proc = mount("proc", "/proc", "proc", SAFE_FLAGS, NULL) ? NULL : opendir("/proc");
	bool restricted = !launch->nested || !launch->identity->uid;
	int result = 0;

	if (!proc)
		return fail(error, errno, "cannot mount /proc: %m");
	for (const struct dirent *entry; restricted && !result && (entry = readdir(proc));) {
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

int mount_ns_set_up(const struct launch *launch, struct error *error)
{
	AUTO(mount_ns_release) struct mount_ns ns = { .locks.as_root = launch->identity->uid == 0 };

	/* With private propagation, no mount made here reaches the host, and no later mount of the
	 * host appears here unmasked. */
	if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
		return fail(error, errno, "cannot make the mounts private: %m");

	int result = mounts_read(&ns.mounts, error);

	result = result ?: protect_files(&ns, launch, error);
	result = result ?: lock_hidden(&ns, launch->hidden, error);
	result = result ?: hide_postern(&ns, error);
	result = result ?: hide_control_mounts(&ns.mounts, error);
	result = result ?: hide_services(&ns, launch, error);
	result = result ?: replace_sys(&ns.mounts, error);
	result = result ?: replace_proc(launch, error);
	result = result ?: protect_directories(launch->directories, error);
	result = result ?: mask_hidden(&ns, launch->hidden, error);
	result = result ?: show_trust(&launch->trust, error);
	result = result ?: nested_pin_paths(launch, ns.pinned, error);
	if (!result && ns.locks.as_root)
		result = devices_replace(error);
	if (!result && ns.locks.as_root && launch->nested)
		result = nested_check_kernel_mounts(error);
	return result;
}
