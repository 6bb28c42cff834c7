#include "launch/policy_files.h"

#include <libgen.h>
#include <string.h>
#include <unistd.h>

#include "util/mounts.h"
#include "util/path_walk.h"

static int ignore_step(const struct path_step *step, void *context, struct error *error)
{
	(void)step, (void)context, (void)error;
	return 0;
}

/* Returns NULL if it is missing. */
static struct path_step *directory_of(const char *file)
{
	AUTO(path_step_release) struct path_step *last = NULL;
	AUTO_FREE char *copy = xstrdup(file);
	struct error error;

	return path_walk(dirname(copy), ignore_step, NULL, &last, &error) ? NULL : TAKE(last);
}

/* The files, and then what those that are symbolic links lead to. */
static json_t *with_targets(const json_t *files)
{
	json_t *all = json_deep_copy(files);
	const json_t *file;
	struct stat info;
	size_t i;

	json_array_foreach(files, i, file) {
		AUTO_FREE char *real = realpath(json_string_value(file), NULL);

		if (real && !lstat(json_string_value(file), &info) && S_ISLNK(info.st_mode))
			json_array_append_new(all, json_string_nocheck(real));
	}
	return all;
}

/* In a linked work tree or a submodule, .git is a file. */
static bool is_work_tree(const struct path_step *directory)
{
	struct stat info;

	return !fstatat(directory->fd, ".git", &info, 0) &&
	       (S_ISREG(info.st_mode) || !fstatat(directory->fd, ".git/HEAD", &info, 0));
}

void policy_files_warn_of_git(const json_t *files)
{
	AUTO_JSON json_t *all = with_targets(files);
	const json_t *file;
	size_t i;

	json_array_foreach(all, i, file) {
		AUTO(path_step_release)
		struct path_step *directory = directory_of(json_string_value(file));

		for (const struct path_step *top = directory; top; top = top->parent) {
			if (!is_work_tree(top))
				continue;
			complain(
				"warning: %s is in the git work tree %s, and read-only to the "
				"command, so a checkout, merge or stash that changes it will fail "
				"('Device or resource busy' or 'Read-only file system'); run those "
				"outside, or use a copy of the policy outside the work tree",
				json_string_value(file), top->path);
			return;
		}
	}
}

static bool holds(const struct path_step *directory, const char *path)
{
	AUTO_FREE char *real = realpath(path, NULL);

	return !directory->parent || (real && path_below(real, directory->path));
}

void policy_files_add_directories(const json_t *files, const struct launch *launch)
{
	AUTO_JSON json_t *all = with_targets(files), *seen = json_object();
	const json_t *file;
	size_t i;

	json_array_foreach(all, i, file) {
		AUTO(path_step_release)
		struct path_step *directory = directory_of(json_string_value(file));

		if (!directory || !path_may_write(directory, launch->identity->uid) ||
		    json_object_get(seen, directory->path))
			continue;
		json_object_set_new_nocheck(seen, directory->path, json_true());
		if (directory->info.st_mode & S_ISVTX || holds(directory, ".") ||
		    holds(directory, launch_home(launch)))
			complain("warning: the command can write in %s, so --watch takes %s "
			         "only if it is saved in place, which many editors do not do; give "
			         "the policy a directory of its own, such as .postern/",
			         directory->path, json_string_value(file));
		else
			json_array_append_new(launch->directories,
			                      json_string_nocheck(directory->path));
	}
}

int policy_files_guard(const json_t *files, const struct launch *launch, struct file_guard *guard,
                       struct error *error)
{
	AUTO_JSON json_t *read_only = json_deep_copy(files);

	json_array_extend(read_only, launch->directories);
	return file_guard_start(guard, launch->identity->uid, read_only, error);
}

void policy_files_report(const json_t *files, const struct file_guard *guard)
{
	const json_t *file;
	struct error error;
	size_t i;

	json_array_foreach(files, i, file)
		if (file_guard_check(guard, json_string_value(file), &error))
			complain("%s; check it before you use it again", error.text);
}
