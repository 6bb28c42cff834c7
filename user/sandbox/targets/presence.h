/* Learns when a sandbox's targets may have gone, and puts it on DUE_TARGET_CHECK. inotify reports a
 * removed cgroup, and RTM_DELLINK a device in the daemon's namespace. Other targets are polled: a
 * netlink socket in a link's namespace would keep that alive. */
#pragma once

#include "sandbox/core/registry.h"

/* Without inotify, cgroups are polled too. */
void presence_start(struct sandbox_manager *manager);
void presence_stop(struct sandbox_manager *manager);

void presence_watch(struct sandbox *sandbox);
void presence_forget(struct sandbox *sandbox);

/* Reports that one of the sandbox's devices has been removed. */
void presence_suspect(struct sandbox *sandbox);

/* Whether the targets have to be checked again, with no notification. */
bool presence_needs_polling(const struct sandbox *sandbox);
