/* postern run: runs one command in a sandbox of its own.
 *
 * The calling user prepares the request with their own permissions. Root then runs it, in the same
 * process or in one started through sudo.
 */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/options.h"
#include "cli/output/summary.h"
#include "client/gateway.h"
#include "client/sandboxes.h"
#include "client/secrets.h"
#include "launch/descriptors.h"
#include "launch/hidden.h"
#include "launch/marks.h"
#include "launch/policy_files.h"
#include "launch/supervise.h"
#include "launch/words.h"
#include "util/paths.h"
#include "util/text.h"

/* A command that has replaced its policy can make reloads fail at will. */
#define MAX_FAILED_RELOADS_SHOWN 10

enum {
	OPTION_NAME = OPTION_OWN,
	OPTION_USER,
	OPTION_LOG,
	OPTION_FAIL_ON_DENY,
	OPTION_NESTED,
	OPTION_WATCH,
	OPTION_FROM_CALLER,
};

static const struct option known[] = {
	POLICY_OPTIONS,
	{ "name", required_argument, NULL, OPTION_NAME },
	{ "user", required_argument, NULL, OPTION_USER },
	{ "log", required_argument, NULL, OPTION_LOG },
	{ "fail-on-deny", no_argument, NULL, OPTION_FAIL_ON_DENY },
	{ "nested", no_argument, NULL, OPTION_NESTED },
	{ "watch", no_argument, NULL, OPTION_WATCH },
	{ SUDO_OPTION, required_argument, NULL, OPTION_FROM_CALLER },
	{ 0 },
};

static int report(const struct error *error, int status)
{
	complain("%s", error->text);
	return status;
}

static void warn_of_proxies(char *const *environment)
{
	static const char *const names[] = { "https_proxy", "HTTPS_PROXY", "http_proxy",
		                             "HTTP_PROXY",  "all_proxy",   "ALL_PROXY" };

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		const char *value = environment_get(environment, names[i]);

		/* The value may hold a password, so it is not shown. */
		if (value && *value) {
			complain("warning: %s is set; Postern sees only the proxy, and allowing "
			         "a proxy allows all that it reaches",
			         names[i]);
			return;
		}
	}
}

static void warn_of_root(const struct sudo_caller *caller)
{
	const char *sudo_uid = getenv("SUDO_UID");

	if (!getuid() && !json_text(caller->request, "user") && sudo_uid && *sudo_uid &&
	    strcmp(sudo_uid, "0") != 0)
		complain("warning: under sudo the command runs as uid 0, and can write root's "
		         "files; leave out sudo to run it as yourself, or say --user root if you "
		         "mean it");
}

static bool requested(const struct sudo_caller *caller, const char *flag)
{
	return json_is_true(json_object_get(caller->request, flag));
}

/* Whether the command could get at a file that a reload reads; see file_guard.h. */
static bool needs_guard(const struct sudo_caller *caller)
{
	return requested(caller, "nested") || requested(caller, "watch");
}

/* Adds the policy's "files" and "secrets" to the request. `values` gets those of all its secrets.
 */
static int check_policy(const struct sudo_caller *caller, json_t **values, struct error *error)
{
	AUTO(policy_release) struct policy *policy = NULL;
	int result = policy_load(json_object_get(caller->request, "policy"), &policy, error);
	AUTO_JSON json_t *files = json_array();
	struct stat info;

	result = result ?: client_put_secrets(caller->request, policy, environ, true, error);
	if (result)
		return result;
	*values = client_secret_values(caller->request, policy);
	if (requested(caller, "watch") && !policy->file_count)
		return fail(error, EINVAL, "--watch needs a policy file; name one with -p");
	for (size_t i = 0; i < policy->file_count; i++) {
		json_array_append_new(files, json_string(policy->files[i]));
		if (!needs_guard(caller) && !stat(policy->files[i], &info) && info.st_nlink > 1)
			complain("warning: %s has other hard links, and only this one is "
			         "protected from the command",
			         policy->files[i]);
	}
	return json_object_set(caller->request, "files", files);
}

static int check_user(const char *user, struct error *error)
{
	AUTO(identity_release) struct identity identity = { 0 };

	return user ? identity_of_user(user, &identity, error) : 0;
}

