#include "gateway/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "util/alloc.h"

/* Opens the folder, and gives a path through that descriptor, which fits into an address. */
static int locate(const char *folder, const char *name, struct sockaddr_un *address)
{
	int fd = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);

	address->sun_family = AF_UNIX;
	snprintf(address->sun_path, sizeof(address->sun_path), "/proc/self/fd/%d/%s", fd, name);
	return fd;
}

int folder_listen(const char *folder, const char *name, int type, mode_t mode)
{
	struct sockaddr_un address;
	AUTO_CLOSE int at = locate(folder, name, &address);
	AUTO_CLOSE int fd = at < 0 ? -1 : socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd < 0 || (unlinkat(at, name, 0) && errno != ENOENT) ||
	    bind(fd, (struct sockaddr *)&address, sizeof(address)) || fchmodat(at, name, mode, 0) ||
	    listen(fd, SOMAXCONN))
		return -errno;
	return take_fd(&fd);
}

int folder_connect(const char *folder, const char *name, int type)
{
	struct sockaddr_un address;
	AUTO_CLOSE int at = locate(folder, name, &address);
	AUTO_CLOSE int fd = at < 0 ? -1 : socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof(address)))
		return -errno;
	return take_fd(&fd);
}

void folder_remove(const char *folder)
{
	DIR *entries = opendir(folder);

	for (const struct dirent *entry; entries && (entry = readdir(entries));)
		unlinkat(dirfd(entries), entry->d_name, 0);
	if (entries)
		closedir(entries);
	rmdir(folder);
}
