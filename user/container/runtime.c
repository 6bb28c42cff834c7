#include "container/runtime.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "util/child.h"
#include "util/text.h"

/* Lists of words, each with a space on both sides. */
static const char passthrough_verbs[] =
	" checkpoint debug events features flags h help kill list pause ps resume spec state "
	"update wait ";
static const char globals_with_value[] =
	" root log log-format log-level criu cgroup-manager debug-command ";
static const char options_with_value[] =
	" console-socket image-path pid-file pidfd-socket preserve-fds user-log "
	"work-path empty-ns lsm-profile lsm-mount-context manage-cgroups-mode ";
static const char exec_options_with_value[] =
	" additional-gids apparmor c cap cgroup console-socket cwd e env exec-fd g "
	"internal-pid-file "
	"pass-fd pid-file pidfd-socket preserve-fds process-label u user ";
static const char only_for_run[] = " d detach keep no-subreaper ";

static const struct {
	const char *word;
	enum runtime_verb verb;
} verbs[] = {
	{ "create", RUNTIME_CREATE }, { "start", RUNTIME_START },   { "restore", RUNTIME_START },
	{ "run", RUNTIME_RUN },       { "delete", RUNTIME_DELETE }, { "exec", RUNTIME_EXEC },
};

static bool is_listed(const char *list, const char *word, size_t length)
{
	AUTO_FREE char *spaced = xasprintf(" %.*s ", (int)length, word);

	return !memchr(word, ' ', length) && strstr(list, spaced);
}

/* Go's parsers take one dash or two. */
static bool is_option(const char *word, const char *list)
{
	const char *name = word + strspn(word, "-");

	return name != word && is_listed(list, name, strcspn(name, "="));
}

/* Returns the value of the option at `*at`, and advances `*at` if the value is the next word. */
static const char *take_value(const struct runtime *runtime, size_t *at)
{
	const char *equals = strchr(runtime->words[*at], '=');

	if (equals)
		return equals + 1;
	return *at + 1 < runtime->count ? runtime->words[++*at] : NULL;
}

static bool is_switched_on(const char *word)
{
	const char *equals = strchr(word, '=');

	return !equals || strchr("1tT", equals[1]);
}

static bool take_verb(struct runtime *runtime, const char *word)
{
	for (size_t i = 0; i < ARRAY_SIZE(verbs); i++)
		if (!strcmp(word, verbs[i].word))
			runtime->verb = verbs[i].verb;
	return runtime->verb != RUNTIME_OTHER || is_listed(passthrough_verbs, word, strlen(word));
}

/* runsc has dozens of global options. A word that follows one and is not a verb is taken as its
 * value. */
static int parse_globals(struct runtime *runtime, struct error *error)
{
	bool may_be_value = false;

	for (size_t *at = &runtime->verb_at; *at < runtime->count; ++*at) {
		const char *word = runtime->words[*at];
		bool valued = is_option(word, globals_with_value);
		const char *value = valued ? take_value(runtime, at) : NULL;

		if (is_option(word, " log "))
			runtime->log = value;
		else if (is_option(word, " log-format "))
			runtime->log_format = value;
		else if (take_verb(runtime, word))
			return 0;
		else if (*word != '-' && (!may_be_value || !strcmp(word, "do")))
			return fail(error, EINVAL,
			            "cannot guard '%s %s'; use create and start, or run",
			            runtime->words[0], word);
		may_be_value = *word == '-' && !valued && !strchr(word, '=');
	}
	return 0;
}

static int parse_options(struct runtime *runtime, struct error *error)
{
	for (size_t at = runtime->verb_at + 1; at < runtime->count; at++) {
		const char *word = runtime->words[at];

		if (is_option(word, " b bundle "))
			runtime->bundle = take_value(runtime, &at);
		else if (is_option(word, " f config "))
			runtime->config = take_value(runtime, &at);
		else if (is_option(word, options_with_value))
			take_value(runtime, &at);
		else if (is_option(word, " d detach "))
			runtime->detach = is_switched_on(word);
		else if (is_option(word, " keep "))
			runtime->keep = is_switched_on(word);
		else if (*word != '-' && runtime->id)
			return fail(
				error, EINVAL,
				"cannot tell whether '%s' or '%s' is the container; write options "
				"as --NAME=VALUE",
				runtime->id, word);
		else if (*word != '-')
			runtime->id = word;
	}
	if (runtime->id)
		return 0;
	if (runtime->count != runtime->verb_at + 2 ||
	    !is_option(runtime->words[runtime->count - 1], " h help "))
		return fail(error, EINVAL, "'%s' needs a container's id",
		            runtime->words[runtime->verb_at]);
	runtime->verb = RUNTIME_OTHER;
	return 0;
}

