/* A kernel for unit tests: maps in memory, taps that exist by name, and the real decision function.
 * Like pinned maps, its state outlives the sandbox manager that uses it. */
#pragma once

#include "kernel/ops.h"

#define FAKE_TAPS 8 /* tap0 to tap7, whose device indexes are 1 to 8 */

struct fake_kernel {
	__u64 now;
	bool tap_is_gone[FAKE_TAPS];
	__u32 hooked_by[FAKE_TAPS]; /* the id of a sandbox, or zero */
	size_t frames_sent;         /* attempts to inject one into a link */
	size_t link_checks;         /* calls that ask whether a link's hooks exist */

	int attach_error;        /* of the next link_hooks_attach() */
	int put_error;           /* of the map_put() that counts `puts_until_error` down to zero */
	size_t puts_until_error; /* zero for no failure */
	size_t gets_until_error; /* the same for map_get(), which fails with ENOMEM */
	void (*after_change)(void); /* called after each change of a map or a hook, if it is set */
};

extern struct fake_kernel fake;
extern const struct kernel_ops fake_kernel_ops;

__u64 fake_now(void);

/* Empties the maps, and sets `fake` back. */
void fake_kernel_reset(void);

size_t fake_count(enum map map);

/* The slot that holds a sandbox, or NULL. */
struct slot *fake_slot_of(__u32 sandbox);

/* What a hook would decide for a new TCP connection. */
bool fake_allows(__u32 sandbox, const char *address, __u16 port);

/* What a hook does for `count` equal denials: a tally, and one record in the ring. */
void fake_deny(__u32 sandbox, const char *address, __u16 port, __u64 count);

/* Removes a tap, and sends the notification. */
void fake_remove_tap(int tap);

/* Puts an open connection of the guest behind a tap into the table of flows. */
struct link_key fake_connect(int tap, const char *address, __u16 port);
