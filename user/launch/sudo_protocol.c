#include "launch/sudo_protocol.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "launch/descriptors.h"
#include "util/file.h"

#define MAX_ENVIRONMENT (64 << 20)

/* In the order in which they are sent. */
enum part {
	PART_FD_LIMIT,    /* the value is above every inherited descriptor */
	PART_INHERITED,   /* a descriptor, with its number as the value */
	PART_LOG,         /* a descriptor */
	PART_ENVIRONMENT, /* a file of strings, each with its terminator */
	PART_REQUEST,     /* a file of JSON */
	PART_UMASK,
};

struct message {
	int part, value;
};

union control {
	struct cmsghdr header;
	char space[CMSG_SPACE(sizeof(int))];
};

static int send_part(int channel, enum part part, int value, int fd)
{
	struct message message = { part, value };
	struct iovec data = { &message, sizeof(message) };
	struct msghdr packet = { .msg_iov = &data, .msg_iovlen = 1 };
	union control control = { .space = { 0 } };

	if (fd >= 0) {
		control.header.cmsg_len = CMSG_LEN(sizeof(fd));
		control.header.cmsg_level = SOL_SOCKET;
		control.header.cmsg_type = SCM_RIGHTS;
		memcpy(CMSG_DATA(&control.header), &fd, sizeof(fd));
		packet.msg_control = &control;
		packet.msg_controllen = sizeof(control);
	}
	return sendmsg(channel, &packet, MSG_NOSIGNAL) < 0 ? -errno : 0;
}

static int receive_part(int channel, struct message *message, int *fd)
{
	struct iovec data = { message, sizeof(*message) };
	union control control;
	struct msghdr packet = { .msg_iov = &data,
		                 .msg_iovlen = 1,
		                 .msg_control = &control,
		                 .msg_controllen = sizeof(control) };
	ssize_t got = recvmsg(channel, &packet, MSG_CMSG_CLOEXEC);

	if (got != sizeof(*message) || packet.msg_flags & MSG_CTRUNC)
		return got < 0 ? -errno : -EPROTO;
	if (CMSG_FIRSTHDR(&packet))
		memcpy(fd, CMSG_DATA(&control.header), sizeof(*fd));
	return 0;
}

static int send_strings(int channel, enum part part, char *const *strings)
{
	AUTO_CLOSE int fd = memfd_create("sudo-strings", MFD_CLOEXEC);
	int result = fd < 0 ? -errno : 0;

	for (; !result && *strings; strings++)
		result = file_write_fd(fd, *strings, strlen(*strings) + 1);
	if (!result && lseek(fd, 0, SEEK_SET) < 0)
		result = -errno;
	return result ?: send_part(channel, part, 0, fd);
}

int sudo_protocol_send(int channel, const struct sudo_caller *caller, struct error *error)
{
	AUTO_FREE char *request = json_dumps(caller->request, JSON_COMPACT);
	AUTO_FREE int *fds = NULL;
	size_t count;
	int result = descriptors_list(&fds, &count, error);

	if (result)
		return result;
	result = send_part(channel, PART_FD_LIMIT, count ? fds[count - 1] + 1 : 0, -1);
	for (size_t i = 0; !result && i < count; i++)
		result = send_part(channel, PART_INHERITED, fds[i], fds[i]);
	result = result ?: send_part(channel, PART_LOG, 0, caller->log);
	result = result ?: send_strings(channel, PART_ENVIRONMENT, caller->environment);
	result = result ?: send_strings(channel, PART_REQUEST, (char *[]){ request, NULL });
	result = result ?: send_part(channel, PART_UMASK, caller->umask, -1);
	return result ? fail(error, -result, "cannot hand the command over to root: %m") : 0;
}

static int read_environment(int fd, struct sudo_caller *caller)
{
	size_t size = 0, count = 0;
	int result = file_read_fd(fd, MAX_ENVIRONMENT, &caller->environment_text, &size);

	for (size_t at = 0; !result && at < size; at += strlen(caller->environment_text + at) + 1)
		*APPEND(caller->environment, count) = caller->environment_text + at;
	*APPEND(caller->environment, count) = NULL;
	return result;
}

static int move_channel(struct sudo_caller *caller, int fd_limit)
{
	int moved = fcntl(caller->channel, F_DUPFD_CLOEXEC, fd_limit);

	if (moved < 0)
		return -errno;
	close(caller->channel);
	caller->channel = moved;
	return 0;
}

static int accept_part(struct sudo_caller *caller, const struct message *message, int *fd)
{
	switch (message->part) {
	case PART_FD_LIMIT:
		return move_channel(caller, message->value);
	case PART_INHERITED:
		if (*fd == message->value)
			return fcntl(take_fd(fd), F_SETFD, 0) < 0 ? -errno : 0;
		return dup2(*fd, message->value) < 0 ? -errno : 0;
	case PART_LOG:
		caller->log = take_fd(fd);
		return 0;
	case PART_ENVIRONMENT:
		return caller->environment ? -EPROTO : read_environment(*fd, caller);
	case PART_REQUEST:
		json_decref(caller->request);
		caller->request = json_loadfd(*fd, JSON_DISABLE_EOF_CHECK, NULL);
		return 0;
	case PART_UMASK:
		caller->umask = message->value;
		return caller->request && caller->environment ? 0 : -EPROTO;
	default:
		return -EPROTO;
	}
}

int sudo_protocol_receive(struct sudo_caller *caller, struct error *error)
{
	struct message message = { 0 };

	while (message.part != PART_UMASK) {
		AUTO_CLOSE int fd = -1;
		int result = receive_part(caller->channel, &message, &fd);

		result = result ?: accept_part(caller, &message, &fd);
		if (result)
			return fail(error, -result, "cannot take the command over from sudo: %m");
	}
	return 0;
}
