#include "gateway/service.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gateway/channel.h"
#include "gateway/folder.h"
#include "gateway/haproxy.h"
#include "util/base64.h"
#include "util/file.h"
#include "util/jail.h"
#include "util/table.h"

/* Each job that waits may hold a descriptor. */
#define MAX_QUEUED 2048

/* HAProxy's user is this plus the relay's pid, which is above that of any jail. */
#define HAPROXY_FIRST_UID (JAIL_FIRST_UID + (1 << 22))

struct gateway {
	struct gateway_service *service;
	LIST_ENTRY(gateway) link;
	char *folder;
	struct channel *channel; /* NULL while there is no relay */
	struct table flushing;   /* the ids of sandboxes */

	/* These are unset in a gateway of an earlier daemon. */
	struct supervised *relay, *haproxy;
	pid_t relay_pid;
	bool decrypts;
	int log, lifeline; /* HAProxy's ends */
};

struct gateway_service {
	struct event_base *loop;
	struct gateway_callbacks callbacks;
	char *folder; /* of all gateways' folders */
	int slots;
	LIST_HEAD(, gateway) gateways;
	struct gateway *current; /* or NULL; all others are retired */
};

/* Takes over the job and the descriptor. */
static void send_job(const struct gateway *gateway, json_t *job, int fd)
{
	AUTO_JSON json_t *owned = job;
	AUTO_FREE char *text = json_dumps(owned, JSON_COMPACT);

	if (!text || !gateway->channel) {
		release_fd(&fd);
		return;
	}
	channel_send(gateway->channel, text, strlen(text), fd);
	explicit_bzero(text, strlen(text));
}

static void tell(const struct gateway *gateway, const char *kind)
{
	send_job(gateway, json_pack("{s:s}", "kind", kind), -1);
}

static void announce(const struct gateway_service *service)
{
	service->callbacks.changed(service->callbacks.context,
	                           service->current && service->current->channel);
}

static void disconnect(struct gateway *gateway)
{
	supervised_stop(TAKE(gateway->haproxy));
	channel_free(TAKE(gateway->channel));
	table_clear(&gateway->flushing, NULL);
	release_fd(&gateway->log);
	release_fd(&gateway->lifeline);
}

static struct gateway *gateway_new(struct gateway_service *service, const char *folder)
{
	struct gateway *gateway = xalloc(sizeof(*gateway));

	*gateway = (struct gateway){
		.service = service, .folder = xstrdup(folder), .log = -1, .lifeline = -1
	};
	LIST_INSERT_HEAD(&service->gateways, gateway, link);
	return gateway;
}

static void gateway_free(struct gateway *gateway)
{
	LIST_REMOVE(gateway, link);
	free(gateway->folder);
	free(gateway);
}

static void gateway_remove(struct gateway *gateway)
{
	supervised_stop(gateway->relay);
	disconnect(gateway);
	announce(gateway->service);
	folder_remove(gateway->folder);
	gateway_free(gateway);
}

/* The channel */

#define TERMINATE(text) ((text)[sizeof(text) - 1] = '\0')

static bool on_call(void *context, void *message, size_t size, int fd)
{
	struct gateway *gateway = context;
	const struct gateway_callbacks *callbacks = &gateway->service->callbacks;
	struct gateway_call *call = message;

	(void)fd;
	/* A relay that reads has at most one answer waiting for each connection. */
	if (size != sizeof(*call) || call->kind >= GATEWAY_CALL_KINDS ||
	    channel_queued(gateway->channel) > 8 * MAX_QUEUED)
		return false;
	TERMINATE(call->name);
	TERMINATE(call->method);
	TERMINATE(call->path);
	TERMINATE(call->item);
	TERMINATE(call->detail);
	if (call->kind == GATEWAY_FORGOTTEN)
		table_remove(&gateway->flushing, &call->from.steered.sandbox, sizeof(__u32));
	else
		callbacks->called(callbacks->context, gateway, call);
	return true;
}

static void on_closed(void *context)
{
	struct gateway *gateway = context;

	if (gateway != gateway->service->current) {
		gateway_remove(gateway);
		return;
	}
	supervised_kill(gateway->relay, NULL);
	disconnect(gateway);
	announce(gateway->service);
}

static void open_channel(struct gateway *gateway, int fd)
{
	struct channel_callbacks callbacks = { .received = on_call,
		                               .closed = on_closed,
		                               .context = gateway,
		                               .max_size = sizeof(struct gateway_call) };

	setsockopt(fd, SOL_SOCKET, SO_SNDBUFFORCE, &(int){ GATEWAY_MAX_JOB }, sizeof(int));
	gateway->channel = channel_new(gateway->service->loop, fd, &callbacks);
}

/* The processes */

