/* Each call into the kernel that needs privileges, as one table. The sandboxes' code reaches the
 * kernel only through it, so a unit test can pass a fake. The headers below describe each call. */
#pragma once

#include "kernel/cgroup_hooks.h"
#include "kernel/devices.h"
#include "kernel/gateway_netns.h"
#include "kernel/kernel.h"
#include "kernel/link_hooks.h"
#include "kernel/netns.h"
#include "kernel/own_addresses.h"
#include "kernel/ring.h"
#include "kernel/sockets.h"
#include "kernel/taps.h"
#include "util/net.h"

struct kernel_ops {
	typeof(kernel_settings) *settings;
	typeof(kernel_slot) *slot;
	typeof(kernel_notes) *notes;
	typeof(kernel_dirty_slots) *dirty_slots;
	typeof(kernel_meter_accounts) *meter_accounts;
	typeof(kernel_evaluate) *evaluate;
	typeof(kernel_slots_fd) *slots_fd;

	typeof(map_put) *map_put;
	typeof(map_replace) *map_replace;
	typeof(map_get) *map_get;
	typeof(map_take) *map_take;
	typeof(map_delete) *map_delete;
	typeof(map_each) *map_each;
	typeof(map_read_batch) *map_read_batch;

	typeof(ring_open) *ring_open;
	typeof(ring_close) *ring_close;
	typeof(ring_drain) *ring_drain;

	typeof(cgroup_hooks_attach) *cgroup_hooks_attach;
	typeof(cgroup_hooks_detach) *cgroup_hooks_detach;
	typeof(cgroup_hooks_cover) *cgroup_hooks_cover;
	typeof(cgroup_hooks_exist) *cgroup_hooks_exist;

	typeof(link_hooks_route) *link_hooks_route;
	typeof(link_hooks_prepare) *link_hooks_prepare;
	typeof(link_hooks_attach) *link_hooks_attach;
	typeof(link_hooks_detach) *link_hooks_detach;
	typeof(link_hooks_identify) *link_hooks_identify;
	typeof(link_hooks_exist) *link_hooks_exist;
	typeof(link_hooks_linger) *link_hooks_linger;
	typeof(gateway_netns_open) *gateway_netns_open;

	typeof(own_addresses_start) *own_addresses_start;
	typeof(own_addresses_stop) *own_addresses_stop;
	typeof(own_addresses_have) *own_addresses_have;
	typeof(node_addresses_have) *node_addresses_have;
	typeof(interface_addresses) *interface_addresses;

	typeof(devices_list) *devices_list;
	typeof(device_find) *device_find;
	typeof(devices_nsid) *devices_nsid;
	typeof(devices_monitor) *devices_monitor;
	typeof(devices_read_changes) *devices_read_changes;
	typeof(tap_of_file) *tap_of_file;

	typeof(netns_socket) *netns_socket;
	typeof(sockets_open_in) *sockets_open_in;
	typeof(sockets_listen_for_dns) *sockets_listen_for_dns;
	typeof(sockets_first_sequence) *sockets_first_sequence;
	typeof(sockets_can_list) *sockets_can_list;
	typeof(sockets_list) *sockets_list;
	typeof(sockets_each_unix_listener) *sockets_each_unix_listener;
	typeof(sockets_abort) *sockets_abort;
	typeof(sockets_read_file) *sockets_read_file;
	typeof(sockets_read_udp_client) *sockets_read_udp_client;
	typeof(sockets_restore_resolver) *sockets_restore_resolver;
	typeof(sockets_claim) *sockets_claim;
};

/* The real one, for after kernel_open(). */
extern const struct kernel_ops linux_kernel;
