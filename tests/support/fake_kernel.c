#include "support/fake_kernel.h"

#include <pthread.h>
#include <sys/socket.h>

#include "shared/decide.h"
#include "shared/gate.h"
#include "support/policies.h"
#include "util/net.h"
#include "util/table.h"

struct fake_kernel fake;

static struct settings settings;
static struct slot slots[MAX_SANDBOXES];
static struct notes notes[MAX_SANDBOXES];
static struct dirty_slots dirty_slots;
static struct meter_accounts meter_accounts;

__u64 fake_now(void)
{
	return fake.now;
}

static struct settings *get_settings(void)
{
	return &settings;
}

static struct slot *get_slot(__u32 index)
{
	return &slots[index];
}

static struct notes *get_notes(__u32 index)
{
	return &notes[index];
}

static struct dirty_slots *get_dirty_slots(void)
{
	return &dirty_slots;
}

static struct meter_accounts *get_meter_accounts(void)
{
	return &meter_accounts;
}

struct slot *fake_slot_of(__u32 sandbox)
{
	for (struct slot *slot = slots; slot < slots + MAX_SANDBOXES; slot++)
		if (slot->sandbox == sandbox)
			return slot;
	return NULL;
}

/* Maps. The worker thread changes them too. */

static struct fake_map {
	size_t key_size, value_size;
	struct table entries;
} maps[MAP_COUNT] = {
	[MAP_PREFIXES] = { sizeof(struct prefix_key), sizeof(struct prefix), { 0 } },
	[MAP_PAGES] = { sizeof(__u64), sizeof(struct class_page), { 0 } },
	[MAP_LEARNED] = { sizeof(struct learned_key), sizeof(struct learned), { 0 } },
	[MAP_NAMES] = { sizeof(__u64), sizeof(union name), { 0 } },
	[MAP_SECRETS] = { sizeof(struct secret_key), sizeof(struct secret_entry), { 0 } },
	[MAP_TALLIES] = { sizeof(struct tally_key), sizeof(struct tally), { 0 } },
	[MAP_METERS] = { sizeof(struct meter_key), sizeof(__u64), { 0 } },
	[MAP_LINK_FLOWS] = { sizeof(struct link_key), sizeof(struct link_flow), { 0 } },
	[MAP_LINK_INSPECTIONS] = { sizeof(struct link_key), 0, { 0 } },
};

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

static void unlock(const int *unused)
{
	(void)unused;
	pthread_mutex_unlock(&lock);
}

#define LOCKED AUTO(unlock) __attribute__((unused)) int locked = pthread_mutex_lock(&lock)

static void *find(enum map map, const void *key)
{
	return table_get(&maps[map].entries, key, maps[map].key_size);
}

static int put(enum map map, const void *key, const void *value)
{
	LOCKED;

	if (fake.puts_until_error && !--fake.puts_until_error)
		return fake.put_error;
	free(table_put(&maps[map].entries, key, maps[map].key_size,
	               xmemdup(value, maps[map].value_size)));
	if (fake.after_change)
		fake.after_change();
	return 0;
}

static int replace(enum map map, const void *key, const void *value)
{
	LOCKED;
	void *found = find(map, key);

	if (found)
		memcpy(found, value, maps[map].value_size);
	return found ? 0 : -ENOENT;
}

static int get(enum map map, const void *key, void *value)
{
	LOCKED;
	const void *found = find(map, key);

	if (fake.gets_until_error && !--fake.gets_until_error)
		return -ENOMEM;
	if (found)
		memcpy(value, found, maps[map].value_size);
	return found ? 0 : -ENOENT;
}

static void delete_entry(enum map map, const void *key)
{
	LOCKED;

	free(table_remove(&maps[map].entries, key, maps[map].key_size));
	if (fake.after_change)
		fake.after_change();
}

static int take(enum map map, const void *key, void *value)
{
	int result = get(map, key, value);

	delete_entry(map, key);
	return result;
}

static int each(enum map map, void (*visit)(const void *key, void *context), void *context)
{
	LOCKED;

	for (struct table_cursor cursor = { 0 }; table_next(&maps[map].entries, &cursor);) {
		AUTO_FREE void *key = xmemdup(cursor.key, maps[map].key_size);

		visit(key, context);
	}
	return 0;
}

