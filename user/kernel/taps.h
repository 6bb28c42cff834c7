/* The tap behind another process's descriptor. */
#pragma once

#include <net/if.h>

#include "util/process.h"

struct tap {
	char name[IF_NAMESIZE];
	int netns; /* the caller closes it */
};

/* Fails with -ENOTTY if the file is no tun or tap device, or is attached to none. */
int tap_of_file(const struct process_file *file, struct tap *tap);

/* The file is a macvtap or an ipvtap, whose frames pass no device on which to hook them. */
bool tap_is_direct(const struct process_file *file);
