#include "sandbox/watch.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "shared/siphash.h"

/* A hash of the files' inodes, sizes and ctimes, which is the same in every daemon.
 * `latest` gets the time of the latest change. */
static __u64 signature(const struct sandbox *sandbox, __u64 *latest)
{
	const struct policy *policy = sandbox->rules->policy;
	struct siphash state;

	*latest = 0;
	siphash_start(&state, kernel_of(sandbox)->settings()->name_key);
	for (size_t i = 0; i < policy->file_count; i++) {
		struct stat info = { 0 };

		stat(policy->files[i], &info);

		__u64 changed = info.st_ctim.tv_sec * SECOND + info.st_ctim.tv_nsec;

		siphash_add(&state, info.st_ino);
		siphash_add(&state, info.st_size);
		siphash_add(&state, changed);
		*latest = changed > *latest ? changed : *latest;
	}
	return siphash_finish(&state);
}

/* The first half of a file can be a valid policy that lacks its `deny`. The kernel refuses a read
 * lease on a file that someone has open for writing. */
static bool is_being_written(const struct policy *policy)
{
	for (size_t i = 0; i < policy->file_count; i++) {
		AUTO_CLOSE int fd =
			open(policy->files[i], O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);

		if (fd >= 0 && fcntl(fd, F_SETLEASE, F_RDLCK) < 0 && errno == EAGAIN)
			return true;
	}
	return false;
}

void watch_note_files(struct sandbox *sandbox, __u64 read_at)
{
	__u64 latest, now = sandbox->watched ? signature(sandbox, &latest) : 0;

	sandbox->notes->files_signature = now && latest < read_at ? now : 0;
	sandbox->files_tried = 0;
}

void watch_poll(struct sandbox *sandbox)
{
	if (!sandbox->watched || sandbox->changes)
		return;

	const struct policy *policy = sandbox->rules->policy;
	__u64 latest, before = sandbox->files_seen;

	sandbox->files_seen = signature(sandbox, &latest);
	if (sandbox->files_seen == sandbox->notes->files_signature ||
	    sandbox->files_seen == sandbox->files_tried || sandbox->files_seen != before ||
	    is_being_written(policy))
		return;

	/* This is not kept in the notes, so the next daemon finds a broken file again. */
	sandbox->files_tried = sandbox->files_seen;
	sandbox_change(sandbox, &(struct change_request){ .kind = CHANGE_RELOAD,
	                                                  .quiet_if_unchanged = true });
}