/* The words after the id are the command. */
static void parse_exec(struct runtime *runtime)
{
	for (size_t at = runtime->verb_at + 1; !runtime->id && at < runtime->count; at++) {
		const char *word = runtime->words[at];

		if (is_option(word, " p process ")) {
			runtime->process = take_value(runtime, &at);
			runtime->process_at = at;
		} else if (is_option(word, exec_options_with_value)) {
			take_value(runtime, &at);
		} else if (*word != '-') {
			runtime->id = word;
		}
	}
	if (!runtime->id)
		runtime->verb = RUNTIME_OTHER;
}

int runtime_parse(const char *const words[], struct runtime *runtime, struct error *error)
{
	*runtime = (struct runtime){ .words = words, .verb_at = 1 };
	while (words[runtime->count])
		runtime->count++;

	int result = parse_globals(runtime, error);

	if (result || runtime->verb == RUNTIME_OTHER)
		return result;
	if (runtime->verb != RUNTIME_EXEC)
		return parse_options(runtime, error);
	parse_exec(runtime);
	return 0;
}

int runtime_call(const struct runtime *runtime, struct error *error)
{
	return child_run(runtime->words, error);
}

int runtime_exec(const struct runtime *runtime, struct error *error)
{
	execvp(runtime->words[0], (char **)runtime->words);
	return fail(error, errno, "cannot run %s: %m", runtime->words[0]);
}

/* Builds an argv of the program, its global options and up to three words. The caller frees the
 * array. */
static const char **with_verb(const struct runtime *runtime, const char *verb, const char *second,
                              const char *third)
{
	const char **argv = xalloc((runtime->count + 4) * sizeof(*argv));

	memcpy(argv, runtime->words, runtime->verb_at * sizeof(*argv));
	argv[runtime->verb_at] = verb;
	argv[runtime->verb_at + 1] = second;
	argv[runtime->verb_at + 2] = third;
	return argv;
}

int runtime_create(const struct runtime *runtime, struct error *error)
{
	AUTO_FREE const char **argv = with_verb(runtime, "create", NULL, NULL);
	size_t used = runtime->verb_at + 1;

	for (size_t at = used; at < runtime->count; at++)
		if (!is_option(runtime->words[at], only_for_run))
			argv[used++] = runtime->words[at];
	return child_run(argv, error);
}

int runtime_state(const struct runtime *runtime, json_t **state, struct error *error)
{
	AUTO_FREE const char **argv = with_verb(runtime, "state", runtime->id, NULL);

	return child_capture_json(argv, state, error);
}

static int run_verb(const struct runtime *runtime, const char *verb, const char *second,
                    const char *third, struct error *error)
{
	AUTO_FREE const char **argv = with_verb(runtime, verb, second, third);
	AUTO_FREE char *output = NULL;

	return child_capture(argv, &output, error);
}

int runtime_start(const struct runtime *runtime, struct error *error)
{
	return run_verb(runtime, "start", runtime->id, NULL, error);
}

int runtime_signal(const struct runtime *runtime, int number, struct error *error)
{
	AUTO_FREE char *text = xasprintf("%d", number);

	return run_verb(runtime, "kill", runtime->id, text, error);
}

/* runsc waits until its helper processes are reaped, and this process may be their subreaper. */
int runtime_destroy(const struct runtime *runtime, struct error *error)
{
	AUTO_FREE const char **argv = with_verb(runtime, "delete", "--force", runtime->id);

	return child_run_reaping(argv, error);
}

static void write_log(int log, bool json, const char *text)
{
	AUTO_FREE char *message = xasprintf("postern: %s", text);
	AUTO_JSON json_t *string = text_json(message);
	AUTO_FREE char *quoted = json_dumps(string, JSON_ENCODE_ANY);
	time_t now = time(NULL);
	struct tm parts;
	char when[32];

	strftime(when, sizeof(when), "%FT%TZ", gmtime_r(&now, &parts));
	dprintf(log,
	        json ? "{\"level\":\"error\",\"time\":\"%s\",\"msg\":%s}\n"
	             : "time=\"%s\" level=error msg=%s\n",
	        when, quoted);
}

/* crun's --log is PATH, file:PATH, syslog:NAME or journald:NAME. Returns NULL for the last two. */
static const char *log_file(const struct runtime *runtime)
{
	const char *log = runtime->log;

	if (!log || text_starts_with(log, "syslog:") || text_starts_with(log, "journald:"))
		return NULL;
	return text_starts_with(log, "file:") ? log + strlen("file:") : log;
}

void runtime_report_error(const struct runtime *runtime, const struct error *error)
{
	const char *path = log_file(runtime);

	complain("%s", error->text);
	if (!path)
		return;

	AUTO_CLOSE int log = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);

	if (log < 0)
		complain("cannot write to %s: %m", path);
	else
		write_log(log, text_starts_with(runtime->log_format ?: "", "json"), error->text);
}
