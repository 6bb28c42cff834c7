#include "dns/resolver.h"

#include <errno.h>
#include <string.h>
#include <sys/random.h>

#include "dns/query.h"
#include "dns/share.h"
#include "util/clock.h"

#define CACHE_BUDGET (4 << 20)

/* An open look-up holds a socket and, in c-ares 1.18, about 75 KiB. */
static const struct dns_limits open_limits = { .each = 256, .total = 2048, .reserved = 32 };

TAILQ_HEAD(wait_list, dns_wait);

/* The waits of a sandbox that has no room for another open look-up. It exists while it has any. */
struct queue {
	__u32 sandbox;
	struct wait_list waits;
	TAILQ_ENTRY(queue) in_turn;
};

struct dns_resolver {
	struct event_base *loop;
	const struct dns_daemon_ops *daemon;
	struct dns_cache cache;
	struct table lookups; /* by key */
	struct dns_share open;
	struct table queues; /* by sandbox */
	TAILQ_HEAD(, queue) turns;
	struct event *room_made;
};

/* A question that is being asked. It lasts only while someone waits for it. */
struct dns_lookup {
	struct dns_resolver *resolver;
	struct dns_key key;
	__u32 sandbox;              /* in whose share it counts */
	struct dns_servers servers; /* with a list of its own */
	struct dns_chain chain;
	struct dns_exchange *exchange; /* NULL once the answer is being handed out */
	struct wait_list waits;
};

static void enqueue(struct dns_resolver *resolver, struct dns_wait *wait)
{
	struct queue *queue = table_get(&resolver->queues, &wait->sandbox, sizeof(wait->sandbox));

	if (!queue) {
		queue = xalloc(sizeof(*queue));
		queue->sandbox = wait->sandbox;
		TAILQ_INIT(&queue->waits);
		TAILQ_INSERT_TAIL(&resolver->turns, queue, in_turn);
		table_put(&resolver->queues, &wait->sandbox, sizeof(wait->sandbox), queue);
	}
	TAILQ_INSERT_TAIL(&queue->waits, wait, link);
}

/* Its sandbox goes to the back of the line. */
static void dequeue(struct dns_resolver *resolver, struct dns_wait *wait)
{
	struct queue *queue = table_get(&resolver->queues, &wait->sandbox, sizeof(wait->sandbox));

	TAILQ_REMOVE(&queue->waits, wait, link);
	TAILQ_REMOVE(&resolver->turns, queue, in_turn);
	if (TAILQ_EMPTY(&queue->waits))
		free(table_remove(&resolver->queues, &wait->sandbox, sizeof(wait->sandbox)));
	else
		TAILQ_INSERT_TAIL(&resolver->turns, queue, in_turn);
}

static void unlink_wait(struct dns_resolver *resolver, struct dns_wait *wait)
{
	if (wait->lookup)
		TAILQ_REMOVE(&wait->lookup->waits, wait, link);
	else
		dequeue(resolver, wait);
	wait->waiting = false;
}

static void wake(struct dns_resolver *resolver, struct dns_wait *wait,
                 const struct dns_answer *answer)
{
	unlink_wait(resolver, wait);
	wait->wake(answer, wait->context);
}

static struct dns_wait *next_with_room(const struct dns_resolver *resolver)
{
	const struct queue *queue;

	TAILQ_FOREACH(queue, &resolver->turns, in_turn)
		if (dns_share_has_room(&resolver->open, queue->sandbox))
			return TAILQ_FIRST(&queue->waits);
	return NULL;
}

static void on_room_made(evutil_socket_t fd, short what, void *resolver)
{
	(void)fd, (void)what;
	for (struct dns_wait *wait; (wait = next_with_room(resolver));)
		wake(resolver, wait, NULL);
}

/* Stops asking, and lets no one else join. */
static void close_lookup(struct dns_lookup *lookup)
{
	struct dns_resolver *resolver = lookup->resolver;

	dns_exchange_free(TAKE(lookup->exchange));
	free((void *)TAKE(lookup->servers.list));
	table_remove(&resolver->lookups, &lookup->key, dns_key_size(&lookup->key));
	dns_share_return(&resolver->open, lookup->sandbox);
	if (resolver->queues.count)
		event_active(resolver->room_made, 0, 0);
}

static dns_exchange_done on_response;

