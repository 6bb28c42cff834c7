/* Requests to the kernel over netlink. */
#pragma once

#include <libmnl/libmnl.h>

#define NETLINK_REQUEST_SIZE 1024

struct netlink_request {
	_Alignas(struct nlmsghdr) char buffer[NETLINK_REQUEST_SIZE];
	struct nlmsghdr *header;
};

/* Returns the zeroed body, of `size` bytes. Without NLM_F_DUMP it asks for an acknowledgement. */
void *netlink_start(struct netlink_request *request, __u16 type, __u16 flags, size_t size);

/* Passes each message of the answer to `receive`, which may be NULL. */
int netlink_exchange(int fd, struct netlink_request *request, mnl_cb_t receive, void *context);

/* The same over a route socket of its own, in a network namespace. */
int netlink_route(int netns, struct netlink_request *request, mnl_cb_t receive, void *context);

/* An attribute of a message whose body has `size` bytes, or of a nest. NULL if there is none. */
const struct nlattr *netlink_find(const struct nlmsghdr *message, size_t size, __u16 type);
const struct nlattr *netlink_find_nested(const struct nlattr *nest, __u16 type);
