#include "util/path_walk.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#define MAX_LINKS 40

/* Sets errno if it fails. */
static bool push(struct path_step **top, const char *name)
{
	struct path_step *parent = *top;
	struct path_step step = { .parent = parent };
	AUTO_CLOSE int fd =
		openat(parent ? parent->fd : AT_FDCWD, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);

	if (fd < 0 || fstat(fd, &step.info) < 0)
		return false;
	step.fd = take_fd(&fd);
	step.path = parent ? xasprintf("%s/%s", parent->parent ? parent->path : "", name)
	                   : xstrdup(name);
	*top = xmemdup(&step, sizeof(step));
	return true;
}

static struct path_step *pop(struct path_step *step)
{
	struct path_step *parent = step->parent;

	close(step->fd);
	free(step->path);
	free(step);
	return parent;
}

/* Replaces the link at `top` by the directory that its target starts from. Returns the target
 * followed by `rest`, or NULL. */
static char *follow_link(struct path_step **top, const char *rest)
{
	char target[PATH_MAX] = "";

	if (readlinkat((*top)->fd, "", target, sizeof(target) - 1) < 0)
		return NULL;
	while ((*top)->parent && (S_ISLNK((*top)->info.st_mode) || target[0] == '/'))
		*top = pop(*top);
	return xasprintf("%s/%s", target, rest ?: "");
}

int path_walk(const char *path, path_visitor *visit, void *context, struct path_step **last,
              struct error *error)
{
	AUTO_FREE char *names = xstrdup(path);
	int links = 0, result;

	*last = NULL;
	if (!push(last, "/"))
		return fail(error, errno, "cannot open the root directory: %m");
	for (char *rest = names, *name; (name = strsep(&rest, "/"));) {
		if (!strcmp(name, "..") && (*last)->parent)
			*last = pop(*last);
		if (!*name || !strcmp(name, ".") || !strcmp(name, ".."))
			continue;
		if (!push(last, name))
			return fail(error, errno, "cannot resolve %s: %m", path);
		if ((result = visit(*last, context, error)))
			return result;
		if (!S_ISLNK((*last)->info.st_mode))
			continue;
		if (++links > MAX_LINKS || !(rest = follow_link(last, rest)))
			return fail(error, ELOOP, "cannot follow the links in %s", path);
		free(names);
		names = rest;
	}
	return 0;
}

void path_step_release(struct path_step **step)
{
	while (*step)
		*step = pop(*step);
}

/* An owner can change the mode, and the group's bits bound every entry of an ACL. */
bool path_may_write(const struct path_step *step, uid_t user)
{
	return !user || step->info.st_uid == user || step->info.st_mode & (S_IWGRP | S_IWOTH);
}

bool path_may_rename(const struct path_step *step, uid_t user)
{
	const struct stat *directory = &step->parent->info;

	if (user && directory->st_mode & S_ISVTX)
		return directory->st_uid == user || step->info.st_uid == user;
	return path_may_write(step->parent, user);
}
