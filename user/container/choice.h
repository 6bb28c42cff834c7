/* Chooses a container's policy. The first of these that it has counts: the policy of an earlier
 * `reload -p`, its label postern.policy, its annotation postern.policy, and the request's own. */
#pragma once

#include "container/container.h"

/* Changes the "policy" of a request for a sandbox, and sets its label "policy" and its "read_as" to
 * go with that. Fails if the label may be the image's own, or names no policy. */
int container_choose_policy(const struct container *container, json_t *request,
                            struct error *error);

/* Whether it has the label or the annotation, from whomever. */
bool container_names_policy(const struct container *container);
