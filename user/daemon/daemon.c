#include "daemon/daemon.h"

#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "container/inspector.h"
#include "daemon/api.h"
#include "daemon/metrics.h"
#include "daemon/routes.h"
#include "daemon/sweep.h"
#include "dns/service.h"
#include "events/log.h"
#include "gateway/service.h"
#include "kernel/ops.h"
#include "kernel/probe.h"
#include "util/clock.h"
#include "util/paths.h"
#include "util/state_dir.h"
#include "util/worker.h"

#define IDLE_CHECK_US 100000

/* Long enough for a script's next `run` to find the programs loaded. */
#define IDLE_TIME SECOND

/* The first check also lets a TCP handshake that has begun reach the listener. */
#define DRAIN_CHECK_US 20000

/* New DNS connections wait meanwhile. Their SYN is sent again after 1 s and 3 s, and their clients
 * give up after 5 s. */
#define DRAIN_TIME (2 * SECOND)

#define DESCRIPTOR_TABLE_SIZE 16384
#define TICKS_PER_TRIM 25
#define TRIM_THRESHOLD (256 << 10)

struct daemon {
	struct event_base *loop;
	struct event *signals[3], *idle_timer, *tick_timer, *drain_timer;
	struct sandbox_manager *manager;
	int own_lock, start_lock;
	bool loaded;
	__u32 ticks;
	__u64 last_busy, drain_deadline;
};

static bool on_demand;
static json_t *default_proxy;
static json_t *warnings; /* of what the kernel lacks */

/*
 * A service daemon takes the start lock first. Otherwise a `run` whose on-demand daemon it stops
 * could start another one. The client that starts an on-demand daemon holds that lock for it.
 */
static int take_locks(struct daemon *daemon, struct error *error)
{
	if (!on_demand && (daemon->start_lock = state_dir_lock_start(true, error)) < 0)
		return daemon->start_lock;
	daemon->own_lock = state_dir_lock_daemon(on_demand, error);
	return daemon->own_lock < 0 ? daemon->own_lock : 0;
}

static void exit_if_drained(int fd, short what, void *context)
{
	const struct daemon *daemon = context;

	(void)fd, (void)what;
	if (sandbox_manager_is_drained(daemon->manager) || clock_now() > daemon->drain_deadline)
		event_base_loopbreak(daemon->loop);
}

static void begin_to_stop(struct daemon *daemon)
{
	sandbox_manager_drain(daemon->manager);
	daemon->drain_deadline = clock_now() + DRAIN_TIME;
	daemon->drain_timer = event_new(daemon->loop, -1, EV_PERSIST, exit_if_drained, daemon);
	event_add(daemon->drain_timer, &(struct timeval){ .tv_usec = DRAIN_CHECK_US });
}

static void on_signal(int number, short what, void *context)
{
	struct daemon *daemon = context;

	(void)what;
	if (number == SIGHUP)
		sandbox_reload_all(daemon->manager);
	else if (!daemon->drain_timer)
		begin_to_stop(daemon);
}

static void exit_if_idle(int fd, short what, void *context)
{
	struct daemon *daemon = context;
	struct error ignored;

	(void)fd, (void)what;
	if (sandbox_count(daemon->manager) || worker_is_busy() || inspector_is_busy())
		daemon->last_busy = clock_now();
	if (clock_now() - daemon->last_busy < IDLE_TIME)
		return;
	daemon->start_lock = state_dir_lock_start(false, &ignored);
	if (daemon->start_lock != -EWOULDBLOCK)
		event_base_loopbreak(daemon->loop);
}

void route_daemon(struct call *call)
{
	size_t orphans = sandbox_count_orphans(call->manager);
	json_t *problems = sandbox_manager_problems(call->manager);

	if (orphans)
		json_array_append_new(
			problems,
			json_sprintf("%zu sandboxes are orphaned; 'postern ls' lists them",
		                     orphans));
	call_reply(call, HTTP_OK,
	           json_pack("{s:s, s:i, s:b, s:I, s:I, s:o, s:O, s:O*}", "version", VERSION, "pid",
	                     getpid(), "on_demand", on_demand, "sandboxes",
	                     (json_int_t)sandbox_count(call->manager), "orphans",
	                     (json_int_t)orphans, "problems", problems, "warnings", warnings,
	                     "proxy", default_proxy));
}

void route_ca(struct call *call)
{
	const char *certificates;
	struct error error;

	if (sandbox_manager_ca(call->manager, &certificates, &error))
		call_refuse(call, HTTP_INTERNAL, "%s", error.text);
	else
		call_reply(call, HTTP_OK, json_pack("{s:s}", "certificate", certificates));
}

static void prepare_process(struct daemon *daemon)
{
	static const int numbers[] = { SIGTERM, SIGINT, SIGHUP };
	struct rlimit files;

	/* Left to itself, glibc raises this to 64 MiB, and each thread keeps that much. */
	mallopt(M_TRIM_THRESHOLD, TRIM_THRESHOLD);
	umask(0022);
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	signal(SIGIO, SIG_IGN); /* from the leases on watched files */
	if (!getrlimit(RLIMIT_NOFILE, &files))
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
	/* Once there are threads, each doubling of the descriptor table waits for an RCU grace
	 * period, about 10 ms. So it is grown now. */
	for (int size = 64; size <= DESCRIPTOR_TABLE_SIZE; size *= 2)
		release_fd(&(int){ fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, size - 1) });
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++) {
		daemon->signals[i] = evsignal_new(daemon->loop, numbers[i], on_signal, daemon);
		event_add(daemon->signals[i], NULL);
	}
}

