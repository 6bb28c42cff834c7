/* The root half of `postern ui`. It reads nothing from the network. It tells its jail which clients
 * may connect, and passes to the daemon only the requests that the console needs. */
#pragma once

#include <linux/types.h>
#include <stdbool.h>

#include "util/error.h"

/* Prints the link, and serves until SIGINT or SIGTERM. With a port of zero it takes a free one. */
int console_run(__u16 port, bool read_only, struct error *error);
