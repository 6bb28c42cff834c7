#include "support/fake_daemon.h"

#include <glob.h>
#include <unistd.h>

#include "dns/service.h"
#include "events/event_bus.h"
#include "events/log.h"
#include "gateway/service.h"
#include "policy/grant.h"
#include "util/net.h"
#include "util/text.h"
#include "util/worker.h"

struct fake_daemon host;

static struct event_base *loop;
static char *log_path;
static char *ca_folder; /* beside the state folder, so that it is no part of the footprint */

/* The DNS service: it answers nothing, and lets the test call the gate in its place. */

static struct dns_gate gate;

static int start_dns(struct event_base *base, const struct dns_gate *given,
                     const struct dns_files *files, struct dns_service **service,
                     struct error *error)
{
	(void)base, (void)files, (void)error;
	gate = *given;
	*service = NULL;
	return 0;
}

static void answer_nothing(struct dns_service *service, const struct dns_asker *asker,
                           const __u8 *query, size_t size, dns_reply *reply, void *context)
{
	(void)service, (void)asker, (void)query, (void)size;
	reply(NULL, 0, context);
}

static void forget_nothing(struct dns_service *service, __u32 sandbox)
{
	(void)service, (void)sandbox;
}

static void visit_host(struct dns_service *service, dns_host_visitor *visit, void *context)
{
	(void)service;
	if (host.hosts_name)
		visit(host.hosts_name, &host.hosts_address, 1, context);
}

static bool read_at_once(const struct dns_service *service, __u32 sandbox)
{
	(void)service, (void)sandbox;
	return false;
}

static const struct dns_backend fake_dns = { .start = start_dns,
	                                     .datagram = answer_nothing,
	                                     .forget = forget_nothing,
	                                     .each_host = visit_host,
	                                     .is_reading = read_at_once };

bool host_resolve(__u32 id, const char *name, const char *address)
{
	struct address parsed;
	size_t count = 1;

	assert_true(address_parse(address, &parsed));
	return !gate.resolved(gate.context, &(struct dns_asker){ .sandbox = id }, name, &parsed,
	                      &count, 1) &&
	       count;
}

void host_write_hosts(const char *name, const char *address)
{
	host.hosts_name = name;
	assert_true(address_parse(address, &host.hosts_address));
	gate.hosts_changed(gate.context);
}

__u64 host_generation(__u32 id)
{
	return gate.generation(gate.context, id);
}

/* Events */

static void receive(struct subscriber *subscriber, const char *line, size_t size, __u64 denials)
{
	(void)subscriber, (void)denials;
	json_array_append_new(host.events, json_loadb(line, size, 0, NULL));
}

static struct subscriber subscriber = { .all = true, .receive = receive };

size_t host_count_events(__u32 id, const char *field, const char *value)
{
	const json_t *event;
	size_t i, count = 0;

	json_array_foreach(host.events, i, event)
		if (json_says(event, "sandbox_id", subject_id_text(id).text) &&
		    json_says(event, field, value))
			count += json_integer_value(json_object_get(event, "count")) ?: 1;
	return count;
}

/* The manager */

static void finish_jobs(void)
{
	while (worker_is_busy())
		event_base_loop(loop, EVLOOP_ONCE);
}

/* A gateway that starts no process, and so takes no connection. */

static struct gateway_service *start_gateway(struct event_base *base, const char *folder, int slots,
                                             const struct gateway_callbacks *callbacks)
{
	(void)base, (void)folder, (void)slots, (void)callbacks;
	return NULL;
}

static void leave_gateway(struct gateway_service *service)
{
	(void)service;
}

static int need_gateway(struct gateway_service *service, bool decrypts, struct error *error)
{
	(void)service, (void)decrypts, (void)error;
	return 0;
}

static void forget_in_gateway(struct gateway_service *service, __u32 sandbox, bool flush)
{
	(void)service, (void)sandbox, (void)flush;
}

static void gateway_broadcast(struct gateway_service *service, json_t *job)
{
	(void)service;
	json_decref(job);
}

static bool gateway_is_flushing(const struct gateway_service *service, __u32 sandbox)
{
	(void)service, (void)sandbox;
	return false;
}

static const struct gateway_backend fake_gateway = { .start = start_gateway,
	                                             .stop = leave_gateway,
	                                             .need = need_gateway,
	                                             .retire = leave_gateway,
	                                             .forget = forget_in_gateway,
	                                             .is_flushing = gateway_is_flushing,
	                                             .broadcast = gateway_broadcast };

int host_start(void)
{
	struct sandbox_environment environment = { .loop = loop,
		                                   .kernel = &fake_kernel_ops,
		                                   .dns = &fake_dns,
		                                   .gateway = &fake_gateway,
		                                   .now = fake_now,
		                                   .state_folder = host.folder,
		                                   .own_ca = ca_folder,
		                                   .default_proxy = host.default_proxy,
		                                   .min_ttl = FAKE_MIN_TTL };
	int result = sandbox_manager_start(&environment, &host.manager, &host.error);

	finish_jobs();
	return result;
}

