/* What the files behind pods.h know of the node's pods, and the queue of those to look at. */
#pragma once

#include <linux/types.h>
#include <sys/queue.h>

#include "kubernetes/pods.h"
#include "util/table.h"

struct pod {
	struct pods *pods;
	struct pod_record record;
	json_t *object; /* NULL until the cluster is listed */
	json_t *links;  /* the indexes of the veths that are known to be attached, or NULL */
	bool deleted;
	bool verified; /* its sandbox is known to exist, and the record to be true */
	bool behind;   /* the last visit left it otherwise than its policies say */
	bool reduced;  /* it has the ruling's reduced source, since the daemon refuses the whole */
	__u64 ahead_until, missing_since, release_at, changed_at;

	bool queued;
	TAILQ_ENTRY(pod) queue;
	struct event *timer;
	unsigned failures;
	char *reported; /* the failure that was last told */
};

struct pods {
	struct pods_setup setup;
	struct cluster *cluster;
	char *cgroup_root;
	struct table by_uid, fetches;
	TAILQ_HEAD(, pod) due;
	struct task *task;
	struct event *link_check;
};

struct pod *pod_find(const struct pods *pods, const char *uid);

/* Finds or adds the pod that an object of the API describes. */
struct pod *pod_of(struct pods *pods, const json_t *object);

/* Takes over the record. `context` is the table. */
void pod_add(void *context, const struct pod_record *record);
void pod_free(void *context);

void pod_set_object(struct pod *pod, const json_t *object);

/* Has the pod looked at soon, or after the pause. */
void pod_enqueue(struct pod *pod);
void pod_revisit(struct pod *pod, __u64 pause);