static int start_haproxy(void *context, struct supervised *child)
{
	const struct gateway *gateway = context;

	return haproxy_start(child, gateway->folder, HAPROXY_FIRST_UID + gateway->relay_pid,
	                     gateway->log, gateway->lifeline);
}

/* If the relay has gone, HAProxy has only followed it. */
static void on_haproxy_ended(void *context, const char *why)
{
	const struct gateway *gateway = context;
	const struct gateway_callbacks *callbacks = &gateway->service->callbacks;

	if (!read(gateway->lifeline, &(char){ 0 }, 1))
		return;
	tell(gateway, "restarted");
	callbacks->restarted(callbacks->context, "HAProxy", why);
}

static void need_haproxy(struct gateway *gateway)
{
	struct supervised_callbacks callbacks = { start_haproxy, on_haproxy_ended, gateway };

	if (gateway->decrypts && gateway->channel && !gateway->haproxy)
		gateway->haproxy = supervised_start(gateway->service->loop, "HAProxy", &callbacks);
}

static int open_pair(int *ours, int *theirs)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends))
		return -errno;
	*ours = ends[0];
	*theirs = ends[1];
	return 0;
}

static int open_relay_fds(struct gateway *gateway, int *channel, int fds[RELAY_FDS])
{
	int ends[2];

	if (pipe2(ends, O_CLOEXEC | O_NONBLOCK))
		return -errno;
	gateway->lifeline = ends[0];
	fds[RELAY_LIFELINE] = ends[1];
	fds[RELAY_CONTROL] = folder_listen(gateway->folder, SOCKET_CONTROL, SOCK_SEQPACKET, 0600);
	fds[RELAY_AGENT] = folder_listen(gateway->folder, SOCKET_AGENT, SOCK_STREAM, 0666);
	fds[RELAY_TUNNEL] = folder_listen(gateway->folder, SOCKET_TUNNEL, SOCK_STREAM, 0666);
	for (int i = RELAY_CONTROL; i <= RELAY_TUNNEL; i++)
		if (fds[i] < 0)
			return fds[i];
	return open_pair(channel, &fds[RELAY_DAEMON]) ?: open_pair(&gateway->log, &fds[RELAY_LOG]);
}

static int start_relay(void *context, struct supervised *child)
{
	struct gateway *gateway = context;
	AUTO_CLOSE int channel = -1;
	int fds[RELAY_FDS];

	disconnect(gateway);
	memset(fds, -1, sizeof(fds));
	fds[RELAY_SLOTS] = gateway->service->slots;

	int result = open_relay_fds(gateway, &channel, fds)
	                     ?: supervised_spawn(child, JAIL_PROGRAM,
	                                         (char *[]){ GATEWAY_PROCESS_NAME, NULL }, fds,
	                                         RELAY_FDS, true);

	for (int i = 0; i < RELAY_FDS; i++)
		if (i != RELAY_SLOTS)
			release_fd(&fds[i]);
	if (result >= 0) {
		gateway->relay_pid = result;
		open_channel(gateway, take_fd(&channel));
		need_haproxy(gateway);
	}
	/* No sooner: after a restart of the daemon, the hooks would refuse the clients that wait.
	 */
	announce(gateway->service);
	return result < 0 ? result : 0;
}

/* Its last calls may still be unread, so a retired gateway is removed when its channel closes. */
static void on_relay_ended(void *context, const char *why)
{
	struct gateway *gateway = context;
	const struct gateway_callbacks *callbacks = &gateway->service->callbacks;

	if (gateway == gateway->service->current)
		callbacks->restarted(callbacks->context, "the relay", why);
	else
		supervised_stop(TAKE(gateway->relay));
}

/* The service */

/* The outer folder is not root's, so that a sandboxed root without capabilities cannot enter. */
static int make_folder(const struct gateway_service *service, char *folder)
{
	int result = directory_make(service->folder, 0700);

	if (!result && (chown(service->folder, JAIL_FIRST_UID, JAIL_FIRST_UID) ||
	                !mkdtemp(folder) || chmod(folder, 0711)))
		return -errno;
	return result;
}

static int need(struct gateway_service *service, bool decrypts, struct error *error)
{
	const char *path;

	if (decrypts && !(service->current && service->current->decrypts) &&
	    haproxy_find(&path, error))
		return -EINVAL;
	if (!service->current) {
		AUTO_FREE char *folder =
			xasprintf("%s/%d.XXXXXX", service->folder, GATEWAY_PROTOCOL);
		int result = make_folder(service, folder);

		if (result)
			return fail(error, -result, "cannot make the gateway's folder in %s: %m",
			            service->folder);
		service->current = gateway_new(service, folder);
		service->current->relay =
			supervised_start(service->loop, GATEWAY_PROCESS_NAME,
		                         &(struct supervised_callbacks){
						 start_relay, on_relay_ended, service->current });
	}
	service->current->decrypts |= decrypts;
	need_haproxy(service->current);
	return 0;
}

