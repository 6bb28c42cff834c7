/* Queues of the sandboxes that need some work, so that no event has to visit them all. A sandbox is
 * in each at most once. upkeep.c does the work. */
#pragma once

#include "sandbox/core/registry.h"

void worklists_init(struct sandbox_manager *manager);

/* A sandbox that is in the list already keeps its place. */
void worklist_add(struct sandbox *sandbox, enum worklist list);
void worklist_add_first(struct sandbox *sandbox, enum worklist list);

/* Adds every sandbox, the newest first. */
void worklist_add_all(struct sandbox_manager *manager, enum worklist list);

/* Puts that many of the newest sandboxes at the head, wherever they were. */
void worklist_put_newest_first(struct sandbox_manager *manager, enum worklist list, size_t count);

void worklist_remove(struct sandbox *sandbox, enum worklist list);
void worklist_remove_everywhere(struct sandbox *sandbox);

/* Removes the first sandbox. NULL if there is none. */
struct sandbox *worklist_take(struct sandbox_manager *manager, enum worklist list);

/* Moves the first `limit` sandboxes. */
void worklist_move(struct sandbox_manager *manager, enum worklist from, enum worklist to,
                   size_t limit);
