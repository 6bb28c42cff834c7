/* What Postern knows of a container. None of it comes from a place that the container can write. */
#pragma once

#include <sys/types.h>

#include "util/error.h"

#define POLICY_ANNOTATION "postern.policy"
#define CONTAINER_LABEL "container" /* its value is the container's id */

/* A zeroed container is empty. Only `id` and `pid` are always known. */
struct container {
	char *id, *name, *image;
	char *policy;   /* the annotation postern.policy */
	pid_t pid;      /* of its init */
	json_t *engine; /* the names that its engine serves, as the API takes them */
};

/* Asks Docker and Podman about a running container. "docker:NAME" or "podman:NAME" asks only
 * one. */
int container_inspect(const char *name, struct container *container, struct error *error);

/* Adds such a container's cgroup to the "targets" of a request for a sandbox. The request also gets
 * the container's name, labels and engine, where it has none of its own. */
int container_add_target(json_t *request, const char *name, struct error *error);

/* Reads a runtime's state, and the bundle that it names. Call this only before the container has
 * started, since from then on it can write to some of these files. */
int container_from_state(const json_t *state, struct container *container, struct error *error);

/* Finds the cgroup that the engine made for the container. Its init may have moved to a child
 * cgroup. */
int container_cgroup(const struct container *container, char **path, struct error *error);

/* Returns the container's name, or else its short id. The caller frees it. */
NOT_NULL char *container_display_name(const struct container *container);

NOT_NULL json_t *container_labels(const struct container *container);

void container_release(struct container *container); /* for AUTO() */

/* Helpers for container_inspect() and container_from_state(). */

/* Takes what `inspect` prints, which is also what Docker stores. Either may be NULL. */
void container_note_settings(struct container *container, const json_t *settings,
                             const json_t *host_config);
void container_note_host(struct container *container, const char *name, const char *address);
void container_note_search(struct container *container, const char *domain);
void container_note_resolver(struct container *container, const char *address);