static int open_log(struct sudo_caller *caller, struct error *error)
{
	const char *path = json_text(caller->request, "log");

	if (!path)
		return 0;

	/* An earlier command may have left a link where the log goes. */
	bool stream = text_starts_with(path, "/dev/std") || text_starts_with(path, "/dev/fd/") ||
	              text_starts_with(path, "/proc/self/fd/");
	int flags = O_WRONLY | O_APPEND | O_NOCTTY | O_CLOEXEC;

	caller->log = open(path, stream ? flags : flags | O_CREAT | O_TRUNC | O_NOFOLLOW, 0666);
	if (caller->log < 0 && errno == ELOOP)
		return fail(error, ELOOP, "the log %s is a symbolic link; name the file itself",
		            path);
	if (caller->log < 0)
		return fail(error, errno, "cannot write the log %s: %m", path);
	json_object_set_new(caller->request, "protect_log", json_boolean(!stream));
	return 0;
}

static const char **list_protected(const struct sudo_caller *caller, const json_t *sandbox,
                                   size_t *count)
{
	const json_t *guarded = json_object_get(caller->request, "files");
	const char **files = NULL;
	json_t *file;
	size_t i;

	json_array_foreach(json_object_get(sandbox, "files"), i, file)
		if (json_is_string(file))
			*APPEND(files, *count) = json_string_value(file);
	/* The guard takes these to be read-only, even if the daemon has read other files since. */
	if (needs_guard(caller) && !json_equal(guarded, json_object_get(sandbox, "files")))
		json_array_foreach(guarded, i, file)
			*APPEND(files, *count) = json_string_value(file);
	if (requested(caller, "protect_log"))
		*APPEND(files, *count) = json_text(caller->request, "log");
	return files;
}

/* For the exit status, the command's own failure takes precedence, then Postern's, then a
 * denial. */
static int finish(struct session *session, struct summary *summary,
                  const struct sudo_caller *caller, int status)
{
	struct error error;

	if (session_end(session, &error))
		status = report(&error, status ?: EXIT_NOT_LAUNCHED);
	summary->incomplete = session->incomplete;
	summary_print(summary, stderr);
	if (session->log_error) {
		complain("the log %s is incomplete: %s", json_text(caller->request, "log"),
		         strerror(session->log_error));
		status = status ?: EXIT_NOT_LAUNCHED;
	}
	if (!status && requested(caller, "fail_on_deny") && summary_has_denials(summary))
		return EXIT_DENIED;
	return status;
}

struct observer {
	struct summary *summary;
	int failed_reloads_to_show;
};

/* The command has the terminal, so the answer comes from another one. */
static void announce_request(const json_t *event)
{
	AUTO_FREE char *sandbox = text_shell_word(json_text(event, "sandbox") ?: "");

	complain("%s; in another terminal, run: %spostern approve %s %s",
	         json_text(event, "message") ?: "", getenv("SUDO_UID") ? "sudo " : "", sandbox,
	         json_text(event, "entry") ?: "");
}

static void observe(const json_t *event, void *context)
{
	struct observer *observer = context;

	summary_add(observer->summary, event);
	if (json_says(event, "notice", "ask"))
		announce_request(event);
	if (observer->failed_reloads_to_show && json_says(event, "notice", "reload-failed")) {
		observer->failed_reloads_to_show--;
		complain("the policy was not reloaded: %s", json_text(event, "message") ?: "");
	}
}

/* Adds the "guard" to the request. */
static int guard_policy(const struct sudo_caller *caller, struct launch *launch,
                        struct file_guard *guard, struct error *error)
{
	const json_t *files = json_object_get(caller->request, "files");

	if (!needs_guard(caller))
		return 0;
	if (requested(caller, "watch"))
		policy_files_add_directories(files, launch);
	return policy_files_guard(files, launch, guard, error)
	               ?: json_object_set_new(caller->request, "guard", file_guard_to_json(guard));
}

/* The rights for secrets' files. They come from the kernel, never from the caller's request. */
static json_t *rights_of(const struct identity *caller)
{
	json_t *groups = json_array();

	for (size_t i = 0; i < caller->group_count; i++)
		json_array_append_new(groups, json_integer(caller->groups[i]));
	return json_pack("{s:I, s:I, s:o}", "uid", (json_int_t)caller->uid, "gid",
	                 (json_int_t)caller->gid, "groups", groups);
}

