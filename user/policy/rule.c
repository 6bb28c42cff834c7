#include "policy/rule.h"

#include <errno.h>
#include <string.h>

#include "policy/host.h"
#include "policy/ports.h"
#include "policy/request.h"
#include "policy/words.h"
#include "util/text.h"

#define MAX_ENTRY_LENGTH 4096
#define SHOWN_LENGTH 100

/* An entry, cut up in place. */
struct parts {
	char *host;
	const char *ports; /* or NULL */
	enum proto proto;
	bool has_proto;
	enum check scheme;
};

static int cut_scheme(struct parts *parts, struct error *error)
{
	char *mark = strstr(parts->host, "://");

	if (!mark)
		return 0;
	if (!strncasecmp(parts->host, "https://", strlen("https://")))
		parts->scheme = CHECK_TLS;
	else if (!strncasecmp(parts->host, "http://", strlen("http://")))
		parts->scheme = CHECK_HTTP;
	else
		return fail(error, EINVAL, "only https:// and http:// are known; write NAME:PORT");

	char *path = mark + 3 + strcspn(mark + 3, "/?#");
	bool has_path = *path && strcmp(path, "/") != 0;

	*path = '\0';
	if (has_path)
		return fail(error, EINVAL,
		            "an entry cannot hold a path; write %1$s, or to judge its requests, "
		            "{to: \"%1$s\", http: [\"GET /PATH\"]}",
		            parts->host);
	parts->host = mark + 3;
	parts->ports = parts->scheme == CHECK_TLS ? "443" : "80";
	return 0;
}

static void cut_proto(struct parts *parts)
{
	char *slash = strrchr(parts->host, '/');

	for (enum proto proto = 0; slash && proto < PROTO_OTHER; proto++) {
		if (!strcasecmp(slash + 1, proto_word(SERVICE(proto, 0)).text)) {
			parts->proto = proto;
			parts->has_proto = true;
			*slash = '\0';
			return;
		}
	}
}

static int cut_ports(struct parts *parts, struct error *error)
{
	char *host = parts->host, *colon = strchr(host, ':');

	if (*host == '[') {
		char *close = strchr(host, ']');

		if (!close || !colon || colon > close || !strchr(":/", close[1]))
			return fail(error, EINVAL,
			            "brackets go around an IPv6 address, as in [2001:db8::1]:443");
		memmove(close, close + 1, strlen(close));
		parts->host++;
		colon = strchr(close, ':');
	} else if (colon != strrchr(host, ':')) {
		/* Without brackets, only a prefix length shows where an IPv6 address ends. */
		colon = strchr(host + strcspn(host, "/"), ':');
	}
	if (colon) {
		*colon = '\0';
		parts->ports = colon + 1;
	}
	return *parts->host ? 0 : fail(error, EINVAL, "the name or address is missing");
}

static void add_range(struct rule *rule, __u32 first, __u32 last)
{
	*APPEND(rule->ranges, rule->range_count) = (struct range){ first, last };
}

static int set_ranges(const struct parts *parts, struct rule *rule, struct error *error)
{
	if (parts->proto == PROTO_ICMP) {
		add_range(rule, SERVICE(PROTO_ICMP, 0), SERVICE(PROTO_ICMP, 0));
		return parts->ports ? fail(error, EINVAL, "ICMP has no ports; write NAME/icmp") : 0;
	}
	if (parts->ports)
		return ports_parse(parts->ports, parts->proto, rule, error);
	if (parts->has_proto)
		return fail(error, EINVAL, "say which ports, as in :123/%1$s or :*/%1$s",
		            proto_word(SERVICE(parts->proto, 0)).text);
	rule->portless = true;
	if (rule->deny || !rule_is_by_name(rule)) {
		add_range(rule, SERVICE(PROTO_TCP, 0), SERVICE(PROTO_ICMP, 0));
	} else {
		add_range(rule, SERVICE(PROTO_TCP, 80), SERVICE(PROTO_TCP, 80));
		add_range(rule, SERVICE(PROTO_TCP, 443), SERVICE(PROTO_TCP, 443));
	}
	return 0;
}

static enum check default_check(__u32 service)
{
	if (service == SERVICE(PROTO_TCP, 443))
		return CHECK_TLS;
	return service == SERVICE(PROTO_TCP, 80) ? CHECK_HTTP : CHECK_NONE;
}

