#include "sandbox/targets/local_nets.h"

#include <string.h>

#include "sandbox/targets/links.h"
#include "sandbox/targets/netns_handles.h"

struct update {
	struct sandbox *sandbox;
	struct device *devices; /* the host's */
	size_t device_count;
	struct table kept; /* the keys that were written */
};

static void update_release(struct update *update)
{
	free(update->devices);
	table_clear(&update->kept, NULL);
}

/* A bridge with any other kind of port, such as a network card, leads off the host. */
static bool joins_own_guests(const struct update *update, const char *name)
{
	const struct netns_handle *host = netns_host(update->sandbox->manager);
	const struct device *end = update->devices + update->device_count,
			    *bridge = update->devices;
	bool own = false;

	while (bridge < end && strcmp(bridge->name, name) != 0)
		bridge++;
	if (bridge == end || strcmp(bridge->kind, "bridge") != 0)
		return false;
	for (const struct device *port = update->devices; port < end; port++) {
		if (port->master != bridge->index)
			continue;
		if (strcmp(port->kind, "veth") != 0 && strcmp(port->kind, "tun") != 0)
			return false;
		own |= link_last_holder(host, port->index) == update->sandbox;
	}
	return own;
}

static int put(struct update *update, const struct address *address, __u32 length, __u8 net)
{
	struct prefix_key key = { PREFIX_KEY_BITS + length, update->sandbox->subject.id, { 0 } };

	memcpy(key.words, address->words, sizeof(key.words));
	table_put(&update->kept, &key, sizeof(key), update);
	update->sandbox->has_local_nets = true;
	return kernel_of(update->sandbox)->map_put(MAP_LOCAL_NETS, &key, &net);
}

/* Every device has the link-local subnets, and one of them holds the metadata service. */
static bool is_routable(const struct address *address)
{
	bool link_local = address_is_ipv4(address)
	                          ? address->bytes[12] == 169 && address->bytes[13] == 254
	                          : address->bytes[0] >= 0xfe;

	return !link_local && !address_is_loopback(address);
}

/* The host's address goes first, so that its subnet never opens it. */
static int put_address(struct update *update, const struct interface_address *own)
{
	if (!is_routable(&own->address))
		return 0;

	bool bridged = own->length < ADDRESS_BITS && joins_own_guests(update, own->device);
	int result = bridged || update->sandbox->job
	                     ? put(update, &own->address, ADDRESS_BITS, LOCAL_NET_HOST)
	                     : 0;

	return result || !bridged ? result
	                          : put(update, &own->address, own->length, LOCAL_NET_BRIDGE);
}

/* This also takes what a sandbox left that ended while no daemon ran. */
static void delete_if_stale(const void *found, void *context)
{
	const struct prefix_key *key = found;
	const struct update *update = context;
	const struct sandbox *sandbox = update->sandbox;

	if (key->table == sandbox->subject.id ? !table_get(&update->kept, key, sizeof(*key))
	                                      : !sandbox_by_id(sandbox->manager, key->table))
		kernel_of(sandbox)->map_delete(MAP_LOCAL_NETS, key);
}

void local_nets_erase(struct sandbox *sandbox)
{
	if (sandbox->has_local_nets)
		sandbox->has_local_nets = kernel_of(sandbox)->map_each(
			MAP_LOCAL_NETS, delete_if_stale, &(struct update){ .sandbox = sandbox });
}

int local_nets_update(struct sandbox *sandbox)
{
	if (sandbox->link_count < (sandbox->job ? 1 : 2)) {
		local_nets_erase(sandbox);
		return 0;
	}

	const struct kernel_ops *kernel = kernel_of(sandbox);
	AUTO(update_release) struct update update = { .sandbox = sandbox };
	AUTO_FREE struct interface_address *addresses = NULL;
	size_t count = 0;
	int result = kernel->devices_list(netns_host(sandbox->manager)->fd, &update.devices,
	                                  &update.device_count)
	                     ?: kernel->interface_addresses(&addresses, &count);

	if (result)
		return result;
	for (size_t i = 0; i < count; i++)
		result = put_address(&update, &addresses[i]) ?: result;
	if (sandbox->has_local_nets)
		result = kernel->map_each(MAP_LOCAL_NETS, delete_if_stale, &update) ?: result;
	return result;
}