/* If Postern takes the command's connections to a proxy, that proxy is closed to the command. */
static void settle_proxies(const json_t *sandbox, char ***environment)
{
	AUTO_JSON json_t *proxies = environment_proxies(*environment), *status = NULL;
	struct error ignored;

	if (json_object_size(proxies) &&
	    !client_call_sandbox("GET", json_text(sandbox, "id"), "", NULL, &status, &ignored) &&
	    json_object_get(status, "proxy"))
		environment_update(environment, proxies);
	warn_of_proxies(*environment);
}

static int add_trust(struct launch *launch, struct error *error)
{
	struct trust_source source = { .environment = launch->environment };
	AUTO_FREE char *ca = NULL;
	int result = client_get_ca(&ca, error);

	result = result ?: trust_files_make(&launch->trust, ca, &source, paths()->trust, error);
	environment_update(&launch->environment, launch->trust.variables);
	return result;
}

/* Gives the command what its sandbox's gateway calls for. */
static int outfit(struct launch *launch, const json_t *sandbox, struct error *error)
{
	int result = hidden_add(launch, json_object_get(sandbox, "hidden"), error);

	if (result)
		return result;
	marks_fill(json_object_get(sandbox, "placeholders"), launch->command, &launch->environment);
	settle_proxies(sandbox, &launch->environment);
	return json_is_true(json_object_get(sandbox, "decrypts")) ? add_trust(launch, error) : 0;
}

/* `command` is `argv` with marks in the place of secrets. */
static int run_as_root(const struct sudo_caller *caller, char **argv, char **command)
{
	AUTO(summary_release) struct summary summary = { 0 };
	struct observer observer = { &summary, needs_guard(caller) ? MAX_FAILED_RELOADS_SHOWN : 0 };
	AUTO(session_release)
	struct session session = { .on_event = observe, .context = &observer, .log = caller->log };
	AUTO(identity_release) struct identity other = { 0 };
	AUTO(file_guard_release) struct file_guard guard = { .inotify = -1 };
	const char *user = json_text(caller->request, "user");
	AUTO(launch_release)
	struct launch launch = {
		.argv = argv,
		.command = words_copy(command),
		.environment = words_copy(caller->environment),
		.identity = user ? &other : &caller->identity,
		.umask = caller->umask,
		.directories = json_array(),
		.hidden = json_array(),
		.nested = requested(caller, "nested"),
	};
	struct error error;
	int result = user ? identity_of_user(user, &other, &error) : 0;

	json_object_set_new(caller->request, "read_as", rights_of(&caller->identity));
	result = result ?: guard_policy(caller, &launch, &guard, &error);
	if (!result)
		result = session_begin(&session, caller->request, command, launch.identity->uid,
		                       &error);
	if (result)
		return report(&error, result == -EINVAL ? EXIT_USAGE : EXIT_NOT_LAUNCHED);

	AUTO_FREE const char **files = list_protected(caller, session.sandbox, &launch.file_count);

	launch.files = files;
	launch.cgroup = json_text(session.sandbox, "cgroup");
	result = outfit(&launch, session.sandbox, &error);
	if (result)
		return finish(&session, &summary, caller,
		              report(&error, result == -EINVAL ? EXIT_USAGE : EXIT_NOT_LAUNCHED));
	result = supervise(&launch, &session, caller, &error);
	result = finish(&session, &summary, caller,
	                result < 0 ? report(&error, EXIT_NOT_LAUNCHED) : result);
	if (launch.mount_ns_refused && *launch.mount_ns_refused)
		complain("the command was refused a mount namespace; to let it run a sandbox of "
		         "its own, such as bubblewrap, add: --nested");
	if (needs_guard(caller))
		policy_files_report(json_object_get(caller->request, "files"), &guard);
	return result;
}

static int run_for_caller(const char *token, char **argv)
{
	AUTO(sudo_caller_release) struct sudo_caller caller = { .log = -1, .channel = -1 };
	struct error error;

	if (sudo_receive(token, &caller, &error) || descriptors_check_standard(&error))
		return report(&error, EXIT_NOT_LAUNCHED);

	/* POSTERN_DIR is the only variable of the caller's that the root process uses. */
	const char *postern_dir =
		launch_getenv(&(struct launch){ .environment = caller.environment }, "POSTERN_DIR");

	setenv("POSTERN_DIR", postern_dir ?: "", true);
	return run_as_root(&caller, argv, argv);
}