static bool check_is_default(const struct rule *rule, enum check check)
{
	if (check == CHECK_NONE)
		return !rule_covers(rule, SERVICE(PROTO_TCP, 443)) &&
		       !rule_covers(rule, SERVICE(PROTO_TCP, 80));
	return rule->range_count == 1 && rule->ranges[0].first == rule->ranges[0].last &&
	       default_check(rule->ranges[0].first) == check;
}

static int set_check(const char *word, const struct parts *parts, struct rule *rule,
                     struct error *error)
{
	enum check check = word ? CHECK_NONE : parts->scheme;

	while (word && check < CHECK_COUNT && strcasecmp(word, check_word(check)) != 0)
		check++;
	if (word && check == CHECK_COUNT)
		return fail(error, EINVAL, "'check' is tls, http or none");
	if (word && rule->deny)
		return fail(error, EINVAL, "'check' belongs under 'allow'; remove it");
	if (word && parts->scheme != CHECK_BY_PORT && check != parts->scheme)
		return fail(error, EINVAL, "'check: %s' contradicts the URL; write NAME:PORT",
		            word);
	if (word && check != CHECK_NONE && !rule_is_by_name(rule))
		return fail(error, EINVAL, "an address rule has no name to check; remove 'check'");
	if (word && check != CHECK_NONE && parts->proto != PROTO_TCP)
		return fail(error, EINVAL, "names are checked on TCP only; remove 'check'");
	if (!rule->deny && rule_is_by_name(rule) && !check_is_default(rule, check))
		rule->check = check;
	return 0;
}

static bool implies_private(const struct rule *rule)
{
	return !rule->deny && rule->host.kind == HOST_NAME && !strchr(rule->host.text, '.');
}

static int set_options(const struct entry *entry, struct rule *rule, struct error *error)
{
	const struct host *host = &rule->host;
	bool private = entry->private == CHOICE_YES;

	rule->quiet = entry->quiet == CHOICE_YES;
	if (rule->quiet && !rule->deny)
		return fail(error, EINVAL, "'quiet' belongs under 'deny'; remove it");
	if (private && rule->deny)
		return fail(error, EINVAL, "'private' belongs under 'allow'; remove it");
	if (private && host->kind == HOST_PREFIX && host->length < ADDRESS_BITS &&
	    !prefix_is_guarded(host))
		return fail(error, EINVAL,
		            "'private' cannot open a prefix that reaches outside the private "
		            "ranges; list the private part by itself, like 10.0.0.0/8");
	rule->private = entry->private ? private && rule_is_by_name(rule) : implies_private(rule);
	return 0;
}

static bool has_item(const struct rule *rule, const char *item)
{
	for (size_t i = 0; i < rule->item_count; i++)
		if (!strcmp(rule->items[i], item))
			return true;
	return false;
}

static int set_items(const struct entry *entry, const struct parts *parts, struct rule *rule,
                     struct error *error)
{
	size_t bytes = 0;

	if (!entry->item_count)
		return 0;
	if (!rule_is_by_name(rule))
		return fail(
			error, EINVAL,
			"'http' needs a name, which the server's certificate proves; an address "
			"rule cannot have it");
	if (parts->proto != PROTO_TCP)
		return fail(error, EINVAL, "requests are judged on TCP only; remove 'http'");
	if (entry->check && !strcasecmp(entry->check, check_word(CHECK_NONE)))
		return fail(error, EINVAL, "'http' needs the name check; remove 'check: none'");
	for (size_t i = 0; i < entry->item_count; i++) {
		AUTO_FREE char *item = NULL;

		if (request_item_parse(entry->items[i], &item, error))
			return -EINVAL;
		bytes += strlen(item);
		if (bytes > POLICY_MAX_ITEM_BYTES)
			return fail(error, EINVAL, "'http' is larger than %d KiB; use wider paths",
			            POLICY_MAX_ITEM_BYTES >> 10);
		if (!has_item(rule, item))
			*APPEND(rule->items, rule->item_count) = TAKE(item);
	}
	return 0;
}

