#include "kubernetes/node_lock.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "util/paths.h"
#include "util/table.h"

int node_lock_open(struct node_lock *lock, const char *pod, bool create, struct error *error)
{
	AUTO_FREE char *path = xasprintf("%s/node.lock", paths()->state);

	lock->own = (off_t)(hash_stable(pod, strlen(pod)) >> 8 << 4);
	lock->fd = open(path, O_RDWR | O_NOFOLLOW | O_CLOEXEC | (create ? O_CREAT : 0), 0600);
	return lock->fd < 0 ? fail(error, errno, "cannot open %s: %m", path) : 0;
}

static struct flock range_of(const struct node_lock *lock, enum claim claim, int type)
{
	return (struct flock){ .l_type = (short)type,
		               .l_start = claim + (claim >= CLAIM_ALIVE ? lock->own : 0),
		               .l_len = 1 };
}

bool node_lock_set(const struct node_lock *lock, enum claim claim, bool held)
{
	struct flock range = range_of(lock, claim,
	                              !held                   ? F_UNLCK
	                              : claim < CLAIM_STANDBY ? F_WRLCK
	                                                      : F_RDLCK);

	return !fcntl(lock->fd, F_OFD_SETLK, &range);
}

bool node_lock_held_by_other(const struct node_lock *lock, enum claim claim)
{
	struct flock range = range_of(lock, claim, F_WRLCK);

	return !fcntl(lock->fd, F_OFD_GETLK, &range) && range.l_type != F_UNLCK;
}
