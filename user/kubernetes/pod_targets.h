/* Finds a pod on its node: its cgroup, and the host's side of its veths. */
#pragma once

#include <stdbool.h>

#include "util/error.h"

/* The pod's cgroup below `root`, under the kubelet's cgroupfs or systemd driver, or NULL. `hint` is
 * what the runtime says, or NULL. The caller frees the result. */
char *pod_find_cgroup(const char *root, const char *uid, const char *hint);

/* 1, 0 or a negative errno. */
int pod_has_processes(const char *cgroup);

/* Each adds to `links` the indexes of the host's devices that it finds and that are not there. */
int pod_links_of_netns(int netns, json_t *links, struct error *error);
int pod_links_of_cgroup(const char *cgroup, json_t *links, struct error *error);
int pod_links_of_result(const json_t *interfaces, json_t *links, struct error *error);

/* The names of those that still exist. */
int pod_link_names(const json_t *links, json_t **names, struct error *error);
