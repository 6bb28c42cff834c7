/* Brings the status of policies to what a caller wants, one request at a time, with retries. */
#pragma once

#include "kubernetes/policy_object.h"

struct status_queue;

/* Gives the merge patch that the policy's status needs now, or NULL. */
typedef json_t *status_patcher(void *context, const json_t *policy);

NOT_NULL struct status_queue *status_queue_new(struct kube *kube,
                                               const struct policy_watches *watches,
                                               status_patcher *patcher, void *context);
void status_queue_free(struct status_queue *queue);

/* Has the policy with this key looked at, after up to twice the delay. */
void status_queue_add(struct status_queue *queue, const char *key, unsigned delay_ms);
