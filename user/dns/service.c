/* The daemon's end of the resolver process: it queues the jobs, and checks every call. */
#include "dns/service.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/queue.h>
#include <unistd.h>

#include "dns/process.h"
#include "dns/reply_cache.h"
#include "dns/share.h"
#include "util/clock.h"
#include "util/jail.h"
#include "util/net.h"

/* Few jobs are sent ahead, so that the sandboxes really take turns. */
#define MAX_UNREAD 8

/* After the resolver process's own deadline, and before a libc client's time-out. */
#define DEADLINE (4500 * MILLISECOND)

/* Silence is counted in ticks, so that a stall of the daemon's own is not taken for a hang. */
#define TICK_US 250000
#define MAX_SILENT_TICKS 12

/* When the process dies, each query in it gets a strike, and the one that it was reading gets two.
 * So a query that kills it is sent twice, and the others survive that. */
#define MAX_STRIKES 3

/* A thousand threads ask for two families each. Streams meet the responder's lower limits first. */
static const struct dns_limits query_limits = { .each = 4096, .total = 32768, .reserved = 64 };
static const struct dns_limits stream_limits = { .each = 256, .total = 4096, .reserved = 4 };

TAILQ_HEAD(ticket_list, ticket);

enum ticket_state {
	QUEUED, /* in its sandbox's queue */
	SENT,   /* in the service's list of sent ones */
	TAKEN,
};

struct ticket {
	struct dns_asker asker;
	struct backlog *backlog;
	enum ticket_state state;
	TAILQ_ENTRY(ticket) in_line, by_age, by_sandbox;
	__u64 deadline;
	int strikes;

	int fd; /* of a stream, until it is sent */

	/* Of a query. */
	dns_reply *reply;
	void *context;
	bool decided, opened;
	struct dns_outcome outcome; /* has a name if the reply may be cached */

	/* Last, because only `job_size()` bytes of it are allocated. A burst of attaches queues
	 * thousands of tickets among memory that stays, so the heap keeps their room. */
	struct dns_job job;
};

/* One sandbox's tickets. It exists while there are any. */
struct backlog {
	struct ticket_list all, queue;
	size_t unread;                /* of them that are QUEUED or SENT */
	TAILQ_ENTRY(backlog) in_turn; /* while its queue is not empty */
};

struct dns_service {
	struct dns_decider decider;
	struct dns_reply_cache cache;
	struct jail *jail;
	struct event *tick;
	struct table tickets, backlogs; /* by number, and by sandbox */
	struct ticket_list by_age, sent;
	TAILQ_HEAD(, backlog) turns;
	struct dns_share queries, streams;
	__u64 last_ticket;
	int unread, silent_ticks;
	bool draining;
};

/* Tickets */

static size_t job_size(const struct dns_job *job)
{
	return offsetof(struct dns_job, query) + job->size;
}

static struct backlog *backlog_of(const struct dns_service *service, __u32 sandbox)
{
	return table_get(&service->backlogs, &sandbox, sizeof(sandbox));
}

static void enqueue(struct dns_service *service, struct ticket *ticket)
{
	struct backlog *backlog = ticket->backlog;

	if (TAILQ_EMPTY(&backlog->queue))
		TAILQ_INSERT_TAIL(&service->turns, backlog, in_turn);
	TAILQ_INSERT_TAIL(&backlog->queue, ticket, in_line);
	backlog->unread++;
	ticket->state = QUEUED;
}

/* Takes the ticket out of whichever line it is in. */
static void dequeue(struct dns_service *service, struct ticket *ticket)
{
	struct backlog *backlog = ticket->backlog;

	if (ticket->state == SENT)
		TAILQ_REMOVE(&service->sent, ticket, in_line);
	if (ticket->state == QUEUED) {
		TAILQ_REMOVE(&backlog->queue, ticket, in_line);
		if (TAILQ_EMPTY(&backlog->queue))
			TAILQ_REMOVE(&service->turns, backlog, in_turn);
	}
	backlog->unread -= ticket->state != TAKEN;
	ticket->state = TAKEN;
}

