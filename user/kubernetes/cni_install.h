/* Puts the CNI plugin on the node, keeps it in the network configuration, and removes it. */
#pragma once

#include <event2/event.h>
#include <stdbool.h>

#include "util/error.h"

struct cni_setup {
	const char *program;            /* the plugin to copy */
	const char *bin_dir, *conf_dir; /* the runtime's */
	const json_t *exempt;           /* the names of namespaces */
	bool drop_in;                   /* the runtime loads plugins from CONF_DIR/NETWORK/ */
};

/* Copies the program, then adds the entry to the configuration that the runtime uses. It writes
 * only what differs. -EAGAIN means that there is no configuration yet. */
int cni_install(const struct cni_setup *setup, struct error *error);

/* Removing takes two steps, between which the runtime must have read its configuration again. The
 * first returns how many files it changed. */
int cni_remove_entries(const struct cni_setup *setup, struct error *error);
int cni_remove_program(const struct cni_setup *setup, struct error *error);

/* Installs now, and again whenever either folder changes. `setup` must outlive the keeper. */
struct cni_keeper *cni_keeper_start(struct event_base *loop, const struct cni_setup *setup);
void cni_keeper_stop(struct cni_keeper *keeper); /* NULL is fine */

/* The plugin is installed, or will be as soon as the main CNI has written its configuration. */
bool cni_keeper_is_content(const struct cni_keeper *keeper);