/* sudo and a daemon on demand inherit the marked environment too. */
static int run_marked(struct sudo_caller *caller, const json_t *values, char **argv)
{
	AUTO(words_release) char **command = NULL;
	AUTO(words_release) char **environment = NULL;
	char **original = environ;
	struct error error;
	int status;

	marks_put(values, argv, &command, &environment);
	environ = caller->environment = environment;
	if (!geteuid())
		status = run_as_root(caller, argv, command);
	else if ((status = sudo_call(caller, command, &error)) < 0)
		status = report(&error, EXIT_NOT_LAUNCHED);
	environ = caller->environment = original;
	return status;
}

static int run_request(json_t *request, char **argv)
{
	AUTO(sudo_caller_release)
	struct sudo_caller caller = {
		.environment = environ, .request = json_incref(request), .log = -1, .channel = -1
	};
	AUTO_JSON json_t *values = NULL;
	struct error error;

	caller.umask = umask(0);
	umask(caller.umask);
	identity_of_self(&caller.identity);
	if (check_policy(&caller, &values, &error) ||
	    check_user(json_text(request, "user"), &error))
		return report(&error, EXIT_USAGE);
	if (launch_is_inside()) {
		complain("this is already inside a Postern sandbox, and sandboxes do not nest; "
		         "add the rules to the outer 'postern run'");
		return EXIT_NOT_LAUNCHED;
	}
	if (descriptors_check_standard(&error) || open_log(&caller, &error))
		return report(&error, EXIT_NOT_LAUNCHED);
	warn_of_root(&caller);
	policy_files_warn_of_git(json_object_get(request, "files"));
	return run_marked(&caller, values, argv);
}

/* Fails if the value is not UTF-8. */
static int add_option(json_t *request, int option)
{
	AUTO_FREE char *path = option == OPTION_LOG ? path_absolute(optarg) : NULL;

	if (option == OPTION_FAIL_ON_DENY)
		return json_object_set_new(request, "fail_on_deny", json_true());
	if (option == OPTION_NESTED || option == OPTION_WATCH)
		return json_object_set_new(request, option == OPTION_NESTED ? "nested" : "watch",
		                           json_true());
	if (path)
		return json_object_set_new(request, "log", json_string(path));
	return json_object_set_new(request, option == OPTION_NAME ? "name" : "user",
	                           json_string(optarg));
}

static int run(int argc, char **argv)
{
	AUTO(options_release)
	struct options options = { &command_run, known, .stop_at_operand = true };
	AUTO_JSON json_t *request = json_object();
	const char *token = NULL;

	descriptors_reserve_standard();
	signal(SIGCHLD, SIG_DFL);
	for (int option; (option = options_next(&options, argc, argv)) != OPTION_END;) {
		if (option == OPTION_EXIT)
			return options.status;
		if (option == OPTION_FROM_CALLER)
			token = optarg;
		else if (add_option(request, option))
			return command_misused(&command_run, "'%s' is not UTF-8 text", optarg);
	}
	if (optind == argc)
		return command_misused(&command_run, "name a command to run, after --");
	if (token)
		return run_for_caller(token, argv + optind);
	options_put_policy(&options, request);
	return run_request(request, argv + optind);
}

const struct command command_run = {
	.name = "run",
	.summary = "run a command that can reach only what a policy allows",
	.help = "Usage: postern run [POLICY] [OPTION...] -- COMMAND [ARGUMENT...]\n\n"
		"Runs COMMAND in a new sandbox, then sums up its denials on standard error.\n"
		"Without root it calls sudo, and COMMAND still runs as you.\n\n" POLICY_HELP "\n"
		"Options:\n"
		"  --name NAME         the sandbox's name in events\n"
		"  --user USER[:GROUP] run COMMAND as another user\n"
		"  --log FILE          write the sandbox's events to FILE, as JSON Lines\n"
		"  --nested            let COMMAND make mount namespaces, as bubblewrap does\n"
		"  --watch             reload when a policy file changes\n"
		"  --fail-on-deny      exit with 3 if COMMAND succeeded but something was "
		"denied\n\n"
		"The exit status is COMMAND's, or 128 plus the signal that ended it. Otherwise:\n"
		"2 bad usage or policy, 125 Postern failed, 126 cannot execute, 127 not found.\n",
	.run = run,
};
