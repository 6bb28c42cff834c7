/* postern-cni: a chained CNI plugin that holds a pod's start until the node's agent has guarded it.
 * It is linked statically, since it runs on the node and not in Postern's image. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "cni/protocol.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/text.h"

#define DEFAULT_SOCKET "/run/postern/" CNI_SOCKET
#define PAUSE_US 20000

/* In seconds. The kubelet gives a pod's sandbox minutes, and then asks again. */
#define DEFAULT_WAIT 30.0
#define SHORT_WAIT 3.0 /* enough for one agent to take over from another */

#define LETTERS_AND_DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

static const char *const versions[] = { CNI_VERSIONS };

/* Functions that take a call return zero or a negative enum cni_code. */
struct call {
	json_t *config, *request;
	struct error error;
};

static __u64 now(void)
{
	return clock_read(CLOCK_MONOTONIC);
}

/* The place in `versions`, or -1. */
static int rank_of(const char *version)
{
	for (size_t i = 0; version && i < ARRAY_SIZE(versions); i++)
		if (!strcmp(version, versions[i]))
			return (int)i;
	return -1;
}

static const char *version_of(const struct call *call)
{
	return json_text(call->config, "cniVersion") ?: versions[ARRAY_SIZE(versions) - 1];
}

static int print(struct call *call, const json_t *result)
{
	if (json_dumpf(result, stdout, JSON_COMPACT) || puts("") < 0 || fflush(stdout))
		return fail(&call->error, CNI_IO_FAILURE, "cannot write to standard output");
	return 0;
}

/* Talking to the agent. */

static int send_request(const char *path, const json_t *request, __u64 deadline)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	struct timeval timeout = { .tv_sec =
		                           1 + (deadline > now() ? deadline - now() : 0) / SECOND };
	AUTO_FREE char *text = json_dumps(request, JSON_COMPACT);
	AUTO_FREE char *line = xasprintf("%s\n", text);
	AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

	if (strlen(path) >= sizeof(address.sun_path))
		return -ENAMETOOLONG;
	memcpy(address.sun_path, path, strlen(path));
	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout)) ||
	    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout)) ||
	    connect(fd, (void *)&address, sizeof(address)))
		return -errno;
	return file_write_fd(fd, line, strlen(line)) ?: take_fd(&fd);
}

static int ask_once(struct call *call, __u64 deadline)
{
	const char *path = json_text(call->config, "socket") ?: DEFAULT_SOCKET;
	AUTO_CLOSE int fd = send_request(path, call->request, deadline);
	AUTO_FREE char *text = NULL;
	int result = fd < 0 ? fd : file_read_fd(fd, CNI_MAX_MESSAGE, &text, NULL);
	AUTO_JSON json_t *reply = result ? NULL : json_loads(text, 0, NULL);

	if (!json_is_object(reply))
		return fail(&call->error, CNI_TRY_AGAIN,
		            "Postern's agent does not answer on %s: %s; see to the Postern pod of "
		            "this node",
		            path, strerror(result == -EAGAIN ? ETIMEDOUT : -result ?: ECONNRESET));
	if (!json_object_get(reply, "error"))
		return 0;

	int code = (int)json_integer_value(json_object_get(reply, "code"));

	return fail(&call->error, code > 0 ? code : CNI_NOT_GUARDED, "%s",
	            json_text(reply, "error") ?: "the agent refused");
}

/* Asks until the agent can tell, for at most that many seconds and the configuration's `wait`. */
static int ask(struct call *call, double seconds)
{
	const json_t *wait = json_object_get(call->config, "wait");

	if (json_is_number(wait) && json_number_value(wait) >= 0 &&
	    json_number_value(wait) < seconds)
		seconds = json_number_value(wait);

	__u64 deadline = now() + (__u64)(seconds * SECOND);
	int result;

	while ((result = ask_once(call, deadline)) == -CNI_TRY_AGAIN && now() < deadline)
		usleep(PAUSE_US);
	return result;
}

