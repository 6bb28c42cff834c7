/* Reading a Kubernetes object. */
#pragma once

#include "util/alloc.h"

#define KUBE_GROUP "postern.internal"

/* The value at a path such as "status.phase", or NULL. */
json_t *object_at(const json_t *object, const char *path);

/* The string there, or "". */
NOT_NULL const char *object_text(const json_t *object, const char *path);

/* NAMESPACE/NAME, or NAME if it has no namespace. */
NOT_NULL char *object_key(const json_t *object);

/* A new object with only those paths. The list ends with NULL. */
json_t *object_pick(const json_t *object, const char *const *paths);

/* The present, as the API writes times. */
json_t *object_time_now(void);
