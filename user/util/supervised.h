/* A child process that is started again whenever it ends, after a pause that backs off. */
#pragma once

#include <event2/event.h>
#include <stdbool.h>

struct supervised;

struct supervised_callbacks {
	/* Calls supervised_spawn(), and returns its result or an earlier failure. */
	int (*start)(void *context, struct supervised *child);

	/* The child has ended, or could not be started. This is called from the loop. */
	void (*ended)(void *context, const char *why);

	void *context;
};

struct supervised *supervised_start(struct event_base *loop, const char *name,
                                    const struct supervised_callbacks *callbacks);

/* The child gets `fds` as its descriptors, from zero on, and no others. Its standard error is a
 * pipe instead, which is read when it ends. It has a session of its own if it is `detached`.
 * Returns its pid, or a negative errno. */
pid_t supervised_spawn(struct supervised *child, const char *path, char *const argv[],
                       const int *fds, int count, bool detached);

/* From now on the child gets this process's environment, and its standard error from `fds`. */
void supervised_inherit(struct supervised *child);

/* Kills the child. `ended` follows with this reason, which is a constant or NULL. */
void supervised_kill(struct supervised *child, const char *why);

/* Both take NULL. The first kills and reaps the child, and the second leaves it running. */
void supervised_stop(struct supervised *child);
void supervised_abandon(struct supervised *child);
