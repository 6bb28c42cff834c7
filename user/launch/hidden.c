#include "launch/hidden.h"

#include <errno.h>
#include <libgen.h>
#include <string.h>
#include <sys/stat.h>

#include "util/mounts.h"

static const char *const system_folders[] = {
	"/tmp", "/var/tmp", "/run",     "/dev/shm", "/etc",           "/etc/ssl/certs",
	"/bin", "/lib",     "/usr/bin", "/usr/lib", "/usr/local/bin",
};

static bool holds(const char *folder, const char *path)
{
	AUTO_FREE char *real = path ? realpath(path, NULL) : NULL;

	return real && path_below(real, folder);
}

/* What the command would lose with that folder, or NULL. */
static const char *needed_in(const char *folder, const struct launch *launch)
{
	if (holds(folder, "."))
		return "its working directory";
	if (holds(folder, launch_home(launch)))
		return "its home";
	if (holds(folder, launch_getenv(launch, "TMPDIR")))
		return "its TMPDIR";
	for (size_t i = 0; i < ARRAY_SIZE(system_folders); i++)
		if (holds(folder, system_folders[i]))
			return system_folders[i];
	return NULL;
}

static int add_folder_of(struct launch *launch, const char *file, struct error *error)
{
	AUTO_FREE char *copy = xstrdup(file);
	AUTO_FREE char *folder = realpath(dirname(copy), NULL);

	if (!folder)
		return errno == ENOENT ? 0 : fail(error, errno, "cannot hide %s: %m", file);

	const char *needed = needed_in(folder, launch);

	if (needed)
		return fail(error, EINVAL,
		            "%s holds a secret, so %s must be hidden from the command, which would "
		            "then lack %s; put the file in a folder of its own",
		            file, folder, needed);
	return json_array_append_new(launch->hidden, json_string_nocheck(folder));
}

int hidden_add(struct launch *launch, const json_t *files, struct error *error)
{
	const json_t *file;
	struct stat info;
	size_t i;

	json_array_foreach(files, i, file) {
		const char *path = json_string_value(file) ?: "/";
		AUTO_FREE char *real = realpath(path, NULL);

		json_array_append_new(launch->hidden, json_string_nocheck(path));

		int result = add_folder_of(launch, path, error);

		if (result || (real && (result = add_folder_of(launch, real, error))))
			return result;
		if (!stat(path, &info) && info.st_nlink > 1)
			complain("warning: %s has other hard links, and only this one is hidden "
			         "from "
			         "the command",
			         path);
	}
	return 0;
}
