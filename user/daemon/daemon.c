#include "daemon/daemon.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/api.h"
#include "events/log.h"
#include "sandbox/sandbox.h"
#include "sandbox/upkeep.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/paths.h"
#include "util/worker.h"

#define IDLE_CHECK_US 100000

/* Long enough for a script's next `run` to find the programs loaded. */
#define IDLE_TIME SECOND

/* A daemon that was just killed may not have let go of its lock yet. */
#define LOCK_ATTEMPTS 200
#define LOCK_PAUSE_US 10000

struct daemon {
	struct event_base *loop;
	struct event *stop_signals[2], *idle_timer;
	int own_lock, start_lock;
	bool loaded;
	__u64 last_busy;
};

static int prepare_folders(struct error *error)
{
	const char *folders[] = { paths()->state, paths()->logs };

	for (size_t i = 0; i < ARRAY_SIZE(folders); i++) {
		int result = directory_make(folders[i], i ? 0750 : 0700);

		if (result)
			return fail(error, -result, "cannot make %s: %m; the daemon needs root",
			            folders[i]);
	}
	return 0;
}

static int become_the_only_one(struct daemon *daemon, struct error *error)
{
	AUTO_FREE char *path = xasprintf("%s/daemon.lock", paths()->state);

	daemon->own_lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	if (daemon->own_lock < 0)
		return fail(error, errno, "cannot open %s: %m; the daemon needs root", path);
	for (int attempt = 0; attempt < LOCK_ATTEMPTS; attempt++, usleep(LOCK_PAUSE_US))
		if (!flock(daemon->own_lock, LOCK_EX | LOCK_NB))
			return 0;
	return fail(error, EBUSY,
	            "a daemon is running in %s already; stop it first, or set POSTERN_DIR for a "
	            "second one",
	            paths()->state);
}

static void on_stop_signal(int number, short what, void *loop)
{
	(void)number, (void)what;
	event_base_loopbreak(loop);
}

/* A client holds the start lock from finding no daemon until it has connected to a new one. */
static void exit_if_idle(int fd, short what, void *context)
{
	struct daemon *daemon = context;

	(void)fd, (void)what;
	if (sandboxes()->count || worker_is_busy())
		daemon->last_busy = clock_now();
	if (clock_now() - daemon->last_busy < IDLE_TIME)
		return;
	daemon->start_lock = open(paths()->lock, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	if (daemon->start_lock >= 0 && flock(daemon->start_lock, LOCK_EX | LOCK_NB))
		release_fd(&daemon->start_lock);
	else
		event_base_loopbreak(daemon->loop);
}

static void prepare_process(struct daemon *daemon)
{
	static const int numbers[] = { SIGTERM, SIGINT };
	struct rlimit files;

	umask(0022);
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	if (!getrlimit(RLIMIT_NOFILE, &files))
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++) {
		daemon->stop_signals[i] =
			evsignal_new(daemon->loop, numbers[i], on_stop_signal, daemon->loop);
		event_add(daemon->stop_signals[i], NULL);
	}
}

static int start(struct daemon *daemon, const struct daemon_options *options, struct error *error)
{
	prepare_process(daemon);

	int result = prepare_folders(error) ?: become_the_only_one(daemon, error)
	                     ?: log_open(paths()->log, error) ?: kernel_open(paths()->pins, error);

	daemon->loaded = !result;
	result = result ?: upkeep_start(daemon->loop, options->least_life, error)
	                 ?: api_start(daemon->loop, paths()->socket, error);
	if (!result && options->on_demand) {
		daemon->last_busy = clock_now();
		daemon->idle_timer = event_new(daemon->loop, -1, EV_PERSIST, exit_if_idle, daemon);
		event_add(daemon->idle_timer, &(struct timeval){ .tv_usec = IDLE_CHECK_US });
	}
	return result;
}

static void stop(struct daemon *daemon)
{
	if (daemon->loaded) {
		upkeep_stop();
		api_stop();
		if (!sandbox_slots_in_use())
			kernel_unpin(paths()->pins);
		kernel_close();
	}
	log_close();
	for (size_t i = 0; i < ARRAY_SIZE(daemon->stop_signals); i++)
		event_free(daemon->stop_signals[i]);
	if (daemon->idle_timer)
		event_free(daemon->idle_timer);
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

int daemon_run(const struct daemon_options *options, struct error *error)
{
	struct daemon daemon = { .loop = event_base_new(), .own_lock = -1, .start_lock = -1 };

	if (!daemon.loop)
		return fail(error, errno, "cannot make an event loop: %m");

	int result = start(&daemon, options, error);

	if (!result) {
		announce(options->ready_fd, "ready");
		event_base_dispatch(daemon.loop);
	}
	stop(&daemon);
	if (result)
		announce(options->ready_fd, error->text);
	return result;
}
