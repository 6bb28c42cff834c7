#include "dns/request.h"

#include <sys/param.h>

#include "dns/reply.h"
#include "util/clock.h"
#include "util/net.h"

#define HOSTS_TTL 5
#define STAND_IN_TTL 30
#define HELD_TTL 1 /* so that the client soon has the real address of an approved name */

/* A question that met with silence is not waited for again during this many seconds. After the
 * first few of them, a query has it asked again in the background, which starts them afresh. */
#define SILENCE_TTL 3600
#define SILENCE_RETRY 30

#define SRV_PORT_OFFSET 4 /* after the priority and the weight */

/* Types that arpa/nameser.h lacks. */
enum {
	TYPE_SVCB = 64,
	TYPE_HTTPS = 65,
	FIRST_META_TYPE = 128
};

/* It lives on the stack, and moves to the heap only if it has to wait. */
struct dns_request {
	struct dns_requests *requests;
	struct dns_caller caller;
	struct dns_query query;
	char name[DNS_TEXT_SIZE];
	bool reported, unfiltered;
	bool queued;  /* it had to wait for its sandbox's other questions */
	bool replied; /* with a stand-in. It waits on, so that a late answer is cached */

	struct dns_wait wait;
	struct event *deadline, *patience;
	LIST_ENTRY(dns_request) link;
};

static void send_nothing(const struct dns_caller *caller)
{
	caller->reply(NULL, 0, caller->context);
}

static void send_reply(const struct dns_request *request, struct dns_writer *writer, int rcode)
{
	const struct dns_caller *caller = &request->caller;

	if (writer->truncated && (caller->asker.on_link || caller->stream))
		request->requests->daemon->shortened(&caller->asker, request->name);
	writer->truncated &= !caller->asker.on_link;

	size_t size = dns_reply_finish(writer, rcode);

	request->caller.reply(writer->message, size, request->caller.context);
}

static void send_code(const struct dns_request *request, int rcode)
{
	__u8 message[NS_PACKETSZ];
	struct dns_writer writer = dns_reply_start(&request->query, message);

	send_reply(request, &writer, rcode);
}

static void send_addresses(const struct dns_request *request, struct address *addresses,
                           size_t count, __u32 ttl)
{
	size_t size = request->query.type == ns_t_a ? NS_INADDRSZ : NS_IN6ADDRSZ;
	__u8 message[NS_MAXMSG];

	if (request->requests->daemon->open(&request->caller.asker, request->name, addresses,
	                                    &count, ttl) < 0) {
		send_code(request, ns_r_servfail);
		return;
	}

	struct dns_writer writer = dns_reply_start(&request->query, message);

	for (size_t i = 0; i < count; i++)
		dns_reply_add(&writer, ttl, addresses[i].bytes + NS_IN6ADDRSZ - size, size);
	send_reply(request, &writer, ns_r_noerror);
}

static bool wants_addresses(const struct dns_request *request)
{
	return request->query.type == ns_t_a || request->query.type == ns_t_aaaa;
}

static bool wants_service(const struct dns_request *request)
{
	return dns_name_subject(request->name) != request->name;
}

/* A client that is offered a server which it may not reach would try it, and fail. So the
 * record is left out, and logged as a denial. In audit mode it is only logged. */
static bool is_withheld(const struct dns_request *request, const struct dns_record *record)
{
	struct dns_decision decision;
	char text[DNS_TEXT_SIZE];
	struct dns_name target;

	if (!wants_service(request) || !dns_record_target(request->query.type, record, &target))
		return false;
	if (target.size == 1) /* the root says that there is no such service */
		return false;
	dns_name_format(&target, text);
	request->requests->daemon->decide(&request->caller.asker, text, false, &decision);
	if (decision.access == DNS_ALLOWED && !request->unfiltered)
		return false;

	__u16 port = request->query.type == ns_t_srv ? ns_get16(record->data + SRV_PORT_OFFSET) : 0;

	request->requests->daemon->withheld(&request->caller.asker, request->name, text, port);
	return !request->unfiltered;
}

static void send_records(const struct dns_request *request, const struct dns_answer *answer)
{
	__u8 message[NS_MAXMSG];
	struct dns_writer writer = dns_reply_start(&request->query, message);

	for (size_t i = 0; i < answer->count; i++) {
		const struct dns_record *record = &answer->records[i];

		if (!is_withheld(request, record))
			dns_reply_add(&writer, answer->ttl, record->data, record->size);
	}
	send_reply(request, &writer, answer->rcode);
}

static bool may_follow_chain(const struct dns_request *request, const struct dns_answer *answer)
{
	char target[DNS_TEXT_SIZE];

	for (size_t i = 0; i < answer->target_count; i++) {
		dns_name_format(&answer->targets[i], target);
		if (!request->requests->daemon->may_follow(&request->caller.asker, request->name,
		                                           target))
			return false;
	}
	return true;
}

