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
	bool unopened; /* it has no carrier even if it is set up: for a tap, nobody holds it */
	bool removed;  /* only in a notification */
	int master;    /* the index of the bridge that it is a port of, or zero */
	int peer;      /* the index of a veth's other end, or of a device's parent */
	int peer_nsid; /* the nsid of the namespace that `peer` is in, or NO_NSID */
};

/* `*devices` starts as NULL. The caller frees it, after a failure too. */
int devices_list(int netns, struct device **devices, size_t *count);

/* By name, or by index if there is no name. Only -ENODEV means that there is none. */
int device_find(int netns, const char *name, int index, struct device *device);

/* The nsid that `other` has in `netns`, or NO_NSID. */
int devices_nsid(int netns, int other, int *nsid);

/* A netlink socket that receives RTM_NEWLINK and RTM_DELLINK notifications. */
int devices_monitor(int netns);

/* Visits the device of each waiting notification. False if some may have been lost. */
bool devices_read_changes(int monitor, void (*visit)(const struct device *device, void *context),
                          void *context);