/* A canonical item holds nothing that YAML would have to escape. */
static char *format_items(const struct rule *rule)
{
	char *text = xalloc(rule_item_bytes(rule) + rule->item_count * strlen(", \"\"") +
	                    sizeof(", http: []"));
	char *end = text;

	for (size_t i = 0; i < rule->item_count; i++)
		end += sprintf(end, "%s\"%s\"", i ? ", " : ", http: [", rule->items[i]);
	stpcpy(end, rule->item_count ? "]" : "");
	return text;
}

char *rule_destination(const struct rule *rule)
{
	AUTO_FREE char *ports = ports_format(rule);
	bool brackets = *ports == ':' && strchr(rule->host.text, ':');

	return xasprintf(brackets ? "[%s]%s" : "%s%s", rule->host.text, ports);
}

static char *format_rule(const struct rule *rule)
{
	AUTO_FREE char *to = rule_destination(rule);
	AUTO_FREE char *items = format_items(rule);
	char options[64] = "", *end = options;

	if (rule->private != implies_private(rule))
		end = stpcpy(end, rule->private ? ", private: true" : ", private: false");
	if (rule->check != CHECK_BY_PORT)
		end = stpcpy(stpcpy(end, ", check: "), check_word(rule->check));
	if (rule->quiet)
		stpcpy(end, ", quiet: true");
	return *options || *items ? xasprintf("{to: \"%s\"%s%s}", to, options, items) : TAKE(to);
}

static int parse(const struct entry *entry, char *text, struct rule *rule, struct error *error)
{
	struct parts parts = { .host = text, .scheme = CHECK_BY_PORT };

	if (strlen(text) > MAX_ENTRY_LENGTH)
		return fail(error, EINVAL, "an entry is at most %d bytes long", MAX_ENTRY_LENGTH);
	if (strpbrk(text, " \t\n"))
		return fail(error, EINVAL, "an entry holds no spaces; give each one by itself");
	if (cut_scheme(&parts, error))
		return -EINVAL;
	cut_proto(&parts);
	if (cut_ports(&parts, error) || host_parse(parts.host, &rule->host, error) ||
	    set_ranges(&parts, rule, error) || set_check(entry->check, &parts, rule, error) ||
	    set_options(entry, rule, error) || set_items(entry, &parts, rule, error))
		return -EINVAL;
	rule->text = format_rule(rule);
	return 0;
}

int rule_from_entry(const struct entry *entry, struct rule *rule, struct error *error)
{
	AUTO_FREE char *text = xstrdup(entry->to + strspn(entry->to, " \t\r\n"));

	*rule = (struct rule){ .until = FOREVER, .deny = entry->deny, .check = CHECK_BY_PORT };
	for (size_t end = strlen(text); end && strchr(" \t\r\n", text[end - 1]); end--)
		text[end - 1] = '\0';
	/* The entry is not quoted back, as it may hold a password. */
	if (strchr(text, '@'))
		return fail(error, EINVAL, "an entry has no user; remove all up to the '@'");
	if (!parse(entry, text, rule, error))
		return 0;
	rule_clear(rule);
	return fail(error, EINVAL, "'%.*s%s': %s", SHOWN_LENGTH, entry->to,
	            strlen(entry->to) > SHOWN_LENGTH ? "..." : "", error->text);
}

void rule_clear(struct rule *rule)
{
	free(rule->text);
	free(rule->origin);
	free(rule->reason);
	free(rule->host.text);
	free(rule->ranges);
	for (size_t i = 0; i < rule->item_count; i++)
		free(rule->items[i]);
	free(rule->items);
	*rule = (struct rule){ 0 };
}

size_t rule_item_bytes(const struct rule *rule)
{
	size_t bytes = 0;

	for (size_t i = 0; i < rule->item_count; i++)
		bytes += strlen(rule->items[i]);
	return bytes;
}

bool rule_items_within(const struct rule *rule, const struct rule *wide)
{
	for (size_t i = 0; i < rule->item_count; i++)
		if (!has_item(wide, rule->items[i]))
			return false;
	return rule->item_count;
}

bool rule_covers(const struct rule *rule, __u32 service)
{
	for (size_t i = 0; i < rule->range_count; i++)
		if (service >= rule->ranges[i].first && service <= rule->ranges[i].last)
			return true;
	return false;
}

enum check rule_check(const struct rule *rule, __u32 service)
{
	if (!rule_is_by_name(rule))
		return CHECK_NONE;
	return rule->check == CHECK_BY_PORT ? default_check(service) : rule->check;
}
