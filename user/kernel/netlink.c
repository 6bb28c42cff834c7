#include "kernel/netlink.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "kernel/netns.h"
#include "util/alloc.h"

void *netlink_start(struct netlink_request *request, __u16 type, __u16 flags, size_t size)
{
	static __u32 sequence;

	memset(request->buffer, 0, sizeof(request->buffer));
	request->header = mnl_nlmsg_put_header(request->buffer);
	request->header->nlmsg_type = type;
	request->header->nlmsg_seq = ++sequence;
	request->header->nlmsg_flags =
		NLM_F_REQUEST | flags | ((flags & NLM_F_DUMP) == NLM_F_DUMP ? 0 : NLM_F_ACK);
	return mnl_nlmsg_put_extra_header(request->header, size);
}

/* A dump that fails ends like any other, with the error inside its last message. */
static int on_end(const struct nlmsghdr *message, void *context)
{
	const int *error = mnl_nlmsg_get_payload(message);

	(void)context;
	errno = mnl_nlmsg_get_payload_len(message) < sizeof(*error) ? 0 : -*error;
	return errno ? MNL_CB_ERROR : MNL_CB_STOP;
}

int netlink_exchange(int fd, struct netlink_request *request, mnl_cb_t receive, void *context)
{
	static mnl_cb_t endings[] = { [NLMSG_ERROR] = on_end, [NLMSG_DONE] = on_end };
	_Alignas(struct nlmsghdr) char answer[32768];
	int state = MNL_CB_OK;

	if (send(fd, request->header, request->header->nlmsg_len, 0) < 0)
		return -errno;
	while (state == MNL_CB_OK) {
		ssize_t size = TEMP_FAILURE_RETRY(recv(fd, answer, sizeof(answer), 0));

		if (size < 0)
			return -errno;
		/* Skip the rest of the answer to an earlier request that failed. */
		if (((struct nlmsghdr *)answer)->nlmsg_seq != request->header->nlmsg_seq)
			continue;
		state = mnl_cb_run2(answer, size, 0, 0, receive, context, endings, NLMSG_DONE + 1);
	}
	return state == MNL_CB_ERROR ? -errno : 0;
}

int netlink_route(int netns, struct netlink_request *request, mnl_cb_t receive, void *context)
{
	AUTO_CLOSE int fd = netns_socket(netns, AF_NETLINK, SOCK_RAW, NETLINK_ROUTE);

	/* The kernel answers within the send, so the socket need not block. */
	return fd < 0 ? fd : netlink_exchange(fd, request, receive, context);
}

static const struct nlattr *find(const void *start, const void *end, __u16 type)
{
	for (const struct nlattr *at = start; mnl_attr_ok(at, (const char *)end - (const char *)at);
	     at = mnl_attr_next(at))
		if (mnl_attr_get_type(at) == type)
			return at;
	return NULL;
}

const struct nlattr *netlink_find(const struct nlmsghdr *message, size_t size, __u16 type)
{
	return find(mnl_nlmsg_get_payload_offset(message, size),
	            mnl_nlmsg_get_payload_tail(message), type);
}

const struct nlattr *netlink_find_nested(const struct nlattr *nest, __u16 type)
{
	const char *start = nest ? mnl_attr_get_payload(nest) : NULL;

	return start ? find(start, start + mnl_attr_get_payload_len(nest), type) : NULL;
}