void host_stop(void)
{
	if (host.manager)
		sandbox_manager_stop(TAKE(host.manager));
}

void host_advance(__u64 time, int ticks)
{
	fake.now += time;
	while (ticks--)
		sandbox_manager_tick(host.manager);
	finish_jobs();
}

void host_poll(void)
{
	event_base_loop(loop, EVLOOP_NONBLOCK);
	finish_jobs();
}

int host_setup(void **state)
{
	(void)state;
	fake_kernel_reset();
	host = (struct fake_daemon){ .folder = "/tmp/postern-state-XXXXXX",
		                     .events = json_array() };
	assert_non_null(mkdtemp(host.folder));
	log_path = xasprintf("%s/events.jsonl", host.folder);
	ca_folder = xasprintf("%s-ca", host.folder);
	assert_int_equal(log_open(log_path, &host.error), 0);
	loop = event_base_new();
	event_bus_subscribe(&subscriber);
	return host_start();
}

static size_t each_file(const char *folder, int (*visit)(const char *path))
{
	AUTO_FREE char *pattern = xasprintf("%s/*", folder);
	glob_t found = { 0 };

	glob(pattern, 0, NULL, &found);

	size_t count = found.gl_pathc;

	for (size_t i = 0; visit && i < count; i++)
		visit(found.gl_pathv[i]);
	globfree(&found);
	return count;
}

int host_teardown(void **state)
{
	(void)state;
	fake.after_change = NULL;
	host_stop();
	event_bus_unsubscribe(&subscriber);
	log_close();
	free(log_path);
	event_base_free(loop);
	json_decref(host.events);
	json_decref(host.reply);
	json_decref(host.default_proxy);
	each_file(ca_folder, unlink);
	rmdir(ca_folder);
	free(ca_folder);
	each_file(host.folder, unlink);
	return rmdir(host.folder);
}

size_t host_footprint(void)
{
	size_t count = each_file(host.folder, NULL) - 1; /* but for the log */

	for (enum map map = 0; map < MAP_COUNT; map++)
		count += fake_count(map);
	return count;
}

struct sandbox *host_sandbox(__u32 id)
{
	struct sandbox *sandbox = sandbox_by_id(host.manager, id);

	assert_non_null(sandbox);
	return sandbox;
}

/* Requests */

struct answer {
	bool came;
	int result;
	__u32 id;
};

static void on_done(int result, json_t *reply, const struct error *error, void *context)
{
	*(struct answer *)context =
		(struct answer){ true, result, strtoul(json_text(reply, "id") ?: "0", NULL, 16) };
	if (result)
		host.error = *error;
	json_decref(host.reply);
	host.reply = reply;
}

static int await(const struct answer *answer)
{
	finish_jobs();
	assert_true(answer->came);
	return answer->result;
}

static json_t *source_of(const char *policy)
{
	return policy ? json_pack("{s:[{s:s, s:s}]}", "documents", "name", "p", "text", policy)
	              : NULL;
}

int host_try_attach(int tap, const char *policy, struct sandbox_spec spec, __u32 *id)
{
	AUTO_JSON json_t *targets = json_pack("[{s:o}]", "link", json_sprintf("tap%d", tap));
	AUTO_JSON json_t *source = source_of(policy);
	struct answer answer = { 0 };

	spec.targets = targets;
	spec.source = source;
	sandbox_create(host.manager, &spec, on_done, &answer);

	int result = await(&answer);

	*id = answer.id;
	return result;
}

__u32 host_attach(int tap, const char *policy)
{
	__u32 id;

	assert_int_equal(host_try_attach(tap, policy, (struct sandbox_spec){ 0 }, &id), 0);
	return id;
}

static int change(__u32 id, struct change_request request)
{
	struct answer answer = { 0 };

	request.done = on_done;
	request.context = &answer;
	sandbox_change(host_sandbox(id), &request);
	return await(&answer);
}

int host_reload_secrets(__u32 id, const char *policy, json_t *secrets)
{
	return change(id, (struct change_request){ .kind = CHANGE_RELOAD,
	                                           .files = source_of(policy),
	                                           .secrets = secrets });
}

int host_reload(__u32 id, const char *policy)
{
	return host_reload_secrets(id, policy, NULL);
}

int host_grant(__u32 id, const char *entry, __u64 duration)
{
	struct change_request request = { .kind = CHANGE_GRANT, .duration = duration };

	assert_int_equal(grant_parse(entry, false, 0, &request.grant, &host.error), 0);
	return change(id, request);
}

void host_detach(__u32 id)
{
	struct answer answer = { 0 };

	sandbox_detach(host_sandbox(id), &(struct api_peer){ .pid = 1 }, on_done, &answer);
	assert_int_equal(await(&answer), 0);
	assert_int_equal(answer.id, id);
}