static void send_answer(const struct dns_request *request, const struct dns_answer *answer,
                        const struct dns_decision *decision)
{
	int family = request->query.type == ns_t_a ? AF_INET : AF_INET6;
	struct address addresses[DNS_MAX_RECORDS];

	if (decision->checks_aliases && !may_follow_chain(request, answer)) {
		send_code(request, ns_r_nxdomain);
		return;
	}
	if (answer->shortened)
		request->requests->daemon->shortened(&request->caller.asker, request->name);
	if (!wants_addresses(request) || answer->rcode != ns_r_noerror) {
		send_records(request, answer);
		return;
	}
	for (size_t i = 0; i < answer->count; i++)
		addresses[i] = address_from_bytes(family, answer->records[i].data);
	send_addresses(request, addresses, answer->count,
	               MIN(answer->ttl, decision->max_ttl ?: DNS_MAX_TTL));
}

static bool answer_from_hosts(const struct dns_request *request,
                              const struct dns_decision *decision)
{
	struct address addresses[DNS_MAX_RECORDS];
	size_t count = 0;

	if (!decision->host_count || !wants_addresses(request))
		return false;
	for (size_t i = 0; i < decision->host_count; i++)
		if (address_is_ipv4(&decision->hosts[i]) == (request->query.type == ns_t_a))
			addresses[count++] = decision->hosts[i];
	send_addresses(request, addresses, count, HOSTS_TTL);
	return true;
}

/* Answers the types that never go upstream. HTTPS and SVCB records would hand out addresses that
 * were not opened, and keys that hide the server's name. A service's name has no address of its
 * own: the rule is for NAME's. */
static bool answer_by_type(const struct dns_request *request)
{
	__u16 type = request->query.type;

	if (type == TYPE_HTTPS || type == TYPE_SVCB ||
	    (wants_addresses(request) && wants_service(request)))
		send_code(request, ns_r_noerror);
	else if (type == ns_t_axfr || type == ns_t_ixfr)
		send_code(request, ns_r_refused);
	else if (!type || type == ns_t_opt || (type >= FIRST_META_TYPE && type <= ns_t_any))
		send_code(request, ns_r_notimpl);
	else
		return false;
	return true;
}

/* Only a connection can wait for a person, so a query for any other record is denied. */
static void answer_held(const struct dns_request *request, struct dns_decision *decision)
{
	if (answer_by_type(request))
		return;
	if (wants_addresses(request)) {
		send_addresses(request, &decision->stand_in, request->query.type == ns_t_a,
		               HELD_TTL);
		return;
	}
	request->requests->daemon->withheld(&request->caller.asker, request->name, request->name,
	                                    0);
	send_code(request, ns_r_noerror);
}

/* Asks the daemon. Returns whether the look-up may go on, and if not, replies. */
static bool admit(struct dns_request *request, struct dns_decision *decision)
{
	request->requests->daemon->decide(&request->caller.asker, request->name, !request->reported,
	                                  decision);
	request->reported |= decision->access != DNS_ALLOWED;
	request->unfiltered = decision->unfiltered;
	if (decision->access == DNS_GONE)
		send_nothing(&request->caller);
	else if (decision->access == DNS_DENIED)
		send_code(request, ns_r_nxdomain);
	else if (decision->access == DNS_HELD)
		answer_held(request, decision);
	else
		return true;
	return false;
}

static struct dns_servers servers_of(const struct dns_decision *decision)
{
	return (struct dns_servers){ .list = decision->servers,
		                     .count = decision->server_count,
		                     .engine = decision->engine };
}

static bool has_stand_in(const struct dns_request *request, const struct dns_decision *decision)
{
	return wants_addresses(request) && address_is_ipv4(&decision->stand_in);
}

/* An AAAA query must not get NXDOMAIN or SERVFAIL, or the client may discard the A answer. */
static void send_stand_in(const struct dns_request *request, struct dns_decision *decision)
{
	send_addresses(request, &decision->stand_in, request->query.type == ns_t_a, STAND_IN_TTL);
}

/* For how many more seconds the question counts as silent. Silence on A stands for AAAA too. */
static __u32 silence_left(const struct dns_request *request)
{
	struct dns_cache *silences = &request->requests->silences;
	struct dns_key key = request->wait.key;
	const struct dns_answer *entry = dns_cache_get(silences, &key, clock_now());

	key.type = ns_t_a;
	entry = entry ?: dns_cache_get(silences, &key, clock_now());
	return entry ? entry->ttl : 0;
}

static void set_silence(const struct dns_request *request, __u32 ttl)
{
	dns_cache_put(&request->requests->silences, &request->wait.key,
	              &(struct dns_answer){ .ttl = ttl }, clock_now());
}

/* Replies if it can, or else says whom to ask. It runs again after each wait, with the answer if
 * there is one, since the policy may have changed meanwhile. */
