#include "util/unix_socket.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

int socket_listen_privately(const char *path, struct error *error)
{
	AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	struct sockaddr_un local = { .sun_family = AF_UNIX };

	if (strlen(path) >= sizeof(local.sun_path))
		return fail(error, ENAMETOOLONG, "%s is too long for a socket; shorten POSTERN_DIR",
		            path);
	memcpy(local.sun_path, path, strlen(path));
	unlink(path);
	if (fd < 0 || fchmod(fd, 0600) || bind(fd, (void *)&local, sizeof(local)) ||
	    listen(fd, SOMAXCONN))
		return fail(error, errno, "cannot listen on %s: %m", path);
	return take_fd(&fd);
}