static bool is_exempt(const struct call *call)
{
	const json_t *name;
	size_t i;

	json_array_foreach(json_object_get(call->config, "exempt"), i, name)
		if (json_equal(name, json_object_get(call->request, "namespace")))
			return true;
	return false;
}

/* The commands. */

/* A container that is no pod is not Postern's to guard. A pod of an exempt namespace starts when
 * the agent cannot tell, since the cluster may need it to recover. */
static int ask_about_pod(struct call *call)
{
	AUTO_CLOSE int netns = open(getenv("CNI_NETNS") ?: "", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	const json_t *previous = json_object_get(call->config, "prevResult");
	const json_t *given = json_object_get(call->config, "runtimeConfig");

	if (!json_is_object(previous))
		return fail(&call->error, CNI_BAD_CONFIGURATION,
		            "there is no prevResult; " CNI_PLUGIN " must follow the plugin that "
		            "makes the pod's interface");
	if (!json_text(call->request, "namespace") && !json_text(call->request, "pod"))
		return 0;
	if (!json_text(call->request, "namespace") || !json_text(call->request, "pod"))
		return fail(&call->error, CNI_BAD_ENVIRONMENT,
		            "CNI_ARGS must have both K8S_POD_NAMESPACE and K8S_POD_NAME");
	json_object_update_new(call->request,
	                       json_pack("{s:i, s:O*, s:O*, s:O*}", "netns_fd", netns, "interfaces",
	                                 json_object_get(previous, "interfaces"), "dns",
	                                 json_object_get(given, "dns"), "cgroup",
	                                 json_object_get(given, "cgroupPath")));

	int result = ask(call, is_exempt(call) ? SHORT_WAIT : DEFAULT_WAIT);

	return result == -CNI_TRY_AGAIN && is_exempt(call) ? 0 : result;
}

static int add(struct call *call)
{
	json_t *previous = json_object_get(call->config, "prevResult");

	if (!json_object_get(previous, "cniVersion"))
		json_object_set_new(previous, "cniVersion", json_string(version_of(call)));
	return ask_about_pod(call) ?: print(call, previous);
}

/* A pod's hooks go with its cgroup and veth, so an agent that misses this leaks nothing. */
static int release(struct call *call)
{
	ask(call, 0);
	return 0;
}

static int collect_garbage(struct call *call)
{
	json_t *valid = json_object_get(call->config, "cni.dev/valid-attachments");

	/* Go writes an empty list as null. */
	if (!json_is_array(valid) && !json_is_null(valid))
		return fail(&call->error, CNI_BAD_CONFIGURATION,
		            "GC needs the list cni.dev/valid-attachments");
	json_object_set(call->request, "valid", valid);
	return release(call);
}

static int status(struct call *call)
{
	return ask(call, SHORT_WAIT) ? -CNI_UNAVAILABLE : 0;
}

static int list_versions(struct call *call)
{
	AUTO_JSON json_t *result =
		json_pack("{s:s, s:[]}", "cniVersion", version_of(call), "supportedVersions");

	for (size_t i = 0; i < ARRAY_SIZE(versions); i++)
		json_array_append_new(json_object_get(result, "supportedVersions"),
		                      json_string(versions[i]));
	return print(call, result);
}

static const struct verb {
	const char *name, *since;
	int (*run)(struct call *call);
	const char *needs[3];
} verbs[] = {
	{ "ADD", "0.3.0", add, { "CNI_CONTAINERID", "CNI_IFNAME", "CNI_NETNS" } },
	{ "DEL", "0.3.0", release, { "CNI_CONTAINERID", "CNI_IFNAME" } },
	{ "CHECK", "0.4.0", ask_about_pod, { "CNI_CONTAINERID", "CNI_IFNAME", "CNI_NETNS" } },
	{ "GC", "1.1.0", collect_garbage, { "CNI_PATH" } },
	{ "STATUS", "1.1.0", status, { NULL } },
	{ "VERSION", NULL, list_versions, { NULL } },
};

/* Reading the runtime's input. */

static int read_config(struct call *call, const struct verb *verb)
{
	AUTO_FREE char *text = NULL;
	json_error_t problem;
	size_t size;
	int result = file_read_fd(STDIN_FILENO, CNI_MAX_MESSAGE, &text, &size);

	if (result)
		return fail(&call->error, CNI_IO_FAILURE, "cannot read the configuration: %s",
		            strerror(-result));
	call->config = json_loadb(text, size, 0, &problem);
	if (!verb->since)
		return 0;
	if (!json_is_object(call->config))
		return fail(&call->error, CNI_UNDECODABLE,
		            "the configuration is no JSON object: %s",
		            call->config ? "it is a list" : problem.text);

	const char *version = json_text(call->config, "cniVersion");

	if (rank_of(version) < rank_of(verb->since))
		return fail(&call->error, CNI_INCOMPATIBLE_VERSION,
		            "%s takes a cniVersion from %s to %s, and not %s", verb->name,
		            verb->since, versions[ARRAY_SIZE(versions) - 1], version ?: "none");
	if (!json_text(call->config, "name"))
		return fail(&call->error, CNI_BAD_CONFIGURATION, "the network has no name");
	return 0;
}

static int check_environment(struct call *call, const struct verb *verb)
{
	const char *id = getenv("CNI_CONTAINERID");
	AUTO_FREE char *missing = xstrdup("");

	for (size_t i = 0; i < ARRAY_SIZE(verb->needs) && verb->needs[i]; i++) {
		if (!*(getenv(verb->needs[i]) ?: "")) {
			AUTO_FREE char *before = missing;

			missing = xasprintf("%s%s%s", before, *before ? ", " : "", verb->needs[i]);
		}
	}
	if (*missing)
		return fail(&call->error, CNI_BAD_ENVIRONMENT, "%s needs %s", verb->name, missing);
	if (verb->needs[1] && id &&
	    (!strspn(id, LETTERS_AND_DIGITS) || id[strspn(id, LETTERS_AND_DIGITS "_.-")]))
		return fail(&call->error, CNI_BAD_ENVIRONMENT,
		            "CNI_CONTAINERID may hold only letters, digits and _.-");
	return 0;
}

/* The value of a key in CNI_ARGS, which is like A=1;B=2, or NULL. */
static json_t *argument(const char *key)
{
	AUTO_FREE char *copy = xstrdup(getenv("CNI_ARGS") ?: "");
	char *rest = copy;

	for (char *value; (value = strsep(&rest, ";"));)
		if (!strcmp(strsep(&value, "="), key) && value && *value)
			return text_json(value);
	return NULL;
}

static int run(struct call *call, const char *command)
{
	const struct verb *verb = NULL;

	for (size_t i = 0; i < ARRAY_SIZE(verbs); i++)
		if (!strcmp(command, verbs[i].name))
			verb = &verbs[i];
	if (!verb)
		return fail(
			&call->error, CNI_BAD_ENVIRONMENT,
			"CNI_COMMAND must be ADD, DEL, CHECK, GC, STATUS or VERSION; a container "
			"runtime runs this plugin of Postern " VERSION);

	int result = read_config(call, verb) ?: check_environment(call, verb);

	call->request = json_pack("{s:s, s:s*, s:o*, s:o*, s:o*, s:o*, s:o*}", "command", command,
	                          "network", json_text(call->config, "name"), "container",
	                          text_json(getenv("CNI_CONTAINERID")), "ifname",
	                          text_json(getenv("CNI_IFNAME")), "namespace",
	                          argument("K8S_POD_NAMESPACE"), "pod", argument("K8S_POD_NAME"),
	                          "uid", argument("K8S_POD_UID"));
	return result ?: verb->run(call);
}

int main(void)
{
	struct call call = { 0 };

	signal(SIGPIPE, SIG_IGN);

	int result = run(&call, getenv("CNI_COMMAND") ?: "");

	if (result) {
		AUTO_JSON json_t *report =
			json_pack("{s:s, s:i, s:o}", "cniVersion", version_of(&call), "code",
		                  -result, "msg", text_json(call.error.text));

		print(&call, report);
	}
	json_decref(call.config);
	json_decref(call.request);
	return result ? EXIT_FAILURE : EXIT_SUCCESS;
}
