/* postern daemon: serves look-ups, events and the API. */
#include <errno.h>
#include <unistd.h>

#include "cli/options.h"
#include "daemon/daemon.h"
#include "events/log.h"
#include "policy/policy.h"
#include "util/paths.h"
#include "util/text.h"
#include "util/units.h"

#define DEFAULT_MIN_TTL (3600 * SECOND)
#define MAX_ASK_WAIT (3600 * SECOND)

enum {
	OPTION_ON_DEMAND = OPTION_OWN,
	OPTION_READY_FD,
	OPTION_MIN_TTL,
	OPTION_ASK_WAIT,
	OPTION_USAGE_INTERVAL,
	OPTION_METRICS,
	OPTION_LOG_SIZE,
	OPTION_LOG_KEEP,
	OPTION_CA,
	OPTION_PROXY,
	OPTION_PROXY_AUTH_FILE,
};

static int check_proxy(json_t *proxy, struct error *error)
{
	AUTO_JSON json_t *source = json_pack("{s:O}", "default_proxy", proxy);
	AUTO(policy_release) struct policy *policy = NULL;
	const char *file = json_text(proxy, "auth_file");
	int result = policy_load(source, &policy, error);

	if (!result && file && access(file, R_OK) < 0)
		return fail(error, errno,
		            "cannot read %s: %m; it must hold the proxy's USER:PASSWORD", file);
	return result;
}

/* Completes the options with the gateway's flags, each of which may be NULL. */
static int serve(struct daemon_options daemon, const char *ca, const char *url,
                 const char *auth_file)
{
	AUTO_FREE char *ca_path = ca ? path_absolute(ca) : NULL;
	AUTO_FREE char *auth_path = auth_file ? path_absolute(auth_file) : NULL;
	AUTO_JSON json_t *proxy = json_pack("{s:s, s:s*}", "url", url, "auth_file", auth_path);
	struct error error;

	if (auth_file && !url)
		return command_misused(&command_daemon, "--proxy-auth-file needs --proxy");
	if (url && (!proxy || (auth_file && !json_object_get(proxy, "auth_file"))))
		return command_misused(&command_daemon,
		                       "the proxy's URL or file is not UTF-8 text");
	if (proxy && check_proxy(proxy, &error))
		return command_misused(&command_daemon, "%s", error.text);
	daemon.ca = ca_path;
	daemon.proxy = proxy;
	if (!daemon_run(&daemon, &error))
		return EXIT_DONE;
	complain("%s", error.text);
	return EXIT_FAILED;
}

static bool read_ask_wait(const char *text, __u64 *wait)
{
	return duration_parse(text, wait) && *wait >= SECOND && *wait <= MAX_ASK_WAIT;
}

static int run(int argc, char **argv)
{
	static const struct option known[] = {
		{ "on-demand", no_argument, NULL, OPTION_ON_DEMAND },
		{ "ready-fd", required_argument, NULL, OPTION_READY_FD },
		{ "min-ttl", required_argument, NULL, OPTION_MIN_TTL },
		{ "ask-wait", required_argument, NULL, OPTION_ASK_WAIT },
		{ "usage-interval", required_argument, NULL, OPTION_USAGE_INTERVAL },
		{ "log-size", required_argument, NULL, OPTION_LOG_SIZE },
		{ "log-keep", required_argument, NULL, OPTION_LOG_KEEP },
		{ "metrics", required_argument, NULL, OPTION_METRICS },
		{ "ca", required_argument, NULL, OPTION_CA },
		{ "proxy", required_argument, NULL, OPTION_PROXY },
		{ "proxy-auth-file", required_argument, NULL, OPTION_PROXY_AUTH_FILE },
		{ 0 },
	};
	struct options options = { .command = &command_daemon, .known = known };
	struct daemon_options daemon = { .ready_fd = -1, .min_ttl = DEFAULT_MIN_TTL };
	const char *ca = NULL, *proxy = NULL, *auth_file = NULL;

	for (int option; (option = options_next(&options, argc, argv)) != OPTION_END;) {
		if (option == OPTION_EXIT)
			return options.status;
		if (option == OPTION_METRICS)
			daemon.metrics = optarg;
		if (option == OPTION_CA)
			ca = optarg;
		if (option == OPTION_PROXY)
			proxy = optarg;
		if (option == OPTION_PROXY_AUTH_FILE)
			auth_file = optarg;
		if (option == OPTION_ON_DEMAND)
			daemon.on_demand = true;
		if (option == OPTION_READY_FD && (daemon.ready_fd = strtol(optarg, NULL, 10)) <= 0)
			return command_misused(&command_daemon, "'%s' is no descriptor", optarg);
		if (option == OPTION_MIN_TTL && !duration_parse(optarg, &daemon.min_ttl))
			return command_misused(&command_daemon, "'%s' is no duration, like 10m",
			                       optarg);
		if (option == OPTION_ASK_WAIT && !read_ask_wait(optarg, &daemon.ask_wait))
			return command_misused(&command_daemon, "'%s' is no duration from 1s to 1h",
			                       optarg);
		if (option == OPTION_USAGE_INTERVAL &&
		    (!duration_parse(optarg, &daemon.usage_interval) ||
		     daemon.usage_interval < SECOND))
			return command_misused(&command_daemon, "'%s' is no duration of 1s or more",
			                       optarg);
		if (option == OPTION_LOG_SIZE && !log_set_size(optarg))
			return command_misused(&command_daemon, "'%s' is no size of 1KiB or more",
			                       optarg);
		if (option == OPTION_LOG_KEEP && !log_set_keep(optarg))
			return command_misused(&command_daemon, "'%s' is no number from 1 to 10000",
			                       optarg);
	}
	if (optind < argc)
		return command_misused(&command_daemon, "'%s' was not expected", argv[optind]);
	return serve(daemon, ca, proxy, auth_file);
}

const struct command command_daemon = {
	.name = "daemon",
	.summary = "serve look-ups, events and the API, in the foreground",
	.help = "Usage: postern daemon [OPTION...]\n\n"
		"Serves look-ups, events and the API, in the foreground. Other commands start a "
		"daemon\n"
		"when they need one. Sandboxes stay guarded while none runs.\n\n"
		"  --log-size SIZE     rotate and compress the log at this size (32MiB)\n"
		"  --log-keep N        keep this many rotated files (16)\n"
		"  --min-ttl DURATION  keep a learned address usable at least this long (1h)\n"
		"  --ask-wait DURATION how long a request waits for an answer in ask mode (1m)\n"
		"  --usage-interval DURATION\n"
		"                      log each destination's connections and bytes this often "
		"(1m)\n"
		"  --metrics ADDR:PORT serve Prometheus metrics on TCP too\n"
		"  --ca PATH           sign for decrypted hosts with this CA: a folder with\n"
		"                      tls.crt and tls.key, or one PEM file with both\n"
		"  --proxy URL         the proxy for policies that name none\n"
		"  --proxy-auth-file FILE\n"
		"                      holds USER:PASSWORD for that proxy\n"
		"  --on-demand         exit when no sandbox is left\n"
		"  --ready-fd N        write \"ready\", or what went wrong, to that descriptor\n",
	.run = run,
};
