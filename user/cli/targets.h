/* The TARGET flags of `attach`, and what the API calls them. */
#pragma once

#include "cli/options.h"

enum {
	OPTION_CGROUP = OPTION_OWN,
	OPTION_PID,
	OPTION_UNIT,
	OPTION_CONTAINER,
	OPTION_LINK,
	OPTION_NETNS,
	OPTION_AFTER_TARGETS, /* the first number that is free again */
};

/* clang-format off */
#define TARGET_OPTIONS \
	{ "cgroup", repeatable_argument, NULL, OPTION_CGROUP }, \
	{ "pid", repeatable_argument, NULL, OPTION_PID }, \
	{ "unit", repeatable_argument, NULL, OPTION_UNIT }, \
	{ "container", repeatable_argument, NULL, OPTION_CONTAINER }, \
	{ "link", repeatable_argument, NULL, OPTION_LINK }, \
	{ "netns", repeatable_argument, NULL, OPTION_NETNS }
/* clang-format on */

#define TARGET_HELP                                                                                \
	"TARGET is any of these. All repeat, and together they make one sandbox.\n"                \
	"  --cgroup PATH       a cgroup and all below it: its directory, or its path as\n"         \
	"                      in /proc/PID/cgroup. It may be empty\n"                             \
	"  --pid PID           the whole cgroup that a process is in\n"                            \
	"  --unit UNIT         the cgroup of a systemd unit\n"                                     \
	"  --container NAME    a running container of Docker or Podman, with its veths\n"          \
	"  --link IFACE        a tap, or the host's end of a veth\n"                               \
	"  --netns PATH        after --link: the network namespace that it is in\n"

/* Adds what one flag names to the "targets" of a request. Bad usage is -EINVAL. */
int targets_add(json_t *request, int option, const char *value, struct error *error);
