/* What Postern knows of a container. None of it comes from a place that the container can write. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "util/error.h"

#define POLICY_KEY "postern.policy" /* of the label, and of the annotation */
#define CONTAINER_LABEL "container" /* its value is the container's id */
#define FULL_ID 64                  /* the length of an engine's id */

/* A list of the keys of --copy-label. It is in a request until that is sent. */
#define COPY_LABELS "copy_labels"

/* An image as its engine's store knows it. */
struct image {
	char *id;       /* NULL for a container that has no image */
	char *manifest; /* its digest, only in Docker's containerd image store */
};

/* A zeroed container is empty. Only `id` is always known. */
struct container {
	char *id, *name, *image;
	char *annotation; /* postern.policy */
	json_t *labels;   /* the engine's, which include the image's */
	pid_t pid;        /* of its init, or zero */
	json_t *engine;   /* the names that its engine serves, as the API takes them */
	char *bundle;
	char *folder; /* that Docker or Podman has for it, until it is removed */
	bool is_podman;
	struct image stored_image;
};

/* Asks Docker and Podman about a container. "docker:NAME" or "podman:NAME" asks only one. */
int container_find(const char *name, struct container *container, struct error *error);

/* The same for one that must be running, and with the names that its engine serves. */
int container_inspect(const char *name, struct container *container, struct error *error);

/* Visits every container of both engines. A failure of one engine does not hide the other's. */
typedef int container_visitor(const struct container *container, void *context,
                              struct error *error);
int container_each(container_visitor *visit, void *context, struct error *error);

/* Replaces each { "container": NAME } in the "targets" of a request for a sandbox by that running
 * container's cgroup. The request also gets the container's name, labels and engine, where it has
 * none of its own. With `choose`, the containers choose the policy as at a start, and must agree.
 */
int container_resolve_targets(json_t *request, bool choose, struct error *error);

/* Reads a runtime's state, and the bundle that it names. Call this only before the container has
 * started, since from then on it can write to some of these files. */
int container_from_state(const json_t *state, struct container *container, struct error *error);

/* The same before the runtime's `create`, when there is no process yet. */
int container_from_bundle(const char *id, const char *bundle, const json_t *config,
                          struct container *container, struct error *error);

/* Finds the cgroup that the engine made for the container. Its init may have moved to a child
 * cgroup. */
int container_cgroup(const struct container *container, char **path, struct error *error);

/* Returns the container's name, or else its short id. The caller frees it. */
NOT_NULL char *container_display_name(const struct container *container);

/* Adds its labels to a request for a sandbox, where that has none with the same key, and its folder
 * to "keep". */
void container_add_to_request(const struct container *container, json_t *request);

void container_release(struct container *container); /* for AUTO() */

/* Helpers for container_inspect() and container_from_state(). */

/* Takes what `inspect` prints, which is also what Docker stores. Either may be NULL. */
void container_note_settings(struct container *container, const json_t *settings,
                             const json_t *host_config);

/* Reads Docker's own record of the container, in ROOT/containers/ID. */
int container_read_docker(struct container *container, const char *folder, struct error *error);

void container_note_host(struct container *container, const char *name, const char *address);
void container_note_search(struct container *container, const char *domain);
void container_note_resolver(struct container *container, const char *address);
