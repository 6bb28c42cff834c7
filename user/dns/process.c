#include "dns/process.h"

#include <errno.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "dns/responder.h"
#include "util/jail.h"

_Static_assert(sizeof(struct dns_call) <= JAIL_MAX_MESSAGE, "a call has to fit in a message");

/* With no socket(), connect(), sendto() or sendmsg(), it can write only to the peers of the sockets
 * that the daemon gives it. */
static const struct jail_syscall allowed[] = {
	{ .number = SCMP_SYS(readv) },
	{ .number = SCMP_SYS(writev) },
	{ .number = SCMP_SYS(recvfrom) },
	{ .number = SCMP_SYS(ioctl), .argument = 1, .mask = UINT32_MAX, .value = FIONREAD },
	{ .number = SCMP_SYS(eventfd2) },
	{ .number = SCMP_SYS(dup3) },
	/* c-ares looks for its configuration files and the host's name, whatever it is told. */
	{ .number = SCMP_SYS(openat), .code = ENOENT },
	{ .number = SCMP_SYS(uname) },
};

static void start_call(struct dns_call *call, enum dns_call_kind kind, __u64 ticket, __u32 number,
                       const char *name)
{
	memset(call, 0, DNS_CALL_HEADER);
	call->kind = kind;
	call->ticket = ticket;
	call->number = number;
	memcpy(call->name, name, strlen(name) + 1);
}

static void tell(enum dns_call_kind kind, __u64 ticket, __u32 number, const void *data, size_t size)
{
	struct dns_call call;

	start_call(&call, kind, ticket, number, "");
	if (size)
		memcpy(&call.data, data, size);
	jail_tell(&call, DNS_CALL_HEADER + size);
}

static void decide(const struct dns_asker *asker, const char *name, bool report,
                   struct dns_decision *decision)
{
	struct dns_call call;

	start_call(&call, DNS_CALL_DECIDE, asker->ticket, report, name);
	jail_ask(&call, DNS_CALL_HEADER, decision, sizeof(*decision), NULL);
}

static int open_addresses(const struct dns_asker *asker, const char *name,
                          struct address *addresses, size_t *count, __u32 ttl)
{
	size_t size = *count * sizeof(*addresses);
	struct dns_opened opened;
	struct dns_call call;

	start_call(&call, DNS_CALL_OPEN, asker->ticket, ttl, name);
	if (!size) {
		jail_tell(&call, DNS_CALL_HEADER);
		return 0;
	}
	memcpy(call.data.addresses, addresses, size);
	jail_ask(&call, DNS_CALL_HEADER + size, &opened, sizeof(opened), NULL);
	*count = opened.count;
	memcpy(addresses, opened.addresses, *count * sizeof(*addresses));
	return opened.result;
}

static int connect_to(const struct dns_endpoint *server, int type)
{
	struct dns_call call;
	int result, fd;

	start_call(&call, DNS_CALL_CONNECT, 0, type, "");
	call.data.server = *server;
	jail_ask(&call, DNS_CALL_HEADER + sizeof(*server), &result, sizeof(result), &fd);
	return fd >= 0 ? fd : result ?: -EMFILE;
}

static void forwarded(__u32 sandbox, size_t size)
{
	tell(DNS_CALL_FORWARDED, 0, size, &sandbox, sizeof(sandbox));
}

static void stream_closed(const struct dns_asker *asker)
{
	tell(DNS_CALL_DONE, asker->ticket, 0, NULL, 0);
}

/* Returns the size of the call. */
static size_t set_target(struct dns_call *call, const char *target)
{
	memset(call->data.target, 0, sizeof(call->data.target));
	memcpy(call->data.target, target, strlen(target) + 1);
	return DNS_CALL_HEADER + sizeof(call->data.target);
}

static void withheld(const struct dns_asker *asker, const char *name, const char *target,
                     __u16 port)
{
	struct dns_call call;

	start_call(&call, DNS_CALL_WITHHELD, asker->ticket, port, name);
	jail_tell(&call, set_target(&call, target));
}

static bool may_follow(const struct dns_asker *asker, const char *name, const char *target)
{
	struct dns_call call;
	bool may = false;

	start_call(&call, DNS_CALL_FOLLOW, asker->ticket, 0, name);
	jail_ask(&call, set_target(&call, target), &may, sizeof(may), NULL);
	return may;
}

static void shortened(const struct dns_asker *asker, const char *name)
{
	struct dns_call call;

	start_call(&call, DNS_CALL_SHORTENED, asker->ticket, 0, name);
	jail_tell(&call, DNS_CALL_HEADER);
}

static void shed(const struct dns_asker *asker)
{
	tell(DNS_CALL_SHED, asker->ticket, 0, NULL, 0);
}

static void send_reply(const __u8 *message, size_t size, void *context)
{
	AUTO_FREE __u64 *ticket = context;

	tell(DNS_CALL_DONE, *ticket, 0, message, size);
}

static void on_job(evutil_socket_t channel, short what, void *context)
{
	struct dns_responder *responder = context;
	struct dns_job job;
	int fd;

	(void)channel, (void)what;
	jail_receive(&job, sizeof(job), &fd);

	struct dns_asker asker = { .sandbox = job.sandbox,
		                   .on_link = job.on_link,
		                   .ticket = job.ticket };

	if (job.kind == DNS_JOB_QUERY)
		dns_responder_datagram(responder, &asker, job.query, job.size, send_reply,
		                       xmemdup(&job.ticket, sizeof(job.ticket)));
	else if (job.kind == DNS_JOB_STREAM && fd >= 0)
		dns_streams_add(&responder->streams, &asker, fd);
	else if (job.kind == DNS_JOB_STREAM)
		stream_closed(&asker);
	else if (job.kind == DNS_JOB_FORGET)
		dns_responder_forget(responder, job.sandbox);
	else
		dns_streams_drain(&responder->streams);
	tell(DNS_CALL_TAKEN, job.ticket, 0, NULL, 0);
}

void dns_process_confine(void)
{
	jail_enter(DNS_PROCESS_NAME, allowed, ARRAY_SIZE(allowed));
}

void dns_process_main(void)
{
	static const struct dns_daemon_ops daemon = { decide,    open_addresses, connect_to,
		                                      forwarded, stream_closed,  withheld,
		                                      shortened, shed,           may_follow };
	struct error error = { "cannot make an event loop" };
	struct event_base *loop = event_base_new();
	struct dns_responder responder;

	if (loop && !dns_responder_start(&responder, loop, &daemon, &error)) {
		event_add(event_new(loop, JAIL_JOBS, EV_READ | EV_PERSIST, on_job, &responder),
		          NULL);
		dns_process_confine();
		event_base_dispatch(loop);
		error_format(&error, errno, "its event loop failed: %m");
	}
	fputs(error.text, stderr);
	_exit(EXIT_FAILURE);
}

int dns_process_probe(struct error *error)
{
	int result = jail_probe(DNS_PROCESS_NAME, error);

	return result ? fail(error, -result, "the resolver process failed: %s", error->text) : 0;
}
