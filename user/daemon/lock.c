#include "daemon/lock.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/file.h>
#include <unistd.h>

#include "util/paths.h"

/* A daemon that was just killed or asked to stop may not have let go yet. */
#define ATTEMPTS 200
#define ATTEMPTS_AFTER_ASKING 2000
#define PAUSE_US 10000

int lock_starting(bool wait)
{
	AUTO_CLOSE int fd = open(paths()->lock, O_RDWR | O_CREAT | O_CLOEXEC, 0600);

	return fd < 0 || flock(fd, wait ? LOCK_EX : LOCK_EX | LOCK_NB) ? -errno : take_fd(&fd);
}

/* The length of the locked range tells which kind of daemon holds it. */
enum {
	RANGE_ON_DEMAND = 1,
	RANGE_STANDING = 2,
};

static bool ask_to_make_way(int fd)
{
	struct flock holder = { .l_type = F_WRLCK, .l_len = RANGE_ON_DEMAND };

	return !fcntl(fd, F_GETLK, &holder) && holder.l_type == F_WRLCK &&
	       holder.l_len == RANGE_ON_DEMAND && holder.l_pid > 0 && !kill(holder.l_pid, SIGTERM);
}

int lock_serving(bool on_demand, struct error *error)
{
	AUTO_FREE char *path = xasprintf("%s/daemon.lock", paths()->state);
	AUTO_CLOSE int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	struct flock lock = { .l_type = F_WRLCK,
		              .l_len = on_demand ? RANGE_ON_DEMAND : RANGE_STANDING };

	if (fd < 0)
		return fail(error, errno, "cannot open %s: %m; the daemon needs root", path);
	for (int left = !on_demand && ask_to_make_way(fd) ? ATTEMPTS_AFTER_ASKING : ATTEMPTS; left;
	     left--) {
		if (!fcntl(fd, F_SETLK, &lock))
			return take_fd(&fd);
		usleep(PAUSE_US);
	}
	return fail(error, EBUSY,
	            "a daemon is running in %s already; stop it first, or set POSTERN_DIR for a "
	            "second one",
	            paths()->state);
}
