#include "job/runc_mount.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "job/state.h"
#include "util/file.h"
#include "util/process.h"
#include "util/text.h"

/* A mount of this program, so that a step which cleans up does not take it from the wrapper. */
#define POSTERN JOB_FOLDER "/postern"

#define WRAPPER                                                                                    \
	"#!/bin/sh\n"                                                                              \
	"# 'postern job start' has mounted this over runc, until 'postern job finish'.\n"          \
	"exec " POSTERN " job runtime %s \"$@\"\n"

struct files {
	char runc[64], wrapper[64];
};

static struct files files_of(size_t index)
{
	struct files files;

	snprintf(files.runc, sizeof(files.runc), JOB_FOLDER "/runc-%zu", index);
	snprintf(files.wrapper, sizeof(files.wrapper), JOB_FOLDER "/wrapper-%zu", index);
	return files;
}

/* The runc that the process would run, as a path under its root; or NULL. The caller frees it. */
static char *runc_of(pid_t pid)
{
	AUTO_FREE char *search = process_variable(pid, "PATH");

	for (char *rest = search, *folder; rest && (folder = strtok_r(rest, ":", &rest));) {
		AUTO_FREE char *path = xasprintf("%s/runc", folder);
		AUTO_FREE char *inside = xasprintf("/proc/%d/root%s", pid, path);

		if (*folder == '/' && !access(inside, X_OK))
			return realpath(path, NULL) ?: TAKE(path);
	}
	return NULL;
}

static bool sees(pid_t pid, const char *path, const char *file)
{
	AUTO_FREE char *inside = xasprintf("/proc/%d/root%s", pid, path);

	return file_is_same(inside, file);
}

static void add_runc_of(pid_t pid, json_t *paths)
{
	AUTO_FREE char *path = runc_of(pid);

	if (!path || !sees(pid, path, path))
		return;
	for (size_t i = 0; i < json_array_size(paths); i++)
		if (!strcmp(path, json_string_value(json_array_get(paths, i))))
			return;
	json_array_append_new(paths, json_string(path));
}

json_t *runc_find(const json_t *daemons)
{
	json_t *paths = json_array();

	add_runc_of(getpid(), paths);
	for (size_t i = 0; i < json_array_size(daemons); i++)
		add_runc_of((pid_t)json_integer_value(json_array_get(daemons, i)), paths);
	return paths;
}

/* A bind mount has its source's flags at first, and /run is often noexec. */
static int bind_file(const char *source, const char *target, struct error *error)
{
	if (mount(source, target, NULL, MS_BIND, NULL) ||
	    mount(NULL, target, NULL, MS_BIND | MS_REMOUNT | MS_RDONLY, NULL))
		return fail(error, errno, "cannot mount %s on %s: %m", source, target);
	return 0;
}

static int make_file(const char *path, const char *text, struct error *error)
{
	int result = file_replace_as(path, text, strlen(text), 0755);

	return result ? fail(error, -result, "cannot write %s: %m", path) : 0;
}

/* As a peer of its source's mount, the copy would get the wrapper too. */
static int keep_copy(const char *source, const char *copy, struct error *error)
{
	int result = make_file(copy, "", error) ?: bind_file(source, copy, error);

	if (!result && mount(NULL, copy, NULL, MS_PRIVATE, NULL))
		return fail(error, errno, "cannot make the mount %s private: %m", copy);
	return result;
}

static int mount_one(const char *path, struct files files, struct error *error)
{
	AUTO_FREE char *script = xasprintf(WRAPPER, files.runc);

	return keep_copy(path, files.runc, error)
	               ?: make_file(files.wrapper, script, error) ?: bind_file(files.wrapper, path, error);
}

static bool runs_wrapper(pid_t daemon, size_t count)
{
	AUTO_FREE char *path = runc_of(daemon);

	for (size_t i = 0; path && i < count; i++)
		if (sees(daemon, path, files_of(i).wrapper))
			return true;
	return false;
}

int runc_mount(const json_t *paths, const json_t *daemons, json_t *gaps, struct error *error)
{
	size_t count = json_array_size(paths);
	int result = count ? keep_copy("/proc/self/exe", POSTERN, error) : 0;

	for (size_t i = 0; !result && i < count; i++)
		result = mount_one(json_string_value(json_array_get(paths, i)), files_of(i), error);
	for (size_t i = 0; !result && i < json_array_size(daemons); i++) {
		pid_t pid = (pid_t)json_integer_value(json_array_get(daemons, i));

		if (runs_wrapper(pid, count))
			continue;
		json_array_append_new(
			gaps,
			json_sprintf("new containers and builds are not guarded: Docker's process "
		                     "%d has a runc or mounts of its own, as in a snap",
		                     pid));
		break;
	}
	return result;
}

bool runc_is_mounted(const json_t *paths)
{
	for (size_t i = 0; i < json_array_size(paths); i++)
		if (!file_is_same(json_string_value(json_array_get(paths, i)), files_of(i).wrapper))
			return false;
	return true;
}

/* The detach is lazy, because runc may be running. EINVAL means that nothing is mounted there. */
static int unmount(const char *path, struct error *error)
{
	if (umount2(path, MNT_DETACH) && errno != EINVAL && errno != ENOENT)
		return fail(error, errno, "cannot unmount %s: %m", path);
	return 0;
}

static int remove_file(const char *path, struct error *error)
{
	int result = unmount(path, error);

	if (!result && unlink(path) && errno != ENOENT)
		return fail(error, errno, "cannot remove %s: %m", path);
	return result;
}

int runc_unmount(const json_t *paths, struct error *error)
{
	int result = 0;

	for (size_t i = 0; !result && i < json_array_size(paths); i++) {
		const char *path = json_string_value(json_array_get(paths, i));
		struct files files = files_of(i);

		result = file_is_same(path, files.wrapper) ? unmount(path, error) : 0;
		result = result ?: remove_file(files.wrapper, error) ?: remove_file(files.runc, error);
	}
	return result ?: remove_file(POSTERN, error);
}
