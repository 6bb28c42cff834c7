/* postern-kubernetes: the roles that the Helm chart runs. */
#include <errno.h>
#include <getopt.h>
#include <libgen.h>
#include <string.h>

#include "cni/protocol.h"
#include "kubernetes/agent.h"
#include "kubernetes/node.h"
#include "kubernetes/status_writer.h"
#include "kubernetes/uninstall.h"
#include "util/clock.h"
#include "util/net.h"
#include "util/text.h"
#include "util/units.h"

#define EXIT_USAGE 2

static const char help[] =
	"Usage: postern-kubernetes ROLE [OPTION...]\n\n"
	"Runs Postern in a cluster. The Helm chart starts each role.\n\n"
	"node       guards the pods of the node NODE_NAME, from the pod POD_NAME in\n"
	"           POD_NAMESPACE. These are variables of its environment\n"
	"  --exempt NAMESPACE    its pods start while the agent cannot tell which\n"
	"                        policies apply; repeats. POD_NAMESPACE always is\n"
	"  --cluster-domain NAME the cluster's DNS domain (cluster.local)\n"
	"  --cluster-dns ADDR    the cluster's resolver; repeats (from resolv.conf)\n"
	"  --cni-bin-dir DIR     the runtime's plugins (/host/opt/cni/bin)\n"
	"  --cni-conf-dir DIR    its network configuration (/host/etc/cni/net.d)\n"
	"  --cni-drop-in         the runtime has libcni 1.3 or later, so the main\n"
	"                        CNI's file need not be changed\n"
	"  --metrics ADDR:PORT   serve Prometheus metrics, while this pod serves\n"
	"  --ca PATH             sign for decrypted hosts with this CA\n"
	"  --linger DURATION     after SIGTERM, wait this long for a successor (25s)\n"
	"  --remove              take Postern off the node instead\n"
	"ready      succeeds if `node` in this pod is ready\n"
	"  --alive               or merely runs\n"
	"status     writes the policies' conditions; a cluster needs one\n"
	"uninstall  has the DaemonSet in POD_NAMESPACE take Postern off every node\n"
	"  --daemonset NAME      its name\n"
	"  --wait DURATION       fail after this long (4m)\n\n"
	"`node` starts `postern daemon`, and the role `agent` with its own options. It\n"
	"needs postern and " CNI_PLUGIN " in the folder of this program.\n";

enum pod_role {
	ROLE_NODE = 1 << 0,
	ROLE_AGENT = 1 << 1,
	ROLE_READY = 1 << 2,
	ROLE_STATUS = 1 << 3,
	ROLE_UNINSTALL = 1 << 4,
};

static const char *const roles[] = { "node", "agent", "ready", "status", "uninstall" };

#define ON_NODE (ROLE_NODE | ROLE_AGENT)

/* The value is the roles that take the option. */
static const struct option known[] = {
	{ "exempt", required_argument, NULL, ON_NODE },
	{ "cluster-domain", required_argument, NULL, ON_NODE },
	{ "cluster-dns", required_argument, NULL, ON_NODE },
	{ "cni-bin-dir", required_argument, NULL, ON_NODE },
	{ "cni-conf-dir", required_argument, NULL, ON_NODE },
	{ "cni-drop-in", no_argument, NULL, ON_NODE },
	{ "metrics", required_argument, NULL, ON_NODE },
	{ "ca", required_argument, NULL, ON_NODE },
	{ "linger", required_argument, NULL, ON_NODE },
	{ "remove", no_argument, NULL, ROLE_NODE },
	{ "supervised", no_argument, NULL, ROLE_AGENT },
	{ "alive", no_argument, NULL, ROLE_READY },
	{ "daemonset", required_argument, NULL, ROLE_UNINSTALL },
	{ "wait", required_argument, NULL, ROLE_UNINSTALL },
	{ 0 },
};

/* `given` holds a list of values for each option. */
static int read_options(enum pod_role role, int argc, char **argv, json_t *given,
                        struct error *error)
{
	opterr = 0;
	for (int index = 0, takers; (takers = getopt_long(argc, argv, "+", known, &index)) != -1;) {
		const char *name = known[index].name;

		if (takers == '?' || !(takers & role))
			return fail(error, EINVAL, "'%s' is no option of %s, or lacks its value",
			            takers == '?' ? argv[optind - 1] : name, argv[0]);
		if (!json_object_get(given, name))
			json_object_set_new(given, name, json_array());
		json_array_append_new(json_object_get(given, name), text_json(optarg ?: ""));
	}
	return optind < argc ? fail(error, EINVAL, "'%s' was not expected", argv[optind]) : 0;
}

static const char *value_of(const json_t *given, const char *name, const char *otherwise)
{
	const json_t *values = json_object_get(given, name);

	return json_string_value(json_array_get(values, json_array_size(values) - 1)) ?: otherwise;
}

static int read_duration(const char *text, __u64 *duration, struct error *error)
{
	return duration_parse(text, duration)
	               ? 0
	               : fail(error, EINVAL, "'%s' is no duration, like 30s", text);
}

static int read_variable(const char *name, const char **value, struct error *error)
{
	*value = getenv(name) ?: "";
	return **value ? 0 : fail(error, EINVAL, "%s is not set; the downward API gives it", name);
}

static int check_addresses(const json_t *list, struct error *error)
{
	for (size_t i = 0; i < json_array_size(list); i++) {
		const char *text = json_string_value(json_array_get(list, i));

		if (!address_parse(text, &(struct address){ 0 }))
			return fail(error, EINVAL, "'%s' is no IP address", text);
	}
	return 0;
}