static int send_query(struct dns_lookup *lookup, __u32 sandbox)
{
	__u8 query[DNS_QUERY_MAX];
	__u16 id;

	if (getrandom(&id, sizeof(id), 0) != sizeof(id))
		return -EIO;

	size_t size = dns_query_write(query, id, &lookup->chain.name, lookup->chain.type);

	dns_exchange_free(lookup->exchange);
	lookup->exchange = dns_exchange_start(lookup->resolver->loop, lookup->resolver->daemon,
	                                      lookup->servers, query, size, on_response, lookup);
	if (!lookup->exchange)
		return -EHOSTUNREACH;
	lookup->resolver->daemon->forwarded(sandbox, size);
	return 0;
}

static void on_response(const __u8 *response, size_t size, void *context)
{
	struct dns_lookup *lookup = context;
	struct dns_answer answer;
	int result = size ? dns_answer_read(response, size, &lookup->chain, &answer) : -EREMOTEIO;

	if (result == -EAGAIN && !send_query(lookup, TAILQ_FIRST(&lookup->waits)->sandbox))
		return;
	if (result < 0)
		answer = (struct dns_answer){ .rcode = ns_r_servfail };
	close_lookup(lookup);
	while (!TAILQ_EMPTY(&lookup->waits))
		wake(lookup->resolver, TAILQ_FIRST(&lookup->waits), &answer);
	if (lookup->servers.engine)
		dns_answer_clear(&answer);
	else
		dns_cache_put(&lookup->resolver->cache, &lookup->key, &answer, clock_now());
	free(lookup);
}

/* The sandbox has taken its share already. */
static struct dns_lookup *open_lookup(struct dns_resolver *resolver, const struct dns_wait *wait,
                                      struct dns_servers servers)
{
	AUTO_FREE struct dns_lookup *lookup = xalloc(sizeof(*lookup));

	lookup->resolver = resolver;
	lookup->key = wait->key;
	lookup->sandbox = wait->sandbox;
	lookup->servers = servers;
	lookup->servers.list = xmemdup(servers.list, servers.count * sizeof(*servers.list));
	lookup->chain = dns_chain_start(&wait->key.name, wait->key.type);
	TAILQ_INIT(&lookup->waits);
	if (send_query(lookup, wait->sandbox) < 0) {
		close_lookup(lookup);
		return NULL;
	}
	table_put(&resolver->lookups, &lookup->key, dns_key_size(&lookup->key), lookup);
	return TAKE(lookup);
}

int dns_resolver_ask(struct dns_resolver *resolver, struct dns_wait *wait,
                     struct dns_servers servers)
{
	wait->lookup = table_get(&resolver->lookups, &wait->key, dns_key_size(&wait->key));
	if (!wait->lookup && dns_share_take(&resolver->open, wait->sandbox)) {
		wait->lookup = open_lookup(resolver, wait, servers);
		if (!wait->lookup)
			return -EHOSTUNREACH;
	}
	if (wait->lookup)
		TAILQ_INSERT_TAIL(&wait->lookup->waits, wait, link);
	else
		enqueue(resolver, wait);
	wait->waiting = true;
	return 0;
}

void dns_resolver_cancel(struct dns_resolver *resolver, struct dns_wait *wait)
{
	if (!wait->waiting)
		return;
	unlink_wait(resolver, wait);
	if (wait->lookup && wait->lookup->exchange && TAILQ_EMPTY(&wait->lookup->waits)) {
		close_lookup(wait->lookup);
		free(wait->lookup);
	}
}

void dns_key_init(struct dns_key *key, struct dns_servers servers, const struct dns_name *name,
                  __u16 type)
{
	key->servers = servers.engine;
	for (size_t i = 0; i < servers.count; i++) {
		const struct upstream *server = &servers.list[i];
		const __u64 words[] = { key->servers, server->address.halves[0],
			                server->address.halves[1], server->port };

		key->servers = hash_bytes(words, sizeof(words));
	}
	key->type = type;
	key->name = *name;
}

const struct dns_answer *dns_resolver_cached(struct dns_resolver *resolver,
                                             const struct dns_key *key)
{
	return dns_cache_get(&resolver->cache, key, clock_now());
}

struct dns_resolver *dns_resolver_new(struct event_base *loop, const struct dns_daemon_ops *daemon)
{
	struct dns_resolver *resolver = xalloc(sizeof(*resolver));

	resolver->loop = loop;
	resolver->daemon = daemon;
	resolver->open.limits = open_limits;
	resolver->room_made = event_new(loop, -1, 0, on_room_made, resolver);
	dns_cache_init(&resolver->cache, CACHE_BUDGET);
	TAILQ_INIT(&resolver->turns);
	return resolver;
}

void dns_resolver_free(struct dns_resolver *resolver)
{
	dns_cache_clear(&resolver->cache);
	table_clear(&resolver->lookups, NULL);
	table_clear(&resolver->queues, NULL);
	event_free(resolver->room_made);
	free(resolver);
}
