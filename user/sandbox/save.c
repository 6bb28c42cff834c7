#include "sandbox/save.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "policy/diff.h"
#include "policy/edit.h"
#include "policy/grant.h"
#include "sandbox/gateway/asks.h"
#include "util/file.h"
#include "util/path_walk.h"
#include "util/rights.h"
#include "util/text.h"

#define ACCESS_ACL "system.posix_acl_access"

struct saving {
	const struct save_target *target;
	const struct path_step *file;
	const char *text; /* as the file had it */
	struct insertion insertion;
	int result;
};

static bool is_mounted_by_a_run(const struct sandbox_manager *manager, const char *path)
{
	const struct sandbox *each;

	table_foreach(&manager->by_id, each)
		for (size_t i = 0;
		     each->runner.pid && each->rules && i < each->rules->policy->file_count; i++)
			if (file_is_same(path, each->rules->policy->files[i]))
				return true;
	return false;
}

int save_target_of(const struct sandbox *sandbox, struct save_target *target, struct error *error)
{
	const char *path = asks_policy_file(sandbox);

	if (!path)
		return fail(error, EINVAL,
		            "its policy has no file to save in; approve it for a while instead");
	*target = (struct save_target){ xstrdup(path), json_deep_copy(sandbox->read_as),
		                        is_mounted_by_a_run(sandbox->manager, path) };
	return 0;
}

void save_target_clear(struct save_target *target)
{
	free(target->path);
	json_decref(target->rights);
}

bool save_adds_only(const struct policy *old, const struct policy *new, const struct rule *rule)
{
	AUTO(policy_release) struct policy *before = NULL, *after = NULL;
	struct error ignored;

	if (policy_without_grants(old, &before, &ignored) ||
	    policy_without_grants(new, &after, &ignored))
		return false;

	AUTO_JSON json_t *difference = policy_difference(before, after);
	AUTO_JSON json_t *expected = json_sprintf("allow %s", rule->text);
	const json_t *added = json_object_get(difference, "added");

	return !json_array_size(json_object_get(difference, "removed")) &&
	       json_array_size(added) == (json_equal(json_array_get(added, 0), expected) ? 1U : 0);
}

/* Writing, with the owner's rights */

static int copy_attributes(int from, int to)
{
	AUTO_FREE char *names = xalloc(XATTR_LIST_MAX), *value = xalloc(XATTR_SIZE_MAX);
	ssize_t size = flistxattr(from, names, XATTR_LIST_MAX);

	if (size < 0)
		return errno == EOPNOTSUPP ? 0 : -errno;
	/* The directory may have handed down an ACL that the old file lacks. */
	if (fremovexattr(to, ACCESS_ACL) && errno != ENODATA && errno != EOPNOTSUPP)
		return -errno;
	for (const char *name = names; name < names + size; name += strlen(name) + 1) {
		ssize_t length = fgetxattr(from, name, value, XATTR_SIZE_MAX);

		if (length < 0 || fsetxattr(to, name, value, length, 0))
			return -errno;
	}
	return 0;
}

/* Fails, and changes nothing, unless the new file can be like the old one in all but its text. */
static int replace(const struct path_step *file, int old, const char *text)
{
	const char *name = strrchr(file->path, '/') + 1;
	AUTO_FREE char *draft = xasprintf(".postern-%d.new", gettid());
	int directory = file->parent->fd;
	AUTO_CLOSE int fd = openat(directory, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

	if (fd < 0)
		return -errno;

	int result = file_write_fd(fd, text, strlen(text)) ?: copy_attributes(old, fd);

	if (!result && (fchown(fd, file->info.st_uid, file->info.st_gid) ||
	                fchmod(fd, file->info.st_mode & ALLPERMS) || fsync(fd) ||
	                renameat(directory, draft, directory, name)))
		result = -errno;
	if (result)
		unlinkat(directory, draft, 0);
	return result;
}

/* One write, for which the room is reserved first. If it fails even so, the old text goes back. */
static int overwrite(int fd, const char *old, const char *text, size_t offset)
{
	size_t size = strlen(text), old_size = strlen(old);

	if (fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, size) && errno != EOPNOTSUPP)
		return -errno;

	ssize_t written = pwrite(fd, text + offset, size - offset, offset);
	int result = written < 0 ? -errno : (size_t)written < size - offset ? -ENOSPC : 0;

	if (result &&
	    (pwrite(fd, old + offset, old_size - offset, offset) < 0 || ftruncate(fd, old_size)))
		return -errno;
	return result ?: fsync(fd) ? -errno : 0;
}

