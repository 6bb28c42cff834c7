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

#define MAX_PROGRAM (256 << 20)

#define WRAPPER                                                                                    \
	"#!/bin/sh\n"                                                                              \
	"# 'postern job start' has mounted this over runc, until 'postern job finish'.\n"          \
	"exec " JOB_POSTERN " job runtime %s \"$@\"\n"

struct files {
	char runc[64], wrapper[64];
};

static struct files files_of(size_t index)
{
	struct files files;

	snprintf(files.runc, sizeof(files.runc), JOB_PROGRAMS "/runc-%zu", index);
	snprintf(files.wrapper, sizeof(files.wrapper), JOB_PROGRAMS "/wrapper-%zu", index);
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

/* /run is often noexec, and small. */
static int mount_programs(struct error *error)
{
	if (mkdir(JOB_PROGRAMS, 0755) ||
	    mount("postern-job", JOB_PROGRAMS, "tmpfs", MS_NOSUID | MS_NODEV, "mode=755"))
		return fail(error, errno, "cannot mount a tmpfs on " JOB_PROGRAMS ": %m");
	return 0;
}

static int write_program(const char *path, const char *content, size_t size, struct error *error)
{
	int result = file_replace_as(path, content, size, 0755);

	return result ? fail(error, -result, "cannot write %s: %m", path) : 0;
}

/* A bind mount would not do. From 1.2 on, runc runs itself again through an overlay of its folder,
 * which shows no mounts. */
static int copy_program(const char *source, const char *copy, struct error *error)
{
	AUTO_FREE char *content = NULL;
	size_t size;
	int result = file_read(source, MAX_PROGRAM, &content, &size);

	return result ? fail(error, -result, "cannot read %s: %m", source)
	              : write_program(copy, content, size, error);
}

static int mount_one(const char *path, struct files files, struct error *error)
{
	AUTO_FREE char *script = xasprintf(WRAPPER, files.runc);
	int result = copy_program(path, files.runc, error)
	                     ?: write_program(files.wrapper, script, strlen(script), error);

	if (!result && (mount(files.wrapper, path, NULL, MS_BIND, NULL) ||
	                mount(NULL, path, NULL, MS_BIND | MS_REMOUNT | MS_RDONLY, NULL)))
		return fail(error, errno, "cannot mount %s on %s: %m", files.wrapper, path);
	return result;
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
	int result = mount_programs(error) ?: copy_program("/proc/self/exe", JOB_POSTERN, error);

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

int runc_unmount(const json_t *paths, struct error *error)
{
	int result = 0;

	for (size_t i = 0; !result && i < json_array_size(paths); i++) {
		const char *path = json_string_value(json_array_get(paths, i));

		result = file_is_same(path, files_of(i).wrapper) ? unmount(path, error) : 0;
	}
	result = result ?: unmount(JOB_PROGRAMS, error);
	if (!result && rmdir(JOB_PROGRAMS) && errno != ENOENT)
		return fail(error, errno, "cannot remove " JOB_PROGRAMS ": %m");
	return result;
}
