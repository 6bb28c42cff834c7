#include "util/message.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

ssize_t message_send(int socket, const void *bytes, size_t size, int fd)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(fd))] = "";
	struct iovec part = { (void *)bytes, size };
	struct msghdr message = { .msg_iov = &part, .msg_iovlen = 1 };

	if (fd >= 0) {
		message.msg_control = control;
		message.msg_controllen = sizeof(control);
		*CMSG_FIRSTHDR(&message) = (struct cmsghdr){ .cmsg_len = CMSG_LEN(sizeof(fd)),
			                                     .cmsg_level = SOL_SOCKET,
			                                     .cmsg_type = SCM_RIGHTS };
		memcpy(CMSG_DATA((struct cmsghdr *)control), &fd, sizeof(fd));
	}
	return sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
}

ssize_t message_receive(int socket, void *bytes, size_t capacity, int *fd)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(*fd))];
	struct iovec part = { bytes, capacity };
	struct msghdr message = { .msg_iov = &part,
		                  .msg_iovlen = 1,
		                  .msg_control = control,
		                  .msg_controllen = fd ? sizeof(control) : 0 };
	ssize_t size = TEMP_FAILURE_RETRY(recvmsg(socket, &message, MSG_TRUNC));

	if (fd)
		*fd = -1;
	if (fd && size > 0 && CMSG_FIRSTHDR(&message))
		memcpy(fd, CMSG_DATA((struct cmsghdr *)control), sizeof(*fd));
	return size;
}
