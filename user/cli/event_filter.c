#include "cli/event_filter.h"

#include <string.h>

#include "events/event.h"
#include "events/fields.h"
#include "policy/words.h"
#include "util/text.h"
#include "util/timestamp.h"

static bool is_verdict(const char *word)
{
	return event_verdict_bit(word);
}

static bool is_reason(const char *word)
{
	for (int reason = 0; reason < REASON_COUNT; reason++)
		if (!strcmp(word, reason_word(reason) ?: ""))
			return true;
	return false;
}

static int add_words(const struct command *command, json_t **words, const char *kind,
                     bool (*is_known)(const char *word))
{
	AUTO_FREE char *list = xstrdup(optarg);

	*words = *words ?: json_object();
	for (char *rest = list, *word; (word = strsep(&rest, ","));) {
		if (!*word || !is_known(word))
			return command_misused(command, "'%s' is no %s", word, kind);
		json_object_set_new(*words, word, json_true());
	}
	return 0;
}

int event_filter_read_option(struct event_filter *filter, const struct command *command, int option)
{
	filter->all |= option == OPTION_VERDICT;
	if (option == OPTION_VERDICT)
		return add_words(command, &filter->verdicts, "verdict", is_verdict);
	if (option == OPTION_REASON)
		return add_words(command, &filter->reasons, "reason", is_reason);
	return option == OPTION_SINCE ? options_read_since(command, &filter->since) : 0;
}

int event_filter_read_rest(struct event_filter *filter, const struct options *options, int argc,
                           char **argv)
{
	if (argc - optind > 1)
		return command_misused(options->command, "name one sandbox at most");
	filter->sandbox = argv[optind];
	filter->selector = json_incref(options->labels);
	return 0;
}

static bool is_among(const json_t *words, const char *word)
{
	return !json_object_size(words) || json_object_get(words, word ?: "");
}

bool event_filter_matches(const struct event_filter *filter, const json_t *event)
{
	__u64 timestamp;

	/* A gap in the log concerns every sandbox. */
	if (!event_is_of(event, filter->sandbox, filter->selector) &&
	    !json_says(event, "notice", "log-gap"))
		return false;
	if (!filter->all &&
	    (json_says(event, "verdict", "quiet") || json_says(event, "verdict", "allow")))
		return false;
	if (filter->since && timestamp_parse(json_text(event, "time") ?: "", &timestamp) &&
	    timestamp < filter->since)
		return false;
	/* The reason of a grant's notice is a person's text, not that of a denial. */
	return is_among(filter->verdicts, json_text(event, "verdict")) &&
	       is_among(filter->reasons,
	                json_text(event, "notice") ? NULL : json_text(event, "reason"));
}

void event_filter_release(struct event_filter *filter)
{
	json_decref(filter->selector);
	json_decref(filter->verdicts);
	json_decref(filter->reasons);
}
