#include "cli/options.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "container/container.h"
#include "events/labels.h"
#include "policy/policy.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/paths.h"
#include "util/text.h"
#include "util/timestamp.h"
#include "util/units.h"

static int append(struct options *options, const char *key, json_t *value)
{
	if (!value)
		return command_misused(options->command, "'%s' is not UTF-8 text", optarg);
	if (!json_object_get(options->source, key))
		json_object_set_new(options->source, key, json_array());
	return json_array_append_new(json_object_get(options->source, key), value);
}

/* The daemon could not open such a path, or would get a different file by it. */
static bool is_local_to_process(const char *path)
{
	struct stat info;

	return text_starts_with(path, "/dev/fd/") || text_starts_with(path, "/proc/self/") ||
	       !strcmp(path, "/dev/stdin") || !strcmp(path, "-") ||
	       (!stat(path, &info) && S_ISFIFO(info.st_mode));
}

static int add_document(struct options *options, const char *path)
{
	bool input = !strcmp(path, "-");
	AUTO_FREE char *text = NULL;
	size_t size;
	int result = input ? file_read_fd(STDIN_FILENO, POLICY_MAX_BYTES, &text, &size)
	                   : file_read(path, POLICY_MAX_BYTES, &text, &size);

	if (result) {
		complain("cannot read the policy %s: %s", path, strerror(-result));
		return EXIT_USAGE;
	}
	if (strlen(text) != size) {
		complain("%s: the policy holds NUL bytes; save it as UTF-8", path);
		return EXIT_USAGE;
	}
	return append(options, "documents",
	              json_pack("{s:o, s:o}", "name", text_json(input ? "<stdin>" : path), "text",
	                        json_string(text)));
}

static int add_path(struct options *options, const char *key, const char *path)
{
	AUTO_FREE char *absolute = path_absolute(path);

	return append(options, key, json_string(absolute));
}

static int add_policy_flag(struct options *options, int option)
{
	if (!options->source)
		options->source = json_object();
	switch (option) {
	case 'p':
		return is_local_to_process(optarg) ? add_document(options, optarg)
		                                   : add_path(options, "files", optarg);
	case OPTION_USE:
		/* A preset's name has neither a slash nor a dot. */
		return strpbrk(optarg, "/.") ? add_path(options, "use", optarg)
		                             : append(options, "use", json_string(optarg));
	case OPTION_SECRET:
		return append(options, "secrets", json_string(optarg));
	case OPTION_TIMEOUT:
		options->timeout = optarg;
		return options_check_duration(options, optarg);
	case OPTION_AUDIT:
		return json_object_set_new(options->source, "audit", json_true());
	case OPTION_ASK:
		return json_object_set_new(options->source, "ask", json_true());
	default:
		return append(options, option == OPTION_ALLOW ? "allow" : "deny",
		              json_string(optarg));
	}
}

static int add_label(struct options *options)
{
	struct error error;
	int result = labels_add(&options->labels, optarg, &error);

	return result ? command_failed(result, &error) : 0;
}

static int add_copy_label(struct options *options)
{
	if (!strcmp(optarg, CONTAINER_LABEL) || !strcmp(optarg, "image") ||
	    !strcmp(optarg, "policy"))
		return command_misused(options->command,
		                       "Postern sets the label '%s' itself; copy another", optarg);
	options->copy_labels = options->copy_labels ?: json_array();
	if (!*optarg || strchr(optarg, '=') ||
	    json_array_append_new(options->copy_labels, json_string(optarg)))
		return command_misused(options->command,
		                       "'%s' is not a label's key; write KEY alone, in UTF-8",
		                       optarg);
	return 0;
}

