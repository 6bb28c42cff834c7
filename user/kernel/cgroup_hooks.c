#include "kernel/cgroup_hooks.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "kernel/skeleton.h"

#define HOOK_COUNT 11

struct hooks {
	struct bpf_program *programs[HOOK_COUNT];
};

/* The first one makes the cgroup's entry in `owners`, and is harmless until that is filled in. */
static struct hooks all_hooks(void)
{
	const struct postern *skeleton = kernel_skeleton();

	return (struct hooks){ {
		skeleton->progs.postern_peer4,
		skeleton->progs.postern_peer6,
		skeleton->progs.postern_recv4,
		skeleton->progs.postern_recv6,
		skeleton->progs.postern_create,
		skeleton->progs.postern_conn4,
		skeleton->progs.postern_conn6,
		skeleton->progs.postern_send4,
		skeleton->progs.postern_send6,
		skeleton->progs.postern_ingress,
		skeleton->progs.postern_egress,
	} };
}

static int attach_one(int cgroup, const struct bpf_program *program)
{
	enum bpf_attach_type type = bpf_program__expected_attach_type(program);
	AUTO_CLOSE int old = kernel_find_attached(cgroup, type, 0);
	LIBBPF_OPTS(bpf_prog_attach_opts, options, .flags = BPF_F_ALLOW_MULTI);

	if (old < 0 && old != -ENOENT)
		return old;
	if (old >= 0) {
		options.flags |= BPF_F_REPLACE;
		options.replace_prog_fd = old;
	}
	return bpf_prog_attach_opts(bpf_program__fd(program), cgroup, type, &options);
}

int cgroup_hooks_attach(const char *path, const struct owner *owner, struct error *error)
{
	AUTO_CLOSE int cgroup = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	struct hooks hooks = all_hooks();
	int result = cgroup < 0 ? -errno : attach_one(cgroup, hooks.programs[0]);

	result = result ?: map_put(MAP_OWNERS, &owner->cgroup, owner);
	for (size_t i = 1; !result && i < HOOK_COUNT; i++)
		result = attach_one(cgroup, hooks.programs[i]);
	if (result == -EPERM)
		return fail(error, EPERM,
		            "cannot attach to the cgroup %s: another BPF program holds it, or one "
		            "above it, exclusively; 'bpftool cgroup tree' shows which",
		            path);
	return result ? fail(error, -result, "cannot attach to the cgroup %s: %m", path) : 0;
}

static int detach_one(int cgroup, const struct bpf_program *program)
{
	enum bpf_attach_type type = bpf_program__expected_attach_type(program);
	AUTO_CLOSE int attached = kernel_find_attached(cgroup, type, 0);
	int result = attached < 0 ? attached : bpf_prog_detach2(attached, cgroup, type);

	return result == -ENOENT ? 0 : result;
}

/* The hook that cgroup_hooks_cover() looks for goes last, so it stays as long as any other does. */
int cgroup_hooks_detach(const char *path)
{
	AUTO_CLOSE int cgroup = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	struct hooks hooks = all_hooks();
	int result = 0;

	if (cgroup < 0)
		return errno == ENOENT ? 0 : -errno;
	for (size_t i = HOOK_COUNT; !result && i-- > 0;)
		result = detach_one(cgroup, hooks.programs[i]);
	return result;
}

static int has_hooks(const char *path, __u32 query_flags)
{
	AUTO_CLOSE int cgroup = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	AUTO_CLOSE int program =
		cgroup < 0
			? -errno
			: kernel_find_attached(cgroup, BPF_CGROUP_INET4_GETPEERNAME, query_flags);

	return program >= 0 ? 1 : program == -ENOENT ? 0 : program;
}

int cgroup_hooks_cover(const char *path)
{
	return has_hooks(path, BPF_F_QUERY_EFFECTIVE);
}

int cgroup_hooks_exist(const char *path)
{
	return has_hooks(path, 0);
}
