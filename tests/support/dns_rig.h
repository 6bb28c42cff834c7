/* The decider and the responder, joined by plain calls, between a fake gate and a fake upstream on
 * loopback, all on the test's thread.
 * The gate allows ok.test and what lies below it, and withholds addresses in 10.0.0.0/8. */
#pragma once

#include "dns/decider.h"
#include "dns/responder.h"
#include "support/dns_packet.h"
#include "util/clock.h"
#include "util/net.h"

#define RIG_TEST(test) cmocka_unit_test_setup_teardown(test, rig_setup, rig_teardown)

/* Runs the loop until the condition holds, for twenty seconds at most. */
#define RIG_UNTIL(condition)                                                                       \
	for (__u64 limit = clock_now() + 20 * SECOND; !(condition); rig_step())                    \
	assert_true(clock_now() < limit)

struct fake_upstream {
	struct upstream server;
	int datagrams, listener;
};

/* A query that reached a fake upstream. */
struct arrival {
	struct packet query;
	const struct fake_upstream *at;
	union socket_address from;
};

/* A query that a client made. */
struct call {
	int replies;
	struct packet reply;
};

struct rig {
	struct event_base *loop;
	struct dns_decider decider;
	struct dns_responder responder;
	struct fake_upstream upstream, other; /* resolv.conf names the first */
	char directory[32], *resolv_conf, *hosts;
	struct dns_asker asker;

	/* What the gate does. */
	enum dns_access listed, unlisted;
	const struct upstream *policy_upstream;
	struct address stand_in;
	int resolved_result;

	/* What it was told. The texts have a word and a space for each call, and stop when full. */
	char denied[4096];   /* NAME, or (NAME) for noise */
	char withheld[4096]; /* TARGET:PORT/PROTOCOL, in brackets for noise */
	char resolved[4096]; /* NAME=COUNT */
	size_t denied_count, forwarded_count, forwarded_size, hosts_changes, shortened_count;
	size_t shed_count;
};

extern struct rig rig;

int rig_setup(void **state);
int rig_teardown(void **state);
void rig_step(void);
void rig_forget(__u32 sandbox);
void rig_write(const char *path, const char *text);

/* A resolv.conf that names the server, and the search domains a.test and b.test. Valid until the
 * next call. */
const char *rig_resolv_conf(const struct fake_upstream *upstream);

void rig_send(struct call *call, const struct packet *query);
void rig_ask(struct call *call, const char *name, int type);

/* Both give the summary of the reply. The first waits for it; the second requires it at once. */
const char *rig_await(const struct call *call);
const char *rig_at_once(const char *name, int type);

bool rig_readable(int fd);
struct arrival rig_arrival(const struct fake_upstream *upstream);
void rig_respond(const struct arrival *arrival, const struct packet *response);

/* Responds with one address for the name that was asked, and a TTL of 60. */
void rig_respond_address(const struct arrival *arrival, const char *address);

/* Messages on a stream, after their length. At its end, reading gives an empty one. */
void rig_stream_write(int fd, const struct packet *packet);
struct packet rig_stream_read(int fd);
