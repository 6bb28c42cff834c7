/* Reloads a sandbox when its files change. They are polled, by path, so it makes no difference
 * whether a change is a write, a rename or a swapped link. */
#pragma once

#include "sandbox/core/registry.h"

/* Takes the files as they are now for the ones that were read, unless any has changed since the
 * reading began, by the calendar. */
void watch_note_files(struct sandbox *sandbox, __u64 began);

void watch_poll(struct sandbox *sandbox);
