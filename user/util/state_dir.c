#include "util/state_dir.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/file.h>
#include <unistd.h>

#include "util/file.h"
#include "util/paths.h"

/* A daemon that was just killed or sent SIGTERM may still hold its lock. */
#define ATTEMPTS 200
#define ATTEMPTS_AFTER_SIGTERM 2000
#define PAUSE_US 10000

static int make_directory(const char *path, mode_t mode, struct error *error)
{
	int result = directory_make(path, mode);

	if (result)
		return fail(
			error, -result,
			"cannot make %s: %m; the daemon needs root, and POSTERN_DIR, if set, must "
			"be a writable directory",
			path);
	return 0;
}

int state_dir_make(struct error *error)
{
	return make_directory(paths()->state, 0700, error)
	               ?: make_directory(paths()->logs, 0750, error);
}

static int open_lock_file(const char *path, struct error *error)
{
	int fd = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);

	return fd < 0 ? fail(error, errno, "cannot open %s: %m; the daemon needs root", path) : fd;
}

int state_dir_lock_start(bool wait, struct error *error)
{
	AUTO_CLOSE int fd = open_lock_file(paths()->lock, error);

	if (fd < 0)
		return fd;
	if (TEMP_FAILURE_RETRY(flock(fd, wait ? LOCK_EX : LOCK_EX | LOCK_NB)) < 0)
		return fail(error, errno, "cannot lock %s: %m", paths()->lock);
	return take_fd(&fd);
}

/* The length of the locked range tells which kind of daemon holds it. */
enum {
	RANGE_ON_DEMAND = 1,
	RANGE_SERVICE = 2,
};

static bool stop_on_demand_daemon(int fd)
{
	struct flock holder = { .l_type = F_WRLCK, .l_len = RANGE_ON_DEMAND };

	return !fcntl(fd, F_GETLK, &holder) && holder.l_type == F_WRLCK &&
	       holder.l_len == RANGE_ON_DEMAND && holder.l_pid > 0 && !kill(holder.l_pid, SIGTERM);
}

int state_dir_lock_daemon(bool on_demand, struct error *error)
{
	AUTO_FREE char *path = xasprintf("%s/daemon.lock", paths()->state);
	AUTO_CLOSE int fd = open_lock_file(path, error);
	struct flock lock = { .l_type = F_WRLCK,
		              .l_len = on_demand ? RANGE_ON_DEMAND : RANGE_SERVICE };

	if (fd < 0)
		return fd;

	bool signalled = !on_demand && stop_on_demand_daemon(fd);

	for (int left = signalled ? ATTEMPTS_AFTER_SIGTERM : ATTEMPTS; left; left--) {
		if (!fcntl(fd, F_SETLK, &lock))
			return take_fd(&fd);
		usleep(PAUSE_US);
	}
	return fail(error, EBUSY,
	            "a daemon is running in %s already; stop it first, or set POSTERN_DIR for a "
	            "second one",
	            paths()->state);
}
