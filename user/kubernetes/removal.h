/* Takes Postern off a node, in this order. Each step may be repeated. */
#pragma once

#include "kubernetes/cni_install.h"

/* Blocks for a moment, while the runtime reads its configuration again. */
int removal_of_plugin(const struct cni_setup *cni, struct error *error);

/* Ends the pods' sandboxes, which needs the daemon. `others` tells whether the node has more. */
int removal_of_sandboxes(bool *others, struct error *error);

/* After the daemon has stopped. With `others`, the daemon's own state and log stay. */
int removal_of_state(bool others, struct error *error);

/* Last of all: node.lock, and the two folders if they are empty. */
void removal_of_folders(void);