static int read_batch(enum map map, struct map_cursor *place, map_visitor *visit, void *context)
{
	LOCKED;
	const void *found;

	table_foreach(&maps[map].entries, found) {
		AUTO_FREE void *key = xmemdup(cursor.key, maps[map].key_size);
		AUTO_FREE void *value = xmemdup(found, maps[map].value_size);

		visit(key, value, context);
	}
	place->done = true;
	return 0;
}

size_t fake_count(enum map map)
{
	LOCKED;

	return maps[map].entries.count;
}

/* The decision function over those maps */

static bool covers(const struct prefix_key *prefix, const struct prefix_key *key)
{
	const __u8 *one = (const __u8 *)&prefix->table, *other = (const __u8 *)&key->table;

	for (__u32 bit = 0; bit < prefix->length; bit++)
		if ((one[bit / 8] ^ other[bit / 8]) & 0x80 >> bit % 8)
			return false;
	return prefix->length <= key->length;
}

static const struct prefix *tables_prefix(const struct tables *tables, const struct prefix_key *key)
{
	const struct prefix *longest = NULL, *prefix;

	(void)tables;
	table_foreach(&maps[MAP_PREFIXES].entries, prefix)
		if (covers(cursor.key, key) && (!longest || prefix->length > longest->length))
			longest = prefix;
	return longest;
}

static const struct class_page *tables_page(const struct tables *tables, __u64 id)
{
	(void)tables;
	return find(MAP_PAGES, &id);
}

static struct learned *tables_learned(const struct tables *tables, const struct learned_key *key)
{
	(void)tables;
	return find(MAP_LEARNED, key);
}

static bool tables_own_address(const struct tables *tables, const struct address *address)
{
	(void)tables, (void)address;
	return false;
}

static int evaluate(struct decision *decision)
{
	LOCKED;
	const struct slot *slot = &slots[decision->slot];

	decision->question.now = fake.now;
	decision->question.word = slot->word;
	if (!gate_shut(slot, slot->word, fake.now, &decision->verdict))
		decide(NULL, &decision->question, &decision->verdict);
	return 0;
}

static struct address address_of(const char *text)
{
	struct address address;

	assert_true(address_parse(text, &address));
	return address;
}

bool fake_allows(__u32 sandbox, const char *address, __u16 port)
{
	const struct slot *slot = fake_slot_of(sandbox);

	assert_non_null(slot);

	struct decision decision = {
		.slot = slot - slots,
		.question = { .address = address_of(address), .service = SERVICE(PROTO_TCP, port) },
	};

	evaluate(&decision);
	return decision.verdict.until;
}

/* Rings. Only that of the tallies ever has records. */

struct ring_reader {
	enum map map;
	ring_receiver *receive;
	void *context;
};

static struct tally_key *new_tallies;
static size_t new_tally_count;

static int open_ring(struct event_base *loop, enum map map, ring_receiver *receive, void *context,
                     struct ring_reader **out)
{
	(void)loop;
	*out = xmemdup(&(struct ring_reader){ map, receive, context }, sizeof(**out));
	return 0;
}

static void close_ring(struct ring_reader *reader)
{
	free(reader);
}

static void drain_ring(struct ring_reader *reader)
{
	if (reader->map != MAP_TALLY_RING)
		return;
	for (size_t i = 0; i < new_tally_count; i++)
		reader->receive(&new_tallies[i], reader->context);
	free(TAKE(new_tallies));
	new_tally_count = 0;
}

void fake_deny(__u32 sandbox, const char *address, __u16 port, __u64 count)
{
	struct tally_key key = { .address = address_of(address),
		                 .sandbox = sandbox,
		                 .service = SERVICE(PROTO_TCP, port),
		                 .window = settings.window,
		                 .outcome = OUTCOME_DENY };

	assert_int_equal(
		put(MAP_TALLIES, &key, &(struct tally){ .count = count, .time = fake.now }), 0);
	*APPEND(new_tallies, new_tally_count) = key;
	fake_slot_of(sandbox)->tallies[OUTCOME_DENY]++;
}

