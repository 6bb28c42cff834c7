/* Reloads a sandbox when its files change. They are polled, by path, so it makes no difference
 * whether a change is a write, a rename or a swapped link. Sandboxes with the same files share one
 * poll. */
#pragma once

#include "sandbox/core/registry.h"

void watches_start(struct sandbox_manager *manager);
void watches_stop(struct sandbox_manager *manager);

/* Polls the next few sets of files. Once a change has settled, their sandboxes go on
 * DUE_FILES_CHECK. */
void watches_poll(struct sandbox_manager *manager);

/* Starts to watch the files of the sandbox's present policy, if it is to watch any. */
void watch_follow(struct sandbox *sandbox);
void watch_forget(struct sandbox *sandbox);

/* Follows the files, and remembers their present state as the one that was read. If any has changed
 * since `read_at`, a time of CLOCK_REALTIME, it remembers nothing, so the next poll reloads. */
void watch_note_files(struct sandbox *sandbox, __u64 read_at);

/* Begins a reload that no caller waits for. Only a few should be unfinished at once, because the
 * changes that callers ask for queue behind them. */
void watch_reload(struct sandbox *sandbox, bool quiet_if_unchanged);
bool watches_are_busy(const struct sandbox_manager *manager);

/* Reloads the sandbox, unless it has read or tried the files as they were last polled. */
void watch_check(struct sandbox *sandbox);
