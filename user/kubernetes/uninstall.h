/* The `uninstall` role: has the DaemonSet replace its pods with ones that take Postern off their
 * nodes, and waits until all have. */
#pragma once

#include <linux/types.h>

#include "util/error.h"

int uninstall_run(const char *namespace, const char *daemonset, __u64 wait, struct error *error);