/* Links. A stub's id is its link's. */

static __u32 link_constants[FAKE_TAPS][LINK_CONSTANTS], prepared[FAKE_TAPS][LINK_CONSTANTS];

static int find_device(int netns, const char *name, int index, struct device *device)
{
	int tap = name && !strncmp(name, "tap", 3) ? name[3] - '0' : index - 1;

	(void)netns;
	if (tap < 0 || tap >= FAKE_TAPS || fake.tap_is_gone[tap])
		return -ENODEV;
	*device = (struct device){ .index = tap + 1, .kind = "tun", .ethernet = true };
	snprintf(device->name, sizeof(device->name), "tap%d", tap);
	return 0;
}

static int list_no_addresses(struct interface_address **addresses, size_t *count)
{
	*addresses = NULL;
	*count = 0;
	return 0;
}

static int list_devices(int netns, struct device **devices, size_t *count)
{
	struct device device;

	for (int index = 1; index <= FAKE_TAPS; index++)
		if (!find_device(netns, NULL, index, &device))
			*APPEND(*devices, *count) = device;
	return 0;
}

static int route_links(struct error *error)
{
	(void)error;
	return 0;
}

static int prepare_link(int netns, int device, const __u32 constants[LINK_CONSTANTS], bool replace,
                        struct link_hooks *hooks)
{
	(void)netns;
	if (fake.hooked_by[device - 1] && !replace)
		return -EEXIST;
	memcpy(prepared[device - 1], constants, sizeof(prepared[0]));
	if (!replace)
		memcpy(link_constants[device - 1], constants, sizeof(link_constants[0]));
	*hooks = (struct link_hooks){ .stubs = { constants[LINK_ID], constants[LINK_ID] } };
	return 0;
}

static int attach_link(int netns, int device, struct link_hooks *hooks)
{
	int result = fake.attach_error;

	(void)netns;
	hooks->fds[FROM_GUEST] = hooks->fds[TO_GUEST] = -1;
	fake.attach_error = 0;
	if (result)
		return result;
	memcpy(link_constants[device - 1], prepared[device - 1], sizeof(prepared[0]));
	fake.hooked_by[device - 1] = link_constants[device - 1][LINK_SANDBOX];
	if (fake.after_change)
		fake.after_change();
	return 0;
}

static int identify_link(int netns, int device, struct link_identity *identity)
{
	const __u32 *constants = link_constants[device - 1];

	(void)netns;
	*identity = (struct link_identity){
		.hooks = { .stubs = { constants[LINK_ID], constants[LINK_ID] }, .fds = { -1, -1 } },
		.slot = constants[LINK_SLOT],
		.sandbox = constants[LINK_SANDBOX],
		.uses_our_maps = true,
	};
	return fake.hooked_by[device - 1] ? 0 : -ENOENT;
}

static int link_exists(const struct link_hooks *hooks)
{
	fake.link_checks++;
	for (int tap = 0; tap < FAKE_TAPS; tap++)
		if (link_constants[tap][LINK_ID] == hooks->stubs[FROM_GUEST])
			return !fake.tap_is_gone[tap] &&
			       (fake.hooked_by[tap] || hooks->fds[FROM_GUEST] >= 0);
	return false;
}

static int detach_link(int netns, int device, struct link_hooks *hooks)
{
	if (netns >= 0 && link_exists(hooks))
		fake.hooked_by[device - 1] = 0;
	return 0;
}

struct link_key fake_connect(int tap, const char *address, __u16 port)
{
	static __u16 guest_port;
	const __u32 *constants = link_constants[tap];
	struct link_key key = { .guest = address_of("192.0.2.130"),
		                .remote = address_of(address),
		                .guest_port = ++guest_port,
		                .remote_port = port,
		                .link = constants[LINK_ID],
		                .protocol = IPPROTO_TCP };
	struct link_flow flow = { .admission.role = ROLE_OUTBOUND,
		                  .slot = constants[LINK_SLOT],
		                  .sandbox = constants[LINK_SANDBOX],
		                  .seen = settings.window,
		                  .has_sent = { true, true } };