static int read_option(const struct options *options, int argc, char **argv)
{
	struct option all[MAX_OPTIONS] = { { "help", no_argument, NULL, 'h' } };
	char letters[2 * MAX_OPTIONS + 3] = "";
	char *end = stpcpy(letters, options->stop_at_operand ? "+:h" : ":h");

	for (size_t i = 0; options->known[i].name && i + 2 < MAX_OPTIONS; i++) {
		all[i + 1] = options->known[i];
		if (all[i + 1].has_arg == repeatable_argument)
			all[i + 1].has_arg = required_argument;
		if (all[i + 1].val < OPTION_ALLOW)
			end += sprintf(end, all[i + 1].has_arg ? "%c:" : "%c", all[i + 1].val);
	}
	return getopt_long(argc, argv, letters, all, NULL);
}

/* Notes the value of an option that does not repeat, and fails if it had another. */
static int check_repeat(struct options *options, int option)
{
	for (size_t i = 0; options->known[i].name; i++) {
		if (options->known[i].val != option ||
		    options->known[i].has_arg != required_argument)
			continue;
		if (options->values[i] && strcmp(options->values[i], optarg) != 0)
			return command_misused(options->command,
			                       "--%s takes one value, but got '%s' and '%s'",
			                       options->known[i].name, options->values[i], optarg);
		options->values[i] = optarg;
	}
	return 0;
}

int options_next(struct options *options, int argc, char **argv)
{
	while (!options->status) {
		int option = read_option(options, argc, argv);

		if (option == 'h') {
			options->status = command_help(options->command);
			return OPTION_EXIT;
		}
		if (option == ':')
			options->status = command_misused(options->command, "%s needs a value",
			                                  argv[optind - 1]);
		else if (option == '?' && optopt > 0 && optopt < OPTION_ALLOW)
			options->status =
				command_misused(options->command, "there is no option -%c", optopt);
		else if (option == '?')
			options->status = command_misused(options->command, "there is no option %s",
			                                  argv[optind - 1]);
		else if (check_repeat(options, option))
			options->status = EXIT_USAGE;
		else if (option == OPTION_AS_JSON)
			options->json = true;
		else if (option == OPTION_LABEL)
			options->status = add_label(options);
		else if (option == OPTION_COPY_LABEL)
			options->status = add_copy_label(options);
		else if (option == 'p' || (option >= OPTION_ALLOW && option < OPTION_OWN))
			options->status = add_policy_flag(options, option);
		else
			return option;
	}
	return OPTION_EXIT;
}

void options_put_policy(const struct options *options, json_t *request)
{
	json_object_set_new(request, "policy", json_incref(options->source) ?: json_object());
	if (options->timeout)
		json_object_set_new(request, "timeout", json_string(options->timeout));
}

json_t *options_read_oci(struct options *options, int argc, char **argv)
{
	static const struct option known[] = {
		POLICY_OPTIONS,
		COPY_LABEL_OPTION,
		{ "watch", no_argument, NULL, OPTION_OWN },
		{ 0 },
	};
	AUTO_JSON json_t *request = json_pack("{s:b}", "fresh", true);

	options->known = known;
	for (int option; (option = options_next(options, argc, argv)) != OPTION_END;) {
		if (option == OPTION_EXIT)
			return NULL;
		json_object_set_new(request, "watch", json_true());
	}
	options_put_policy(options, request);
	json_object_set(request, COPY_LABELS, options->copy_labels);
	return TAKE(request);
}

int options_check_duration(const struct options *options, const char *text)
{
	__u64 duration;

	if (duration_parse(text, &duration) && duration)
		return 0;
	return command_misused(options->command, "'%s' is not a duration above zero, like 10m",
	                       text);
}

int options_read_since(const struct command *command, __u64 *timestamp)
{
	if (timestamp_parse_since(optarg, clock_read(CLOCK_REALTIME), timestamp))
		return 0;
	return command_misused(
		command, "'%s' is neither a duration, like 10m, nor a time, like 2027-01-05T10:00",
		optarg);
}

void options_release(struct options *options)
{
	json_decref(options->source);
	json_decref(options->labels);
	json_decref(options->copy_labels);
}