static void send_jobs(struct dns_service *service)
{
	while (jail_is_ready(service->jail) && service->unread < MAX_UNREAD &&
	       !TAILQ_EMPTY(&service->turns)) {
		struct backlog *backlog = TAILQ_FIRST(&service->turns);
		struct ticket *ticket = TAILQ_FIRST(&backlog->queue);

		TAILQ_REMOVE(&backlog->queue, ticket, in_line);
		TAILQ_REMOVE(&service->turns, backlog, in_turn);
		if (!TAILQ_EMPTY(&backlog->queue))
			TAILQ_INSERT_TAIL(&service->turns, backlog, in_turn);
		TAILQ_INSERT_TAIL(&service->sent, ticket, in_line);
		ticket->state = SENT;
		service->unread++;
		jail_send(service->jail, &ticket->job, job_size(&ticket->job), ticket->fd);
		release_fd(&ticket->fd);
	}
}

static void submit(struct dns_service *service, const struct ticket *draft)
{
	struct ticket *ticket =
		xmemdup(draft, offsetof(struct ticket, job) + job_size(&draft->job));
	__u32 sandbox = ticket->job.sandbox;
	struct backlog *backlog = backlog_of(service, sandbox);

	if (!backlog) {
		backlog = xalloc(sizeof(*backlog));
		TAILQ_INIT(&backlog->all);
		TAILQ_INIT(&backlog->queue);
		table_put(&service->backlogs, &sandbox, sizeof(sandbox), backlog);
	}
	ticket->backlog = backlog;
	ticket->job.ticket = ++service->last_ticket;
	ticket->deadline = clock_now() + DEADLINE;
	table_put(&service->tickets, &ticket->job.ticket, sizeof(__u64), ticket);
	TAILQ_INSERT_TAIL(&service->by_age, ticket, by_age);
	TAILQ_INSERT_TAIL(&backlog->all, ticket, by_sandbox);
	enqueue(service, ticket);
	if (!evtimer_pending(service->tick, NULL))
		evtimer_add(service->tick, &(struct timeval){ .tv_usec = TICK_US });
	send_jobs(service);
}

static void submit_control_job(struct dns_service *service, enum dns_job_kind kind, __u32 sandbox)
{
	submit(service, &(struct ticket){ .job = { .kind = kind, .sandbox = sandbox }, .fd = -1 });
}

/* A query's `reply` may submit new tickets, and ends none. */
static void finish(struct dns_service *service, struct ticket *ticket, const __u8 *reply,
                   size_t size)
{
	struct backlog *backlog = ticket->backlog;
	__u32 sandbox = ticket->job.sandbox;

	dequeue(service, ticket);
	table_remove(&service->tickets, &ticket->job.ticket, sizeof(__u64));
	TAILQ_REMOVE(&service->by_age, ticket, by_age);
	TAILQ_REMOVE(&backlog->all, ticket, by_sandbox);
	if (TAILQ_EMPTY(&backlog->all))
		free(table_remove(&service->backlogs, &sandbox, sizeof(sandbox)));
	if (ticket->job.kind == DNS_JOB_STREAM)
		dns_share_return(&service->streams, sandbox);
	if (ticket->job.kind == DNS_JOB_QUERY) {
		dns_share_return(&service->queries, sandbox);
		ticket->reply(reply, size, ticket->context);
	}
	release_fd(&ticket->fd);
	dns_outcome_clear(&ticket->outcome);
	free(ticket);
}

/* Builds a SERVFAIL by copying the query and changing its flags, so none of it has to be parsed.
 * Returns zero for what gets no reply. */
static size_t make_servfail(const struct dns_job *job, __u8 reply[MAX_QUERY])
{
	const __u8 response = DNS_RESPONSE >> 8, echoed = (DNS_OPCODE | DNS_RECURSION_DESIRED) >> 8;

	if (job->size < NS_HFIXEDSZ || job->query[2] & response)
		return 0;
	memcpy(reply, job->query, job->size);
	reply[2] = response | (reply[2] & echoed);
	reply[3] = DNS_RECURSION_AVAILABLE | ns_r_servfail;
	return job->size;
}

/* Ends a ticket without the resolver process. */
static void give_up(struct dns_service *service, struct ticket *ticket, bool servfail)
{
	const struct dns_gate *gate = &service->decider.gate;
	__u8 reply[MAX_QUERY];

	if (ticket->job.kind == DNS_JOB_QUERY && !ticket->decided)
		gate->dropped(gate->context, &ticket->asker);
	finish(service, ticket, reply, servfail ? make_servfail(&ticket->job, reply) : 0);
}

