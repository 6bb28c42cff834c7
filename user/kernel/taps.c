#include "kernel/taps.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "util/net.h"
#include "util/text.h"

/* By number, since a jail has a device node of its own. Zero for any other file. */
static dev_t device_number(const struct process_file *file)
{
	if (file->target[0] != '/')
		return 0;

	AUTO_FREE char *path = xasprintf("/proc/%d/fd/%d", file->pid, file->fd);
	struct statx info;

	/* The file may be on a file system that the sandbox serves, and never answers for. */
	if (statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, STATX_TYPE, &info) || !S_ISCHR(info.stx_mode))
		return 0;
	return makedev(info.stx_rdev_major, info.stx_rdev_minor);
}

int tap_of_file(const struct process_file *file, struct tap *tap)
{
	if (device_number(file) != TUN_DEVICE)
		return -ENOTTY;

	AUTO_CLOSE int process = process_open(file->pid);
	AUTO_CLOSE int copy = process < 0 ? -1 : syscall(SYS_pidfd_getfd, process, file->fd, 0);
	struct ifreq request = { 0 };

	if (copy < 0)
		return errno == ESRCH || errno == EBADF ? -ENOTTY : -errno;
	if (ioctl(copy, TUNGETIFF, &request))
		return -ENOTTY;
	memcpy(tap->name, request.ifr_name, sizeof(tap->name));
	tap->netns = ioctl(copy, TUNGETDEVNETNS);
	return tap->netns < 0 ? -errno : 0;
}

bool tap_is_direct(const struct process_file *file)
{
	dev_t number = device_number(file);
	AUTO_FREE char *link =
		number ? xasprintf("/sys/dev/char/%u:%u/subsystem", major(number), minor(number))
		       : NULL;
	AUTO_FREE char *class = link ? realpath(link, NULL) : NULL;

	return class && text_ends_with(class, "vtap");
}
