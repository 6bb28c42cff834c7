/* The real sandbox manager over the fake kernel, with a scratch state folder. It needs no root. */
#pragma once

#include "support/policies.h"

#include "sandbox/sandbox.h"
#include "support/fake_kernel.h"

#define FAKE_MIN_TTL (60 * SECOND)

struct fake_daemon {
	struct sandbox_manager *manager; /* NULL while it is stopped */
	char folder[32];
	json_t *events;         /* all that were published */
	struct error error;     /* of the last request that failed */
	json_t *reply;          /* of the last request, or NULL */
	json_t *default_proxy;  /* for the next host_start(), or NULL */
	const char *hosts_name; /* the one line of the hosts file, or NULL */
	struct address hosts_address;
};

extern struct fake_daemon host;

/* For cmocka. The manager is running in between. */
int host_setup(void **state);
int host_teardown(void **state);
#define HOST_TEST(test) cmocka_unit_test_setup_teardown(test, host_setup, host_teardown)

int host_start(void);
void host_stop(void);

/* Moves the clock on, and ticks that many times. */
void host_advance(__u64 time, int ticks);

/* Runs what is ready on the event loop, without a tick. */
void host_poll(void);

void host_write_hosts(const char *name, const char *address);

/* Each request is finished when these return. */

/* Guards a tap, under a policy in YAML. `spec` may hold the other options. */
int host_try_attach(int tap, const char *policy, struct sandbox_spec spec, __u32 *id);
__u32 host_attach(int tap, const char *policy);
int host_reload(__u32 id, const char *policy);
int host_reload_secrets(__u32 id, const char *policy, json_t *secrets); /* takes them over */
int host_grant(__u32 id, const char *entry, __u64 duration);
void host_detach(__u32 id);

/* Asks the DNS service's gate to open an address. True if it did. */
bool host_resolve(__u32 id, const char *name, const char *address);

/* The gate's `generation`. */
__u64 host_generation(__u32 id);

struct sandbox *host_sandbox(__u32 id);

/* Adds up the `count`, or else 1, of a sandbox's events in which a field has that value. */
size_t host_count_events(__u32 id, const char *field, const char *value);

/* How many records the state folder has, and entries the maps. */
size_t host_footprint(void);
