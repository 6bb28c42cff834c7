#include "sandbox/watch.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "sandbox/core/worklist.h"
#include "shared/siphash.h"
#include "util/task.h"

#define POLLS_PER_TICK 256
#define MAX_RELOADS 16

/* One set of files, and the sandboxes that watch it. */
struct watch {
	__u64 key;              /* a hash of the paths */
	struct table sandboxes; /* by id; never empty */
	__u64 seen;             /* the files' signature at the last poll */
	bool pending;           /* some sandbox may not have read that yet */
	TAILQ_ENTRY(watch) in_turn;
};

struct watches {
	struct table by_key;
	TAILQ_HEAD(, watch) turns;
	size_t reloads; /* unfinished ones */
};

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

void watches_start(struct sandbox_manager *manager)
{
	manager->watches = xalloc(sizeof(*manager->watches));
	TAILQ_INIT(&manager->watches->turns);
}

void watches_stop(struct sandbox_manager *manager)
{
	table_clear(&manager->watches->by_key, NULL);
	free(TAKE(manager->watches));
}

static __u64 key_of(const struct policy *policy)
{
	__u64 parts[2] = { 0 };

	for (size_t i = 0; i < policy->file_count; i++) {
		parts[1] = hash_bytes(policy->files[i], strlen(policy->files[i]));
		parts[0] = hash_bytes(parts, sizeof(parts));
	}
	return parts[0];
}

void watch_forget(struct sandbox *sandbox)
{
	struct watches *watches = sandbox->manager->watches;
	struct watch *watch = TAKE(sandbox->watch);

	if (!watch)
		return;
	table_remove(&watch->sandboxes, &sandbox->subject.id, sizeof(sandbox->subject.id));
	if (watch->sandboxes.count)
		return;
	TAILQ_REMOVE(&watches->turns, watch, in_turn);
	table_clear(&watch->sandboxes, NULL);
	free(table_remove(&watches->by_key, &watch->key, sizeof(watch->key)));
}

void watch_follow(struct sandbox *sandbox)
{
	struct watches *watches = sandbox->manager->watches;

	watch_forget(sandbox);
	if (!sandbox->watched)
		return;

	__u64 key = key_of(sandbox->rules->policy);
	struct watch *watch = table_get(&watches->by_key, &key, sizeof(key));

	if (!watch) {
		watch = xmemdup(&(struct watch){ .key = key }, sizeof(*watch));
		table_put(&watches->by_key, &key, sizeof(key), watch);
		TAILQ_INSERT_TAIL(&watches->turns, watch, in_turn);
	}
	table_put(&watch->sandboxes, &sandbox->subject.id, sizeof(sandbox->subject.id), sandbox);
	watch->pending |= watch->seen != sandbox->notes->files_signature;
	sandbox->watch = watch;
}

void watch_note_files(struct sandbox *sandbox, __u64 read_at)
{
	__u64 latest, now = sandbox->watched ? signature(sandbox, &latest) : 0;

	sandbox->notes->files_signature = now && latest < read_at ? now : 0;
	sandbox->files_tried = 0;
	watch_follow(sandbox);
}

/* A change has settled when two polls in a row agree. */
static void poll_files(struct watch *watch)
{
	struct sandbox *sandbox = table_next(&watch->sandboxes, &(struct table_cursor){ 0 });
	__u64 latest, before = watch->seen;

	watch->seen = signature(sandbox, &latest);
	watch->pending |= watch->seen != before;
	if (!watch->pending || watch->seen != before || is_being_written(sandbox->rules->policy))
		return;
	watch->pending = false;
	table_foreach(&watch->sandboxes, sandbox)
		worklist_add(sandbox, DUE_FILES_CHECK);
}

void watches_poll(struct sandbox_manager *manager)
{
	struct watches *watches = manager->watches;

	for (size_t i = 0; i < watches->by_key.count && i < POLLS_PER_TICK; i++) {
		struct watch *watch = TAILQ_FIRST(&watches->turns);

		TAILQ_REMOVE(&watches->turns, watch, in_turn);
		TAILQ_INSERT_TAIL(&watches->turns, watch, in_turn);
		poll_files(watch);
	}
}

static void on_reloaded(int result, json_t *report, const struct error *error, void *context)
{
	struct sandbox_manager *manager = context;

	(void)result, (void)error;
	json_decref(report);
	manager->watches->reloads--;
	task_schedule(manager->worklist_task);
}

void watch_reload(struct sandbox *sandbox, bool quiet_if_unchanged)
{
	sandbox->manager->watches->reloads++;
	sandbox_change(sandbox, &(struct change_request){ .kind = CHANGE_RELOAD,
	                                                  .quiet_if_unchanged = quiet_if_unchanged,
	                                                  .done = on_reloaded,
	                                                  .context = sandbox->manager });
}

bool watches_are_busy(const struct sandbox_manager *manager)
{
	return manager->watches->reloads >= MAX_RELOADS;
}

void watch_check(struct sandbox *sandbox)
{
	struct watch *watch = sandbox->watch;

	if (!watch || watch->seen == sandbox->notes->files_signature ||
	    watch->seen == sandbox->files_tried)
		return;
	if (sandbox->changes) {
		watch->pending = true;
		return;
	}
	/* This is not kept in the notes, so the next daemon finds a broken file again. */
	sandbox->files_tried = watch->seen;
	watch_reload(sandbox, true);
}
