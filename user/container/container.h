/* What Postern knows of a container. None of it comes from a place that the container can write. */
#pragma once

#include <sys/types.h>

#include "util/error.h"

#define CONTAINER_LABEL "container" /* its value is the container's id */

/* A zeroed container is empty. Only `id` and `pid` are always known. */
struct container {
	char *id, *name, *image;
	char *policy;   /* the annotation postern.policy */
	pid_t pid;      /* of its init */
	json_t *engine; /* the names that its engine serves, as the API takes them */
};

/* Asks Docker and Podman about a running container, or just one: "docker:NAME", "podman:NAME". */
int container_inspect(const char *name, struct container *container, struct error *error);

/* From a runtime's state, and the bundle that it names. Only before the container has started:
 * from then on it can write to some of these files. */
int container_from_state(const json_t *state, struct container *container, struct error *error);

/* The cgroup that the engine made for it. The init may have moved further down. */
int container_cgroup(const struct container *container, char **path, struct error *error);

/* Its name, or else its id as the engines shorten it. The caller frees it. */
NOT_NULL char *container_title(const struct container *container);

NOT_NULL json_t *container_labels(const struct container *container);

void container_release(struct container *container); /* for AUTO() */

/* For the two sources above. */

/* Takes what `inspect` prints, which is also what Docker stores. Either may be NULL. */
void container_note_settings(struct container *container, const json_t *settings,
                             const json_t *host_config);
void container_note_host(struct container *container, const char *name, const char *address);
void container_note_search(struct container *container, const char *domain);
void container_note_resolver(struct container *container, const char *address);