static void warn_of_missing_features(void)
{
	const json_t *warning;
	size_t i;

	warnings = kernel_feature_warnings();
	json_array_foreach(warnings, i, warning)
		complain("warning: %s", json_string_value(warning));
}

/* Gives back the pages that a burst of look-ups or a large policy has left free. */
static bool trim_heap(void *unused, bool quick)
{
	(void)unused;
	if (!quick)
		malloc_trim(0);
	return !quick;
}

static void on_tick(int fd, short what, void *context)
{
	struct daemon *daemon = context;

	(void)fd, (void)what;
	sandbox_manager_tick(daemon->manager);
	if (++daemon->ticks % TICKS_PER_TRIM == 0)
		worker_submit(trim_heap, NULL, NULL);
}

static int start_sandboxes(struct daemon *daemon, const struct daemon_options *options,
                           struct error *error)
{
	struct sandbox_environment environment = { .loop = daemon->loop,
		                                   .kernel = &linux_kernel,
		                                   .dns = &dns_jailed,
		                                   .gateway = &gateway_jailed,
		                                   .now = clock_now,
		                                   .state_folder = paths()->state,
		                                   .min_ttl = options->min_ttl,
		                                   .ask_wait = options->ask_wait,
		                                   .usage_interval = options->usage_interval,
		                                   .ca = options->ca,
		                                   .own_ca = paths()->ca,
		                                   .default_proxy = options->proxy };
	int result = sandbox_manager_start(&environment, &daemon->manager, error);

	if (result)
		return result;
	daemon->tick_timer = event_new(daemon->loop, -1, EV_PERSIST, on_tick, daemon);
	return event_add(daemon->tick_timer, &(struct timeval){ .tv_usec = SANDBOX_TICK / 1000 });
}

static bool any_slot_is_used(void)
{
	for (__u32 index = 0; index < MAX_SANDBOXES; index++)
		if (kernel_slot(index)->sandbox)
			return true;
	return false;
}

static int start(struct daemon *daemon, const struct daemon_options *options, struct error *error)
{
	on_demand = options->on_demand;
	default_proxy = options->proxy;
	prepare_process(daemon);

	int result = clock_init(error) ?: state_dir_make(error) ?: take_locks(daemon, error);

	result = result ?: log_open(paths()->log, error);
	result = result ?: kernel_open(paths()->pins, error);
	daemon->loaded = !result;
	if (daemon->loaded)
		warn_of_missing_features();
	result = result ?: start_sandboxes(daemon, options, error);
	if (!result && options->metrics)
		result = metrics_start(daemon->loop, daemon->manager, options->metrics, error);
	result = result ?: api_start(daemon->loop, daemon->manager, paths()->socket, error);
	release_fd(&daemon->start_lock);
	if (!result && options->on_demand) {
		daemon->last_busy = clock_now();
		daemon->idle_timer = event_new(daemon->loop, -1, EV_PERSIST, exit_if_idle, daemon);
		event_add(daemon->idle_timer, &(struct timeval){ .tv_usec = IDLE_CHECK_US });
	}
	return result;
}

static void stop(struct daemon *daemon)
{
	if (daemon->manager) {
		event_free(daemon->tick_timer);
		sandbox_manager_stop(daemon->manager);
	}
	if (daemon->loaded) {
		sweeps_cancel();
		api_stop();
		metrics_stop();
		if (!any_slot_is_used())
			kernel_unpin(paths()->pins);
		kernel_close();
		json_decref(TAKE(warnings));
	}
	log_close();
	for (size_t i = 0; i < ARRAY_SIZE(daemon->signals); i++)
		event_free(daemon->signals[i]);
	if (daemon->idle_timer)
		event_free(daemon->idle_timer);
	if (daemon->drain_timer)
		event_free(daemon->drain_timer);
	event_base_free(daemon->loop);
	release_fd(&daemon->own_lock);
	release_fd(&daemon->start_lock);
}

static void announce(int fd, const char *news)
{
	if (fd < 0)
		return;
	dprintf(fd, "%s\n", news);
	close(fd);
}

/* systemd's readiness protocol is one datagram. A leading @ stands for an abstract address. */
static void notify_supervisor(const char *news)
{
	const char *path = getenv("NOTIFY_SOCKET") ?: "";
	struct sockaddr_un supervisor = { .sun_family = AF_UNIX };

	if (on_demand || !*path || strlen(path) > sizeof(supervisor.sun_path))
		return;

	AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	memcpy(supervisor.sun_path, path, strlen(path));
	if (*path == '@')
		supervisor.sun_path[0] = '\0';
	if (sendto(fd, news, strlen(news), 0, (void *)&supervisor,
	           offsetof(struct sockaddr_un, sun_path) + strlen(path)) < 0)
		complain("cannot tell the service manager at %s that the daemon is ready: %m",
		         path);
}

int daemon_run(const struct daemon_options *options, struct error *error)
{
	struct daemon daemon = { .loop = event_base_new(), .own_lock = -1, .start_lock = -1 };

	if (!daemon.loop)
		return fail(error, errno, "cannot make an event loop: %m");

	int result = start(&daemon, options, error);

	if (!result) {
		announce(options->ready_fd, "ready");
		notify_supervisor("READY=1");
		event_base_dispatch(daemon.loop);
	}
	stop(&daemon);
	if (result)
		announce(options->ready_fd, error->text);
	return result;
}
