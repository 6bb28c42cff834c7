#include "kernel/taps.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/if_tun.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "util/net.h"
#include "util/text.h"

/* Zero unless the file is a character device. Its path tells nothing: a chroot has its own nodes.
 */
static int device_number(const struct process_file *file, dev_t *number)
{
	*number = 0;
	if (file->target[0] != '/')
		return 0;

	AUTO_FREE char *path = xasprintf("/proc/%d/fd/%d", file->pid, file->fd);
	struct statx info;

	/* The file may be on a FUSE mount that the sandbox serves. That may never answer, and it
	 * refuses root unless the mask is empty. The type and the device number come unasked. */
	if (statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, 0, &info))
		return process_unless_gone(file->pid, -errno);
	if (S_ISCHR(info.stx_mode))
		*number = makedev(info.stx_rdev_major, info.stx_rdev_minor);
	return 0;
}

/* Gives -EMEDIUMTYPE for a macvtap or an ipvtap. */
static int check_not_macvtap(dev_t number)
{
	AUTO_FREE char *link =
		xasprintf("/sys/dev/char/%u:%u/subsystem", major(number), minor(number));
	char class[PATH_MAX] = "";

	if (readlink(link, class, sizeof(class) - 1) < 0)
		return errno == ENOENT ? 0 : -errno;
	return text_ends_with(class, "vtap") ? -EMEDIUMTYPE : 0;
}

int tap_of_file(const struct process_file *file, struct tap *tap)
{
	dev_t number;
	int result = device_number(file, &number);

	if (result || !number)
		return result ?: -ENOTTY;
	if (number != TUN_DEVICE)
		return check_not_macvtap(number) ?: -ENOTTY;

	AUTO_CLOSE int copy = process_copy_file(file);
	struct ifreq request = { 0 };

	if (copy < 0)
		return copy == -ENOENT ? -ENOTTY : copy;
	/* EBADFD means that no device is attached to the file. */
	tap->netns = ioctl(copy, TUNGETIFF, &request) ?: ioctl(copy, TUNGETDEVNETNS);
	if (tap->netns < 0)
		return errno == EBADFD ? -ENOTTY : -errno;
	memcpy(tap->name, request.ifr_name, sizeof(tap->name));
	return 0;
}