/* The file is opened by its path, so that the rights to each directory count too. */
static int write_file(const struct saving *saving)
{
	const struct path_step *file = saving->file;
	AUTO_CLOSE int fd =
		open(file->path, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	AUTO_FREE char *edited = edit_apply(saving->text, &saving->insertion), *now = NULL;
	struct stat info;
	size_t size;

	if (fd < 0 || fstat(fd, &info))
		return -errno;
	if (info.st_dev != file->info.st_dev || info.st_ino != file->info.st_ino)
		return -EBUSY;

	int result = file_read_fd(fd, POLICY_MAX_BYTES, &now, &size);

	if (result || size != strlen(saving->text) || strcmp(now, saving->text) != 0)
		return result ?: -EBUSY;
	if (!saving->target->mounted && info.st_nlink == 1 && !replace(file, fd, edited))
		return 0;
	return overwrite(fd, saving->text, edited, saving->insertion.offset);
}

static void write_with_rights(void *context)
{
	struct saving *saving = context;

	saving->result = write_file(saving);
}

/* Whose rights */

/* Whoever owns a directory or a link on the way can choose where the path leads. */
struct path_owners {
	uid_t user; /* the one besides root, or zero */
	bool several;
};

static int note_owner(const struct path_step *step, void *context, struct error *error)
{
	struct path_owners *owners = context;
	uid_t owner = step->info.st_uid;

	(void)error;
	owners->several |= owner && owners->user && owner != owners->user;
	owners->user = owner ?: owners->user;
	return 0;
}

/* Those of the user who gave the policy. If that was root, those of the file's owner. */
static json_t *choose_rights(const struct save_target *target, const struct stat *file,
                             const struct path_owners *owners)
{
	if (json_integer_value(json_object_get(target->rights, "uid")))
		return json_incref(target->rights);
	if (owners->several || owners->user != file->st_uid)
		return NULL;
	return json_pack("{s:I, s:I}", "uid", (json_int_t)file->st_uid, "gid",
	                 (json_int_t)file->st_gid);
}

int save_rule(const struct save_target *target, const struct rule *rule, struct error *error)
{
	AUTO(path_step_release) struct path_step *file = NULL;
	AUTO_FREE char *text = NULL;
	struct path_owners owners = { 0 };
	int result = path_walk(target->path, note_owner, &owners, &file, error);

	if (result)
		return result;

	AUTO_JSON json_t *rights = choose_rights(target, &file->info, &owners);

	if (!rights)
		return fail(error, EINVAL,
		            "cannot save in %s: a directory or link on the way there belongs to "
		            "another user than the file does; add the rule yourself",
		            target->path);
	result = file_read_regular(file->fd, POLICY_MAX_BYTES, &text);
	if (result)
		return fail(error, -result, "cannot read %s: %m", target->path);

	struct saving saving = { target, file, .text = text };

	result = edit_add_rule(target->path, text, rule, &saving.insertion, error);
	if (result || !saving.insertion.text)
		return result;
	result = rights_call(rights, write_with_rights, &saving) ?: saving.result;
	free(saving.insertion.text);
	if (result)
		return fail(error, EINVAL,
		            "cannot save in %s as uid %lld: %s; add the rule yourself",
		            target->path, json_integer_value(json_object_get(rights, "uid")),
		            result == -EBUSY ? "it has just changed" : strerror(-result));
	return 0;
}