static void on_tick(evutil_socket_t fd, short what, void *context)
{
	struct dns_service *service = context;
	struct ticket *ticket = TAILQ_FIRST(&service->by_age), *next;

	(void)fd, (void)what;
	for (__u64 now = clock_now(); ticket && ticket->deadline <= now; ticket = next) {
		next = TAILQ_NEXT(ticket, by_age);
		if (ticket->job.kind == DNS_JOB_QUERY ||
		    (ticket->job.kind == DNS_JOB_STREAM && ticket->state == QUEUED))
			give_up(service, ticket, true);
	}
	if (service->unread && ++service->silent_ticks > MAX_SILENT_TICKS)
		jail_kill(service->jail, "it stopped responding");
	if (service->tickets.count || service->unread)
		evtimer_add(service->tick, &(struct timeval){ .tv_usec = TICK_US });
}

/* Calls. A ticket may have ended while a call was on its way, so an unknown one is no offence. */

/* As dns_name_format() spells a name. */
static bool is_name(const char text[DNS_TEXT_SIZE])
{
	size_t length = strnlen(text, DNS_TEXT_SIZE);

	if (!length || length == DNS_TEXT_SIZE ||
	    strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789-_.\\") != length)
		return false;
	return length == 1 || (text[0] != '.' && text[length - 1] != '.' && !strstr(text, ".."));
}

static bool is_valid(const struct dns_call *call, size_t size)
{
	switch (call->kind) {
	case DNS_CALL_TAKEN:
	case DNS_CALL_SHED:
		return !size;
	case DNS_CALL_DECIDE:
	case DNS_CALL_SHORTENED:
		return !size && is_name(call->name);
	case DNS_CALL_OPEN:
		return size <= sizeof(call->data.addresses) && size % sizeof(struct address) == 0 &&
		       is_name(call->name) && call->number <= DNS_MAX_TTL;
	case DNS_CALL_CONNECT:
		return size == sizeof(call->data.server) &&
		       (call->number == SOCK_DGRAM || call->number == SOCK_STREAM);
	case DNS_CALL_FORWARDED:
		return size == sizeof(call->data.sandbox) && call->number <= DNS_QUERY_MAX;
	case DNS_CALL_WITHHELD:
	case DNS_CALL_FOLLOW:
		return size == sizeof(call->data.target) && is_name(call->name) &&
		       is_name(call->data.target) && call->number <= UINT16_MAX;
	case DNS_CALL_DONE:
		return size <= sizeof(call->data.reply);
	default:
		return false;
	}
}

static bool is_lookup(const struct ticket *ticket)
{
	return ticket->job.kind == DNS_JOB_QUERY || ticket->job.kind == DNS_JOB_STREAM;
}

static bool on_taken(struct dns_service *service, struct ticket *ticket)
{
	if (!service->unread)
		return false;
	service->unread--;
	service->silent_ticks = 0;
	if (ticket && is_lookup(ticket))
		dequeue(service, ticket);
	else if (ticket)
		finish(service, ticket, NULL, 0);
	send_jobs(service);
	return true;
}

static void on_decide(struct dns_service *service, struct ticket *ticket,
                      const struct dns_call *call)
{
	struct dns_decision decision;

	memset(&decision, 0, offsetof(struct dns_decision, hosts));
	decision.access = DNS_GONE;
	if (ticket) {
		dns_decide(&service->decider, &ticket->asker, call->name, call->number, &decision);
		ticket->decided = true;
		ticket->outcome.source = dns_source_of(&decision);
	}
	jail_answer(service->jail, &decision, dns_decision_size(&decision), -1);
}

/* A datagram is one query, so it opens one set of addresses. */
static void on_open(struct dns_service *service, struct ticket *ticket, struct dns_call *call,
                    size_t size)
{
	size_t asked = size / sizeof(struct address), count = asked;
	struct dns_opened opened;

	opened.result = !ticket || ticket->opened
	                        ? -EPERM
	                        : dns_decider_open(&service->decider, &ticket->asker, call->name,
	                                           call->data.addresses, &count, call->number);
	opened.count = opened.result ? 0 : count;
	if (!opened.result && ticket->job.kind == DNS_JOB_QUERY) {
		ticket->opened = true;
		/* An address that was withheld has to be logged each time. */
		if (count == asked)
			ticket->outcome =
				(struct dns_outcome){ ticket->outcome.source, xstrdup(call->name),
				                      xmemdup(call->data.addresses, size), count,
				                      call->number };
	}
	size = opened.count * sizeof(struct address);
	memcpy(opened.addresses, call->data.addresses, size);
	if (asked)
		jail_answer(service->jail, &opened, offsetof(struct dns_opened, addresses) + size,
		            -1);
}

static void on_follow(struct dns_service *service, const struct ticket *ticket,
                      const struct dns_call *call)
{
	const struct dns_gate *gate = &service->decider.gate;
	bool may = ticket && gate->may_follow &&
	           gate->may_follow(gate->context, &ticket->asker, dns_name_subject(call->name),
	                            call->data.target);

	jail_answer(service->jail, &may, sizeof(may), -1);
}

static void on_connect(struct dns_service *service, const struct dns_call *call)
{
	AUTO_CLOSE int fd =
		dns_decider_connect(&service->decider, &call->data.server, call->number);
	int result = fd < 0 ? fd : 0;

	jail_answer(service->jail, &result, sizeof(result), fd);
}

static void on_done(struct dns_service *service, struct ticket *ticket, const __u8 *reply,
                    size_t size)
{
	/* For a background look-up, only the end of its sandbox gives an empty reply. */
	if (!size && ticket->asker.background) {
		give_up(service, ticket, true);
		return;
	}
	if (ticket->outcome.name)
		dns_reply_cache_put(&service->cache, &ticket->job, &ticket->outcome, reply, size);
	finish(service, ticket, reply, size);
}

static bool on_call(void *context, void *message, size_t size)
{
	struct dns_service *service = context;
	const struct dns_gate *gate = &service->decider.gate;
	struct dns_call *call = message;

	if (size < DNS_CALL_HEADER || !is_valid(call, size - DNS_CALL_HEADER))
		return false;
	size -= DNS_CALL_HEADER;

	struct ticket *ticket = table_get(&service->tickets, &call->ticket, sizeof(call->ticket));

	/* The process cannot know of a ticket that was never sent to it. */
	if (ticket && ticket->state == QUEUED)
		return false;
	if (call->kind == DNS_CALL_TAKEN)
		return on_taken(service, ticket);
	if (ticket && !is_lookup(ticket))
		return false;
	if (call->kind == DNS_CALL_DECIDE)
		on_decide(service, ticket, call);
	else if (call->kind == DNS_CALL_OPEN)
		on_open(service, ticket, call, size);
	else if (call->kind == DNS_CALL_FOLLOW)
		on_follow(service, ticket, call);
	else if (call->kind == DNS_CALL_CONNECT)
		on_connect(service, call);
	else if (call->kind == DNS_CALL_FORWARDED && backlog_of(service, call->data.sandbox))
		gate->forwarded(gate->context, call->data.sandbox, call->number);
	else if (call->kind == DNS_CALL_WITHHELD && ticket)
		dns_decider_withheld(&service->decider, &ticket->asker, call->name,
		                     call->data.target, call->number);
	else if (call->kind == DNS_CALL_SHORTENED && ticket)
		gate->shortened(gate->context, &ticket->asker, call->name);
	else if (call->kind == DNS_CALL_SHED && ticket)
		gate->dropped(gate->context, &ticket->asker);
	else if (call->kind == DNS_CALL_DONE && ticket)
		on_done(service, ticket, call->data.reply, size);
	return true;
}

/* The process */

static void on_ready(void *service)
{
	send_jobs(service);
}

/* Its queries are sent again to the next process. Its TCP connections have closed with it. */
static void on_ended(void *context, const char *why)
{
	struct dns_service *service = context;
	struct ticket *ticket = TAILQ_FIRST(&service->sent), *next;

	service->unread = service->silent_ticks = 0;
	dns_reply_cache_clear(&service->cache);
	if (ticket)
		ticket->strikes++;
	for (ticket = TAILQ_FIRST(&service->by_age); ticket; ticket = next) {
		next = TAILQ_NEXT(ticket, by_age);
		if (ticket->state == QUEUED)
			continue;
		if (ticket->job.kind != DNS_JOB_QUERY || ++ticket->strikes >= MAX_STRIKES) {
			give_up(service, ticket, true);
			continue;
		}
		ticket->opened = false;
		dns_outcome_clear(&ticket->outcome);
		dequeue(service, ticket);
		enqueue(service, ticket);
	}
	service->decider.gate.restarted(service->decider.gate.context, why);
}

/* The backend */

static int start(struct event_base *loop, const struct dns_gate *gate,
                 const struct dns_files *files, struct dns_service **out, struct error *error)
{
	struct dns_service *service = *out = xalloc(sizeof(*service));
	struct jail_callbacks callbacks = { on_ready, on_call, on_ended, service };

	(void)error;
	TAILQ_INIT(&service->by_age);
	TAILQ_INIT(&service->sent);
	TAILQ_INIT(&service->turns);
	service->queries.limits = query_limits;
	service->streams.limits = stream_limits;
	service->tick = evtimer_new(loop, on_tick, service);
	service->jail = jail_start(loop, DNS_PROCESS_NAME, &callbacks);
	dns_decider_start(&service->decider, loop, gate, files);
	return 0;
}

static void stop(struct dns_service *service)
{
	while (!TAILQ_EMPTY(&service->by_age))
		finish(service, TAILQ_FIRST(&service->by_age), NULL, 0);
	jail_stop(service->jail);
	event_free(service->tick);
	table_clear(&service->tickets, NULL);
	table_clear(&service->backlogs, NULL);
	dns_reply_cache_clear(&service->cache);
	dns_decider_stop(&service->decider);
	free(service);
}

static void serve_datagram(struct dns_service *service, const struct dns_asker *asker,
                           const __u8 *query, size_t size, dns_reply *reply, void *context)
{
	struct ticket ticket = { .job = { .kind = DNS_JOB_QUERY,
		                          .sandbox = asker->sandbox,
		                          .on_link = asker->on_link,
		                          .size = size < MAX_QUERY ? size : MAX_QUERY },
		                 .asker = *asker,
		                 .fd = -1,
		                 .reply = reply,
		                 .context = context };
	__u8 message[DNS_DATAGRAM_MAX];

	memcpy(ticket.job.query, query, ticket.job.size);
	size = dns_reply_cache_get(&service->cache, &service->decider, asker, &ticket.job, message);
	if (size) {
		reply(message, size, context);
	} else if (dns_share_take(&service->queries, asker->sandbox)) {
		submit(service, &ticket);
	} else {
		/* A client will ask again, and a background look-up will not. */
		service->decider.gate.dropped(service->decider.gate.context, asker);
		reply(message, asker->background ? make_servfail(&ticket.job, message) : 0,
		      context);
	}
}

static void serve_stream(struct dns_service *service, const struct dns_asker *asker, int fd)
{
	if (!dns_share_take(&service->streams, asker->sandbox)) {
		service->decider.gate.dropped(service->decider.gate.context, asker);
		close(fd);
		return;
	}
	/* The second of two replies must not wait for the first to be acknowledged. */
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	submit(service,
	       &(struct ticket){ .job = { .kind = DNS_JOB_STREAM, .sandbox = asker->sandbox },
	                         .asker = *asker,
	                         .fd = fd });
}

static void forget(struct dns_service *service, __u32 sandbox)
{
	if (backlog_of(service, sandbox)) {
		for (struct backlog *backlog; (backlog = backlog_of(service, sandbox));)
			give_up(service, TAILQ_FIRST(&backlog->all), false);
		if (jail_is_ready(service->jail))
			submit_control_job(service, DNS_JOB_FORGET, sandbox);
	}
	dns_denials_forget(&service->decider.denials, sandbox);
}

static void each_host(struct dns_service *service, dns_host_visitor *visit, void *context)
{
	dns_decider_each_host(&service->decider, visit, context);
}

static bool is_reading(const struct dns_service *service, __u32 sandbox)
{
	const struct backlog *backlog = backlog_of(service, sandbox);

	return backlog && backlog->unread;
}

static bool drain(struct dns_service *service)
{
	if (!service->draining)
		submit_control_job(service, DNS_JOB_DRAIN, 0);
	service->draining = true;
	return !service->streams.total;
}

const struct dns_backend dns_jailed = {
	start, stop, serve_datagram, serve_stream, forget, each_host, is_reading, drain,
};