static bool try_to_reply(struct dns_request *request, const struct dns_answer *answer,
                         struct dns_decision *decision)
{
	struct dns_key *key = &request->wait.key;
	__u64 answered_by = answer ? key->servers : 0;

	if (!admit(request, decision) || answer_by_type(request) ||
	    answer_from_hosts(request, decision))
		return true;
	if (decision->local) {
		send_code(request, ns_r_noerror);
		return true;
	}
	dns_key_init(key, servers_of(decision), &request->query.name, request->query.type);
	if (!answer || answered_by != key->servers)
		answer = dns_resolver_cached(request->requests->resolver, key);
	if (has_stand_in(request, decision) &&
	    (answer ? !answer->count : silence_left(request) > SILENCE_TTL - SILENCE_RETRY)) {
		send_stand_in(request, decision);
		return true;
	}
	if (answer)
		send_answer(request, answer, decision);
	return answer;
}

static void end_waiting(struct dns_request *request)
{
	dns_resolver_cancel(request->requests->resolver, &request->wait);
	dns_share_return(&request->requests->share, request->caller.asker.sandbox);
	LIST_REMOVE(request, link);
	event_free(request->deadline);
	if (request->patience)
		event_free(request->patience);
	free(request);
}

static void ask_upstream(struct dns_request *request, struct dns_decision *decision)
{
	if (!dns_resolver_ask(request->requests->resolver, &request->wait, servers_of(decision))) {
		request->queued |= !request->wait.lookup;
		return;
	}
	if (has_stand_in(request, decision))
		send_stand_in(request, decision);
	else
		send_code(request, ns_r_servfail);
	end_waiting(request);
}

static void on_wake(const struct dns_answer *answer, void *context)
{
	struct dns_request *request = context;
	struct dns_decision decision;

	if (answer && answer->count)
		set_silence(request, 0);
	if (request->replied || try_to_reply(request, answer, &decision))
		end_waiting(request);
	else
		ask_upstream(request, &decision);
}

static void on_deadline(evutil_socket_t fd, short what, void *context)
{
	struct dns_request *request = context;

	(void)fd, (void)what;
	if (request->queued && !request->replied)
		request->requests->daemon->shed(&request->caller.asker);
	if (!request->replied)
		send_code(request, ns_r_servfail);
	end_waiting(request);
}

static void on_patience_spent(evutil_socket_t fd, short what, void *context)
{
	struct dns_request *request = context;
	struct dns_decision decision;

	(void)fd, (void)what;
	if (!admit(request, &decision)) {
		end_waiting(request);
		return;
	}
	if (!has_stand_in(request, &decision))
		return;
	/* A question that is still in its sandbox's queue says nothing about the servers. */
	if (request->wait.lookup)
		set_silence(request, SILENCE_TTL);
	send_stand_in(request, &decision);
	request->replied = true;
}

static void start_waiting(const struct dns_request *original, struct dns_decision *decision)
{
	struct dns_requests *requests = original->requests;
	__u32 sandbox = original->caller.asker.sandbox;

	if (!dns_share_take(&requests->share, sandbox)) {
		requests->daemon->shed(&original->caller.asker);
		send_code(original, ns_r_servfail);
		return;
	}

	struct dns_request *request = xmemdup(original, sizeof(*original));

	request->wait = (struct dns_wait){
		.sandbox = sandbox, .key = original->wait.key, .wake = on_wake, .context = request
	};
	request->deadline = evtimer_new(requests->loop, on_deadline, request);
	evtimer_add(request->deadline, &requests->deadline);
	if (has_stand_in(request, decision)) {
		request->patience = evtimer_new(requests->loop, on_patience_spent, request);
		evtimer_add(request->patience,
		            silence_left(request) ? &(struct timeval){ 0 } : &requests->patience);
	}
	LIST_INSERT_HEAD(&requests->waiting, request, link);
	ask_upstream(request, decision);
}

void dns_requests_serve(struct dns_requests *requests, const struct dns_caller *caller,
                        const __u8 *message, size_t size)
{
	struct dns_request request = { .requests = requests, .caller = *caller };
	int rcode = dns_query_read(message, size, &request.query);
	struct dns_decision decision;

	if (rcode < 0) {
		send_nothing(caller);
		return;
	}
	if (rcode) {
		send_code(&request, rcode);
		return;
	}
	if (caller->stream)
		request.query.reply_limit = NS_MAXMSG;
	dns_name_format(&request.query.name, request.name);
	if (!try_to_reply(&request, NULL, &decision))
		start_waiting(&request, &decision);
}

void dns_requests_drop(struct dns_requests *requests, const __u32 *sandbox)
{
	struct dns_request *request = LIST_FIRST(&requests->waiting), *next;

	for (; request; request = next) {
		next = LIST_NEXT(request, link);
		if (!sandbox || request->caller.asker.sandbox == *sandbox) {
			if (!request->replied)
				send_nothing(&request->caller);
			end_waiting(request);
		}
	}
}
