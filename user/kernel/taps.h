/* The tap behind another process's descriptor. */
#pragma once

#include <net/if.h>

#include "util/process.h"

struct tap {
	char name[IF_NAMESIZE];
	int netns; /* the caller closes it */
};

/* Gives -ENOTTY if the file is no tun or tap device, is attached to none, or has been closed. Gives
 * -EMEDIUMTYPE for a macvtap or an ipvtap, whose frames pass no device on which to hook them. Any
 * other error means that the file may be a tap. */
int tap_of_file(const struct process_file *file, struct tap *tap);
