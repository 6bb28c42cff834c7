#include "daemon/listener.h"

#include <errno.h>
#include <event2/event.h>
#include <libgen.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/state_dir.h"
#include "util/unix_socket.h"

static const struct timeval retry_pause = { .tv_sec = 1 };

static struct {
	struct evhttp *server;
	const char *path;
	struct evhttp_bound_socket *bound;
	struct event *on_changed, *on_retry;
	bool failing;
} listener;

/* Open connections outlive the socket that accepted them. */
static int serve(struct error *error)
{
	AUTO_CLOSE int fd = socket_listen_privately(listener.path, error);

	if (fd < 0)
		return fd;
	if (listener.bound)
		evhttp_del_accept_socket(listener.server, listener.bound);
	listener.bound = evhttp_accept_socket_with_handle(listener.server, fd);
	if (!listener.bound)
		return fail(error, errno, "cannot serve %s: %m", listener.path);
	take_fd(&fd);
	return 0;
}

/* The bound socket keeps its inode, so a deletion shows only as a change of the link count. A watch
 * for deletions in the folder would wake the daemon for each record that it replaces. */
static int watch(struct error *error)
{
	AUTO_FREE char *copy = xstrdup(listener.path);
	int fd = event_get_fd(listener.on_changed);

	if (inotify_add_watch(fd, dirname(copy), IN_MOVE_SELF) < 0 ||
	    inotify_add_watch(fd, listener.path, IN_ATTRIB | IN_MOVE_SELF | IN_DONT_FOLLOW) < 0)
		return fail(error, errno, "cannot watch %s: %m", listener.path);
	return 0;
}

static int restore(struct error *error)
{
	struct stat info;

	if (listener.bound && !lstat(listener.path, &info) && S_ISSOCK(info.st_mode))
		return watch(error);
	if (!listener.failing)
		complain("%s is gone, so the daemon makes it again", listener.path);
	return state_dir_make(error) ?: serve(error) ?: watch(error);
}

static void check(int fd, short what, void *unused)
{
	char events[4096];
	struct error error;

	(void)unused;
	while (what & EV_READ && read(fd, events, sizeof(events)) > 0)
		;

	int result = restore(&error);

	if (result && !listener.failing)
		complain("%s; the daemon keeps trying", error.text);
	if (result)
		evtimer_add(listener.on_retry, &retry_pause);
	listener.failing = result;
}

int listener_start(struct event_base *loop, struct evhttp *server, const char *path,
                   struct error *error)
{
	listener.server = server;
	listener.path = path;

	int result = serve(error);

	if (result)
		return result;

	int fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);

	if (fd < 0) {
		complain("warning: cannot watch %s: %m; if it is deleted, restart the daemon",
		         path);
		return 0;
	}
	listener.on_changed = event_new(loop, fd, EV_READ | EV_PERSIST, check, NULL);
	listener.on_retry = evtimer_new(loop, check, NULL);
	event_add(listener.on_changed, NULL);
	check(-1, 0, NULL);
	return 0;
}

void listener_stop(void)
{
	if (listener.on_changed) {
		AUTO_CLOSE int fd = event_get_fd(listener.on_changed);

		event_free(TAKE(listener.on_changed));
		event_free(TAKE(listener.on_retry));
	}
	if (TAKE(listener.bound))
		unlink(listener.path);
}
