#include "util/file_guard.h"

#include <errno.h>
#include <sys/inotify.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/path_walk.h"

#define JSON_FORMAT "{s:i, s:I, s:i, s:i}"

/* Returns the descriptor of the inode's watch, which is a new one if it had none, or -1. */
static int watch(const struct file_guard *guard, const struct path_step *step)
{
	AUTO_FREE char *path = xasprintf("/proc/self/fd/%d", step->fd);

	return inotify_add_watch(guard->inotify, path,
	                         IN_MOVE_SELF | IN_DELETE_SELF | IN_ONESHOT | IN_MASK_ADD);
}

static int add_watch(struct file_guard *guard, const struct path_step *step, struct error *error)
{
	int descriptor = watch(guard, step);

	if (descriptor < 0)
		return fail(error, errno, "cannot watch %s: %m; see fs.inotify.max_user_watches",
		            step->path);
	guard->last_component = MAX(guard->last_component, descriptor);
	return 0;
}

static int watch_component(const struct path_step *step, void *context, struct error *error)
{
	struct file_guard *guard = context;

	return path_may_rename(step, guard->user) ? add_watch(guard, step, error) : 0;
}

static int refuse_hard_links(const struct path_step *step, void *context, struct error *error)
{
	const struct file_guard *guard = context;

	if (S_ISREG(step->info.st_mode) && step->info.st_nlink > 1 &&
	    path_may_write(step, guard->user))
		return fail(error, EINVAL,
		            "%s has other hard links, through which the command could change it; "
		            "use a copy",
		            step->path);
	return 0;
}

int file_guard_start(struct file_guard *guard, uid_t user, const json_t *read_only,
                     struct error *error)
{
	const json_t *path;
	int result = 0;
	size_t i;

	*guard = (struct file_guard){ .inotify = inotify_init1(IN_CLOEXEC), .user = user };
	if (guard->inotify < 0)
		return fail(
			error, errno,
			"cannot watch the policy's files: %m; see fs.inotify.max_user_instances");
	json_array_foreach(read_only, i, path) {
		AUTO(path_step_release) struct path_step *last = NULL;

		result = result
		                 ?: path_walk(json_string_value(path), refuse_hard_links, guard,
		                              &last, error);
		result = result ?: add_watch(guard, last, error);
	}
	guard->last_read_only = guard->last_component;
	json_array_foreach(read_only, i, path) {
		AUTO(path_step_release) struct path_step *last = NULL;

		result = result
		                 ?: path_walk(json_string_value(path), watch_component, guard,
		                              &last, error);
	}
	return result;
}

/* Whether the inode still has one of the watches up to `last`. */
static bool is_watched(const struct file_guard *guard, const struct path_step *step, int last)
{
	int descriptor = watch(guard, step);

	if (descriptor > guard->last_component)
		inotify_rm_watch(guard->inotify, descriptor);
	return descriptor > 0 && descriptor <= last;
}

static bool is_read_only(const struct file_guard *guard, const struct path_step *step)
{
	for (; step; step = step->parent)
		if (is_watched(guard, step, guard->last_read_only))
			return true;
	return false;
}

static int check_component(const struct path_step *step, void *context, struct error *error)
{
	const struct file_guard *guard = context;

	if (!path_may_rename(step, guard->user) || is_watched(guard, step, guard->last_component) ||
	    is_read_only(guard, step->parent))
		return 0;
	return fail(error, EINVAL, "%s was replaced, moved or not protected", step->path);
}

int file_guard_check(const struct file_guard *guard, const char *path, struct error *error)
{
	AUTO(path_step_release) struct path_step *last = NULL;
	struct error cause;
	int result = path_walk(path, check_component, (void *)guard, &last, &cause);

	if (!result && path_may_write(last, guard->user) && !is_read_only(guard, last))
		result = fail(&cause, EINVAL, "it is not read-only in the sandbox");
	if (result)
		return fail(error, EINVAL,
		            "the command may have written %s, so no reload takes it (%s)", path,
		            cause.text);
	return 0;
}

json_t *file_guard_to_json(const struct file_guard *guard)
{
	return json_pack(JSON_FORMAT, "fd", guard->inotify, "uid", (json_int_t)guard->user,
	                 "last_read_only", guard->last_read_only, "last_component",
	                 guard->last_component);
}

int file_guard_borrow(struct file_guard *guard, int pidfd, json_t *json, struct error *error)
{
	json_int_t user;
	int fd;

	guard->inotify = -1;
	if (json_unpack(json, JSON_FORMAT, "fd", &fd, "uid", &user, "last_read_only",
	                &guard->last_read_only, "last_component", &guard->last_component))
		return fail(error, EINVAL, "the sandbox's \"guard\" is malformed");
	guard->user = user;
	guard->inotify = syscall(SYS_pidfd_getfd, pidfd, fd, 0);
	if (guard->inotify < 0)
		return fail(
			error, errno,
			"cannot ask 'postern run' whether the policy's files were replaced: %m");
	return 0;
}

void file_guard_release(struct file_guard *guard)
{
	release_fd(&guard->inotify);
}