	assert_int_equal(put(MAP_LINK_FLOWS, &key, &flow), 0);
	slots[flow.slot].link_flows[true]++;
	settings.link_flows++;
	return key;
}

/* The daemon's own sockets are Unix sockets on which nothing ever arrives. */

static int open_idle_socket(int netns)
{
	(void)netns;
	return socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
}

/* The monitor of devices carries a `struct device` for each notification. */

static int notifications = -1;

static int open_monitor(int netns)
{
	int ends[2];

	(void)netns;
	assert_int_equal(socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends),
	                 0);
	release_fd(&notifications);
	notifications = ends[1];
	return ends[0];
}

static bool read_changes(int monitor, void (*visit)(const struct device *device, void *context),
                         void *context)
{
	for (struct device device; recv(monitor, &device, sizeof(device), 0) > 0;)
		visit(&device, context);
	return true;
}

void fake_remove_tap(int tap)
{
	struct device device = { .index = tap + 1, .kind = "tun", .removed = true };

	fake.tap_is_gone[tap] = true;
	assert_int_equal(send(notifications, &device, sizeof(device), 0), sizeof(device));
}

static int listen_for_dns(int netns, bool ipv6, __u16 port)
{
	(void)ipv6, (void)port;
	return open_idle_socket(netns);
}

static int open_packet_socket(int netns, int family, int type, int protocol)
{
	(void)netns, (void)family, (void)type, (void)protocol;
	fake.frames_sent++;
	return -EPERM;
}

static bool can_list(__u8 protocol)
{
	(void)protocol;
	return true;
}

static int start_own_addresses(struct event_base *loop, struct error *error)
{
	(void)loop, (void)error;
	return 0;
}

static void stop_own_addresses(void)
{
}

static bool is_own_address(const struct address *address)
{
	return tables_own_address(NULL, address);
}

/* The calls that only cgroups need are left out. */
static int no_descriptor(void)
{
	return -1;
}

static int no_gateway_netns(int netns, int *device)
{
	*device = netns;
	return -EOPNOTSUPP;
}

const struct kernel_ops fake_kernel_ops = {
	.settings = get_settings,
	.slot = get_slot,
	.notes = get_notes,
	.dirty_slots = get_dirty_slots,
	.meter_accounts = get_meter_accounts,
	.evaluate = evaluate,
	.slots_fd = no_descriptor,
	.gateway_netns_open = no_gateway_netns,
	.map_put = put,
	.map_replace = replace,
	.map_get = get,
	.map_take = take,
	.map_delete = delete_entry,
	.map_each = each,
	.map_read_batch = read_batch,
	.ring_open = open_ring,
	.ring_close = close_ring,
	.ring_drain = drain_ring,
	.link_hooks_route = route_links,
	.link_hooks_prepare = prepare_link,
	.link_hooks_attach = attach_link,
	.link_hooks_detach = detach_link,
	.link_hooks_identify = identify_link,
	.link_hooks_exist = link_exists,
	.link_hooks_linger = link_exists,
	.own_addresses_start = start_own_addresses,
	.own_addresses_stop = stop_own_addresses,
	.own_addresses_have = is_own_address,
	.interface_addresses = list_no_addresses,
	.devices_list = list_devices,
	.device_find = find_device,
	.devices_monitor = open_monitor,
	.devices_read_changes = read_changes,
	.netns_socket = open_packet_socket,
	.sockets_open_in = open_idle_socket,
	.sockets_listen_for_dns = listen_for_dns,
	.sockets_can_list = can_list,
};

void fake_kernel_reset(void)
{
	for (enum map map = 0; map < MAP_COUNT; map++)
		table_clear(&maps[map].entries, free);
	free(TAKE(new_tallies));
	new_tally_count = 0;
	memset(slots, 0, sizeof(slots));
	memset(&meter_accounts, 0, sizeof(meter_accounts));
	memset(link_constants, 0, sizeof(link_constants));
	settings = (struct settings){ .name_key = { 1, 2 } };
	fake = (struct fake_kernel){ .now = 1000 * SECOND };
}
