/* The network devices of a namespace. */
#pragma once

#include <net/if.h>
#include <stdbool.h>
#include <stddef.h>

#define NO_NSID (-1)

struct device {
	int index;
	char name[IF_NAMESIZE];
	char kind[16]; /* "veth", "tun" and so on; empty for hardware and loopback */
	bool ethernet, loopback, up, carrier;
	int peer;      /* the index of a veth's other end, or of a device's parent */
	int peer_nsid; /* what this namespace calls the one that `peer` is in; or NO_NSID */
};

/* The caller frees them. */
int devices_list(int netns, struct device **devices, size_t *count);

/* By name, or by index if there is no name. */
int device_find(int netns, const char *name, int index, struct device *device);

/* What one namespace calls another, or NO_NSID. */
int devices_nsid(int netns, int other);

/* A socket that becomes readable when a device changes. */
int devices_monitor(int netns);

/* Visits the changed devices that the socket has news of. False if some news was lost. */
bool devices_read_news(int monitor, void (*visit)(const struct device *device, void *context),
                       void *context);
