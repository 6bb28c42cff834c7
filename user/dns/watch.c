#include "dns/watch.h"

#include <libgen.h>
#include <stdbool.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/alloc.h"
#include "util/file.h"
#include "util/table.h"

#define FILE_LIMIT (64 << 20)

/* Not IN_MODIFY, which would show a file that is half written. */
#define FILE_EVENTS (IN_CLOSE_WRITE | IN_ATTRIB | IN_MOVE_SELF | IN_DELETE_SELF)
#define DIRECTORY_EVENTS (IN_CREATE | IN_MOVED_TO | IN_DELETE)

/* inotify makes the usual changes known at once. Polling finds the rest: mounts, links further
 * along the path, and all of them on a host that is out of inotify instances. */
static const struct timeval poll_interval = { .tv_sec = 1 };

struct dns_watch {
	char *path;
	dns_watch_changed *changed;
	void *context;
	int inotify, file; /* a descriptor and its watch on the file, or -1 */
	struct event *notice, *poll;
	uint64_t stamp, content; /* hashes of the file's status and text, when it was last read */
};

/* Zero unless the path leads to a regular file: reading any other could block. */
static uint64_t stamp_of(const char *path)
{
	struct stat status;

	if (stat(path, &status) < 0 || !S_ISREG(status.st_mode))
		return 0;

	const uint64_t words[] = { status.st_dev, status.st_ino, status.st_size,
		                   status.st_ctim.tv_sec, status.st_ctim.tv_nsec };

	return hash_bytes(words, sizeof(words));
}

static void follow_file(struct dns_watch *watch)
{
	int file = inotify_add_watch(watch->inotify, watch->path, FILE_EVENTS);

	if (watch->file >= 0 && watch->file != file)
		inotify_rm_watch(watch->inotify, watch->file);
	watch->file = file;
}

static void read_file(struct dns_watch *watch)
{
	AUTO_FREE char *text = NULL;

	follow_file(watch);
	watch->stamp = stamp_of(watch->path);
	if (watch->stamp && file_read(watch->path, FILE_LIMIT, &text, NULL) < 0)
		watch->stamp = 0; /* so that the next check tries again */
	if (!text)
		text = xstrdup("");

	uint64_t content = hash_bytes(text, strlen(text));

	if (content != watch->content) {
		watch->content = content;
		watch->changed(text, watch->context);
	}
}

/* Two writes may leave the same stamp, so a notice about the file counts by itself. */
static bool file_was_touched(const struct dns_watch *watch)
{
	_Alignas(struct inotify_event) char buffer[4096];
	ssize_t size = read(watch->inotify, buffer, sizeof(buffer));

	for (ssize_t at = 0; at < size;) {
		const struct inotify_event *event = (const void *)(buffer + at);

		if (event->wd == watch->file)
			return true;
		at += sizeof(*event) + event->len;
	}
	return false;
}

void dns_watch_check(struct dns_watch *watch)
{
	if (file_was_touched(watch) || stamp_of(watch->path) != watch->stamp)
		read_file(watch);
}

static void on_event(evutil_socket_t fd, short what, void *watch)
{
	(void)fd, (void)what;
	dns_watch_check(watch);
}

struct dns_watch *dns_watch_start(struct event_base *loop, const char *path,
                                  dns_watch_changed *changed, void *context)
{
	struct dns_watch *watch = xalloc(sizeof(*watch));
	AUTO_FREE char *copy = xstrdup(path);

	*watch = (struct dns_watch){
		.path = xstrdup(path), .changed = changed, .context = context, .file = -1
	};
	watch->inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
	if (watch->inotify >= 0) {
		inotify_add_watch(watch->inotify, dirname(copy), DIRECTORY_EVENTS);
		watch->notice =
			event_new(loop, watch->inotify, EV_READ | EV_PERSIST, on_event, watch);
		event_add(watch->notice, NULL);
	}
	watch->poll = event_new(loop, -1, EV_PERSIST, on_event, watch);
	event_add(watch->poll, &poll_interval);
	read_file(watch);
	return watch;
}

void dns_watch_stop(struct dns_watch *watch)
{
	if (watch->notice)
		event_free(watch->notice);
	event_free(watch->poll);
	release_fd(&watch->inotify);
	free(watch->path);
	free(watch);
}