static char *sibling(const char *name)
{
	AUTO_FREE char *own = realpath("/proc/self/exe", NULL);

	return xasprintf("%s/%s", own ? dirname(own) : "/usr/bin", name);
}

static int run_node(const json_t *given, const struct agent_options *agent, int argc, char **argv,
                    struct error *error)
{
	static const char *const passed_on[][2] = { { "metrics", "--metrics" }, { "ca", "--ca" } };
	AUTO_FREE char *postern = sibling("postern"), *self = sibling("postern-kubernetes");
	AUTO_FREE char **agent_argv = xalloc((argc + 3) * sizeof(char *));

	/* The pod's output is the lasting log. The daemon's only bridges a takeover or a stall. */
	const char *daemon_argv[16] = { postern, "daemon", "--ready-fd=3", "--log-size=8MiB",
		                        "--log-keep=1" };
	size_t count = 5;
	struct node_options options = { .pod = agent->own_name,
		                        .daemon_argv = (char **)daemon_argv,
		                        .agent_argv = agent_argv,
		                        .remove = value_of(given, "remove", NULL),
		                        .cni = &agent->cni };

	for (size_t i = 0; !options.remove && i < ARRAY_SIZE(passed_on); i++) {
		if (*value_of(given, passed_on[i][0], "")) {
			daemon_argv[count++] = passed_on[i][1];
			daemon_argv[count++] = value_of(given, passed_on[i][0], "");
		}
	}
	agent_argv[0] = self;
	agent_argv[1] = "agent";
	agent_argv[2] = "--supervised";
	memcpy(agent_argv + 3, argv + 1, (argc - 1) * sizeof(char *));
	return read_duration(value_of(given, "linger", "25s"), &options.linger, error)
	               ?: node_run(&options, error);
}

static int run_on_node(enum pod_role role, const json_t *given, int argc, char **argv,
                       struct error *error)
{
	AUTO_FREE char *plugin = sibling(CNI_PLUGIN);
	AUTO_JSON json_t *exempt = json_copy(json_object_get(given, "exempt")) ?: json_array();
	struct agent_options agent = {
		.dns = { value_of(given, "cluster-domain", "cluster.local"),
		         json_object_get(given, "cluster-dns") },
		.cni = { .program = plugin,
		         .bin_dir = value_of(given, "cni-bin-dir", "/host/opt/cni/bin"),
		         .conf_dir = value_of(given, "cni-conf-dir", "/host/etc/cni/net.d"),
		         .exempt = exempt,
		         .drop_in = value_of(given, "cni-drop-in", NULL) },
		.ready_fd = value_of(given, "supervised", NULL) ? 3 : -1,
	};
	int result = check_addresses(agent.dns.servers, error)
	                     ?: read_variable("NODE_NAME", &agent.node, error);

	result = result ?: read_variable("POD_NAMESPACE", &agent.own_namespace, error);
	result = result ?: read_variable("POD_NAME", &agent.own_name, error);
	if (result)
		return result;
	json_array_append_new(exempt, text_json(agent.own_namespace));
	return role == ROLE_AGENT ? agent_run(&agent, error)
	                          : run_node(given, &agent, argc, argv, error);
}

static int run_uninstall(const json_t *given, struct error *error)
{
	const char *namespace, *name = value_of(given, "daemonset", NULL);
	__u64 wait = 0;

	if (!name)
		return fail(error, EINVAL, "uninstall needs --daemonset");

	int result = read_variable("POD_NAMESPACE", &namespace, error)
	                     ?: read_duration(value_of(given, "wait", "4m"), &wait, error);

	return result ?: uninstall_run(namespace, name, wait, error);
}

static int run(int argc, char **argv, struct error *error)
{
	AUTO_JSON json_t *given = json_object();
	enum pod_role role = 0;
	const char *pod;

	for (size_t i = 0; i < ARRAY_SIZE(roles); i++)
		if (!strcmp(argv[0], roles[i]))
			role = 1 << i;

	int result = role ? read_options(role, argc, argv, given, error)
	                  : fail(error, EINVAL, "there is no role '%s'", argv[0]);

	if (result)
		return result;
	if (role == ROLE_READY)
		return read_variable("POD_NAME", &pod, error)
		               ?: node_probe(pod, value_of(given, "alive", NULL), error);
	if (role == ROLE_STATUS)
		return status_writer_run(error);
	return role == ROLE_UNINSTALL ? run_uninstall(given, error)
	                              : run_on_node(role, given, argc, argv, error);
}

int main(int argc, char **argv)
{
	struct error error;

	if (argc < 2 || !strcmp(argv[argc - 1], "--help") || !strcmp(argv[argc - 1], "-h")) {
		fputs(help, argc < 2 ? stderr : stdout);
		return argc < 2 ? EXIT_USAGE : EXIT_SUCCESS;
	}
	if (!strcmp(argv[1], "--version")) {
		puts("postern-kubernetes " VERSION);
		return EXIT_SUCCESS;
	}

	int result = run(argc - 1, argv + 1, &error);

	if (result)
		complain("%s%s", error.text,
		         result == -EINVAL ? "; see 'postern-kubernetes --help'" : "");
	return result == -EINVAL ? EXIT_USAGE : result ? EXIT_FAILURE : EXIT_SUCCESS;
}