static void retire(struct gateway_service *service)
{
	struct gateway *gateway = TAKE(service->current);

	if (gateway && gateway->channel)
		tell(gateway, "retire");
	else if (gateway)
		gateway_remove(gateway);
	announce(service);
}

/* A folder's name starts with its relay's protocol. */
static void inherit(struct gateway_service *service, const char *folder)
{
	int fd = folder_connect(folder, SOCKET_CONTROL, SOCK_SEQPACKET);

	if (fd == -ECONNREFUSED || fd == -ENOENT)
		folder_remove(folder);
	else if (fd < 0)
		complain("cannot reach the gateway in %s: %s; its connections will stall", folder,
		         strerror(-fd));
	if (fd < 0)
		return;

	struct gateway *gateway = gateway_new(service, folder);

	open_channel(gateway, fd);
	tell(gateway,
	     strtol(strrchr(folder, '/') + 1, NULL, 10) == GATEWAY_PROTOCOL ? "retire" : "quit");
}

static struct gateway_service *start(struct event_base *loop, const char *state_folder, int slots,
                                     const struct gateway_callbacks *callbacks)
{
	struct gateway_service *service = xalloc(sizeof(*service));

	*service = (struct gateway_service){ .loop = loop,
		                             .callbacks = *callbacks,
		                             .folder = xasprintf("%s/gateway", state_folder),
		                             .slots = slots };

	DIR *folders = opendir(service->folder);

	for (const struct dirent *entry; folders && (entry = readdir(folders));) {
		AUTO_FREE char *folder = xasprintf("%s/%s", service->folder, entry->d_name);

		if (entry->d_name[0] != '.')
			inherit(service, folder);
	}
	if (folders)
		closedir(folders);
	return service;
}

static void stop(struct gateway_service *service)
{
	for (struct gateway *next = LIST_FIRST(&service->gateways), *gateway; (gateway = next);) {
		next = LIST_NEXT(gateway, link);
		supervised_abandon(gateway->relay);
		supervised_abandon(gateway->haproxy);
		channel_free(gateway->channel);
		table_clear(&gateway->flushing, NULL);
		release_fd(&gateway->log);
		release_fd(&gateway->lifeline);
		gateway_free(gateway);
	}
	rmdir(service->folder); /* only if it is empty */
	free(service->folder);
	free(service);
}

static bool hand_over(struct gateway_service *service, const struct gateway_source *from,
                      enum sniffing sniffing, int fd)
{
	const struct gateway *gateway = service->current;
	AUTO_FREE char *encoded = base64_encode(from, sizeof(*from));

	if (!gateway || !gateway->channel || channel_queued(gateway->channel) > MAX_QUEUED)
		return false;
	send_job(gateway,
	         json_pack("{s:s, s:s, s:i}", "kind", "connection", "from", encoded, "sniff",
	                   sniffing),
	         fd);
	return true;
}

static void answer(struct gateway *gateway, const struct gateway_call *call, json_t *job, int fd)
{
	/* A permit without its rules refuses. A longer message would close the channel. */
	if (json_dumpb(job, NULL, 0, JSON_COMPACT) > GATEWAY_MAX_JOB / 2) {
		complain("the request rules and secrets of one host are too large for the gateway");
		json_object_del(job, "rules");
		json_object_del(job, "secrets");
	}
	json_object_set_new(job, "connection", json_integer(call->connection));
	send_job(gateway, job, fd);
}

static int connect_to(const struct gateway *gateway, const char *name)
{
	return folder_connect(gateway->folder, name, SOCK_STREAM);
}

static void forget(struct gateway_service *service, __u32 sandbox, bool flush)
{
	struct gateway *gateway;

	LIST_FOREACH(gateway, &service->gateways, link) {
		if (gateway->channel)
			table_put(&gateway->flushing, &sandbox, sizeof(sandbox), gateway);
		send_job(gateway,
		         json_pack("{s:s, s:I, s:b}", "kind", "forget", "sandbox",
		                   (json_int_t)sandbox, "flush", flush),
		         -1);
	}
}

static bool is_flushing(const struct gateway_service *service, __u32 sandbox)
{
	const struct gateway *gateway;

	LIST_FOREACH(gateway, &service->gateways, link)
		if (table_get(&gateway->flushing, &sandbox, sizeof(sandbox)))
			return true;
	return false;
}

static void broadcast(struct gateway_service *service, json_t *job)
{
	const struct gateway *gateway;

	LIST_FOREACH(gateway, &service->gateways, link)
		send_job(gateway, json_incref(job), -1);
	json_decref(job);
}

const struct gateway_backend gateway_jailed = {
	start, stop, need, retire, hand_over, answer, connect_to, forget, is_flushing, broadcast,
};
