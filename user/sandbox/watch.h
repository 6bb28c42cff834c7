/* Reloads a sandbox when its files change. They are polled, by path, so it makes no difference
 * whether a change is a write, a rename or a swapped link. */
#pragma once

#include "sandbox/core/registry.h"

/* Remembers the files' present state as the one that was read. If any has changed since `read_at`,
 * a time of CLOCK_REALTIME, it remembers nothing, so the next poll reloads. */
void watch_note_files(struct sandbox *sandbox, __u64 read_at);

void watch_poll(struct sandbox *sandbox);
