/* A jail is a child process for code that parses untrusted input. It is a fresh exec of this
 * program, with a uid of its own, no capabilities, an empty root and a seccomp allow-list. It dies
 * with its parent, and is started again whenever it ends.
 *
 * Two SOCK_SEQPACKET sockets join them. The parent sends jobs on one. On the other, the child sends
 * calls, and blocks for the answers to those that have one. The parent never blocks. */
#pragma once

#include <event2/event.h>
#include <seccomp.h>
#include <stdbool.h>
#include <stdint.h>

#include "util/error.h"

#define JAIL_MAX_MESSAGE 8192

/* This is the running version, even after an upgrade has replaced the file. */
#define JAIL_PROGRAM "/proc/self/exe"

/* The child's uid and gid are this plus its pid. systemd assigns nothing in that range, and it is
 * above the subordinate ids that useradd hands out. */
#define JAIL_FIRST_UID 0x70000000

/* A pid is below 2^22. HAProxy's uids are a second range of that size. */
#define JAIL_UIDS (1 << 23)

/* The child's descriptors. Its standard error is a pipe, which the parent reads when it ends. */
enum {
	JAIL_JOBS,
	JAIL_CALLS,
};

/* The parent's side, in jail.c */

struct jail;

/* These are called from the loop. */
struct jail_callbacks {
	/* The child is confined, and takes jobs. */
	void (*ready)(void *context);

	/* The call is aligned for any type, and is not to be trusted. False kills the child. */
	bool (*called)(void *context, void *call, size_t size);

	/* The child has ended, or could not be started. The next one knows nothing of its jobs. */
	void (*ended)(void *context, const char *why);

	void *context;
};

/* The child gets `name` as argv[0], by which main() has to know it. */
struct jail *jail_start(struct event_base *loop, const char *name,
                        const struct jail_callbacks *callbacks);

/* Kills and reaps the child. */
void jail_stop(struct jail *jail);

bool jail_is_ready(const struct jail *jail);

/* Both pass a copy of `fd`, unless it is negative. They kill a child whose socket is full, so the
 * caller has to bound the jobs that are unread. */
void jail_send(struct jail *jail, const void *job, size_t size, int fd);
void jail_answer(struct jail *jail, const void *answer, size_t size, int fd);

/* Kills the child. `ended` follows with this reason, which must be a constant. */
void jail_kill(struct jail *jail, const char *why);

/* Starts a child, waits until it is confined, and stops it. */
int jail_probe(const char *name, struct error *error);

/* The child's side, in jail_child.c */

/* Allows a system call if its argument, under the mask, has the value; with no mask, always. With
 * a `code`, the call fails with that errno instead. */
struct jail_syscall {
	int number, code;
	unsigned int argument;
	uint64_t mask, value;
};

/* Confines this process, or exits. Besides the list, it may use memory, clocks, random numbers,
 * epoll and the functions below. Any other system call kills it. */
void jail_enter(const char *name, const struct jail_syscall *allowed, size_t count);

/* The same confinement, for a child that outlives its parent and so has sockets of its own. */
void jail_enter_detached(const char *name, const struct jail_syscall *allowed, size_t count);

/* How many descriptors a confined process may have. */
size_t jail_max_descriptors(void);

/* These exit if the parent has gone. `fd` gets a descriptor that came along, or -1. */

/* Returns the size of the next job, for which it waits. */
size_t jail_receive(void *job, size_t capacity, int *fd);

void jail_tell(const void *call, size_t size);

/* Returns the size of the answer. `fd` may be NULL. */
size_t jail_ask(const void *call, size_t size, void *answer, size_t capacity, int *fd);
