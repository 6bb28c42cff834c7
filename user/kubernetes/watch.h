/* A cache of one kind of object, kept by list and watch. It retries for ever, with back-off. */
#pragma once

#include "kubernetes/api.h"

struct kube_watch;

struct kube_watch_spec {
	const char *path;           /* of the collection, such as /api/v1/pods */
	const char *field_selector; /* or NULL */
	bool metadata_only;

	/* List the newest state after every failure, and not only at first. */
	bool consistent;

	/* Makes what is kept of an object, which must include its name and namespace. */
	json_t *(*trim)(const json_t *object);

	/* What is kept has changed. `before` is NULL for a new object, and `after` for a deleted
	 * one. An object that is replaced by another of its name is first deleted. */
	void (*changed)(void *context, const json_t *before, const json_t *after);

	/* kube_watch_is_current() has changed. May be NULL. */
	void (*state_changed)(void *context);
	void *context;
};

/* The strings in `spec` must outlive the watch. The callbacks come from the loop, and must not
 * stop it. */
NOT_NULL struct kube_watch *kube_watch_start(struct kube *kube, const struct kube_watch_spec *spec);
void kube_watch_stop(struct kube_watch *watch);

/* True while the cache is complete and follows the server. */
bool kube_watch_is_current(const struct kube_watch *watch);

/* Why it is not. */
NOT_NULL const char *kube_watch_problem(const struct kube_watch *watch);

/* The cache, by object_key(). Do not change it. */
json_t *kube_watch_objects(const struct kube_watch *watch);
