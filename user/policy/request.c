#include "policy/request.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>

#include "policy/path.h"
#include "policy/words.h"
#include "util/text.h"

#define BLANKS " \t"
#define GIT_REFS "/info/refs"
#define GIT_SUFFIX ".git"
#define MAX_READINGS 4
#define MAX_TYPOS 2
#define SAMPLE "~0~" /* text that no rule is likely to single out */

_Static_assert(REQUEST_MAX_ITEM <= PATH_MAX_PATTERN, "an item's path fits the matcher");

/* In the order of the canonical spelling. The methods follow the words that stand for several. */
/* clang-format off */
static const char *const words[] = {
	"*", "read", "git-fetch", "git-push",
	"GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE", "TRACE", "QUERY",
	/* WebDAV, with what CalDAV and Subversion use. */
	"PROPFIND", "PROPPATCH", "MKCOL", "COPY", "MOVE", "LOCK", "UNLOCK", "REPORT", "SEARCH",
	"ACL", "MKCALENDAR", "MKACTIVITY", "CHECKOUT", "MERGE",
};
/* clang-format on */

enum {
	WORD_ANY,
	WORD_READ,
	WORD_FETCH,
	WORD_PUSH,
	WORD_GET,
	WORD_HEAD,
	WORD_OPTIONS,
	WORD_POST,
};

static const char *const git_services[] = {
	[WORD_FETCH] = "/git-upload-pack",
	[WORD_PUSH] = "/git-receive-pack",
};

/* One way in which a server may read the path. */
struct reading {
	const char *text;
	size_t length;
};

struct http_request {
	int method, loose_method; /* its index in `words`, as spelled and in any case; or -1 */
	const char *query;        /* with its '?', or empty */
	char *path, *twice;       /* decoded once and twice */
	struct reading readings[MAX_READINGS]; /* for `deny`; none ends in a slash */
	size_t reading_count;
};

static int find_word(const char *text, size_t length, size_t first, bool any_case)
{
	for (size_t i = first; i < ARRAY_SIZE(words); i++)
		if (!(any_case ? strncasecmp : strncmp)(text, words[i], length) &&
		    !words[i][length])
			return (int)i;
	return -1;
}

static int refuse_method(const char *text, size_t length, struct error *error)
{
	AUTO_FREE char *typed = xstrndup(text, length);
	size_t best = WORD_READ;

	if (!length || *text == '/')
		return fail(error, EINVAL, "a method is missing, as in \"GET,POST /api/**\"");
	if (!strcasecmp(typed, "CONNECT"))
		return fail(error, EINVAL, "CONNECT is never allowed, as it opens a tunnel");
	for (size_t i = best; i < ARRAY_SIZE(words); i++)
		if (word_distance(typed, words[i]) < word_distance(typed, words[best]))
			best = i;
	if (word_distance(typed, words[best]) <= (length > 4 ? MAX_TYPOS : 1))
		return fail(error, EINVAL, "'%.40s' is no method; did you mean '%s'?", typed,
		            words[best]);
	return fail(error, EINVAL,
	            "'%.40s' is no method; write one such as GET or POST, or read, git-fetch, "
	            "git-push or *, and a space before any path",
	            typed);
}

/* Sets a bit for each word, and steps to the path. */
static int read_methods(const char **text, __u32 *methods, struct error *error)
{
	_Static_assert(ARRAY_SIZE(words) <= 32, "a bit for each word");
	for (*methods = 0;; ++*text) {
		*text += strspn(*text, BLANKS);

		size_t length = strcspn(*text, "," BLANKS);
		int word = find_word(*text, length, 0, false);

		if (word < 0)
			return refuse_method(*text, length, error);
		*methods |= 1U << word;
		*text += length + strspn(*text + length, BLANKS);
		if (**text != ',')
			return 0;
	}
}

static int read_pattern(const char *text, char **pattern, struct error *error)
{
	size_t length = strcspn(text, BLANKS);
	AUTO_FREE char *decoded = xalloc(length + 1);

	if (*text != '/')
		return fail(error, EINVAL,
		            "a path starts with '/', and commas part methods, as in "
		            "\"GET,POST /api/**\"");
	if (text[length + strspn(text + length, BLANKS)])
		return fail(error, EINVAL, "an item has one path; write a space in it as %%20");
	if (strpbrk(text, "?#"))
		return fail(error, EINVAL, "only the path is matched; remove all from the '%c'",
		            *strpbrk(text, "?#"));
	if (strchr(text, '{'))
		return fail(error, EINVAL,
		            "a path has no {variables}; write * for any segment, or %%7B for '{'");
	if (strstr(text, "***"))
		return fail(error, EINVAL, "write * within a segment, or ** for any depth");

	const char *fault = path_decode(text, length, true, decoded);

	if (fault)
		return fail(error, EINVAL, "%s, so every such request is refused; write it plainly",
		            fault);
	*pattern = path_encode(decoded, strlen(decoded));
	return 0;
}

static int parse_item(const char *text, char **item, struct error *error)
{
	AUTO_FREE char *pattern = NULL;
	char list[ARRAY_SIZE(words) * sizeof(",MKCALENDAR")], *end = list;
	__u32 methods;

	if (read_methods(&text, &methods, error) || (*text && read_pattern(text, &pattern, error)))
		return -EINVAL;
	if (methods & 1 << WORD_ANY)
		methods = 1 << WORD_ANY;
	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		if (methods & 1U << i)
			end = stpcpy(stpcpy(end, end > list ? "," : ""), words[i]);
	/* That tells it from REQUEST_NO_ITEMS. */
	if (!pattern && methods == 1 << WORD_ANY)
		pattern = xstrdup("/**");

	AUTO_FREE char *spelled = pattern ? xasprintf("%s %s", list, pattern) : xstrdup(list);

	if (strlen(spelled) > REQUEST_MAX_ITEM)
		return fail(error, EINVAL, "an item is at most %d bytes long; end its path with **",
		            REQUEST_MAX_ITEM);
	*item = TAKE(spelled);
	return 0;
}

int request_item_parse(const char *text, char **item, struct error *error)
{
	if (!parse_item(text, item, error))
		return 0;

	AUTO_FREE char *shown = text_clipped(text, 100);

	return fail(error, EINVAL, "'%s': %s", shown, error->text);
}

static void request_clear(struct http_request *request)
{
	free(request->path);
	free(request->twice);
}

static void add_reading(struct http_request *request, const char *text, size_t length)
{
	length -= length && path_is_slash(text[length - 1]);
	request->readings[request->reading_count++] = (struct reading){ text, length };
}

/* A proxy that decodes the path may pass on a '?' or '#' in it as the path's end. */
static void add_readings(struct http_request *request, const char *text)
{
	add_reading(request, text, strlen(text));
	if (strpbrk(text, "?#"))
		add_reading(request, text, strcspn(text, "?#"));
}

static const char *method_fault(const char *method)
{
	if (!word_is_token(method))
		return "the method is malformed";
	return strcasecmp(method, "CONNECT") ? NULL : "CONNECT is never allowed";
}

/* Returns the path's fault, or NULL. */
static const char *request_read(struct http_request *request, const char *method,
                                const char *target)
{
	size_t length = strcspn(target, "?");

	request->method = find_word(method, strlen(method), WORD_GET, false);
	request->loose_method = find_word(method, strlen(method), WORD_GET, true);
	request->query = target + length;
	request->path = xalloc(length + 1);

	const char *fault = path_decode(target, length, false, request->path);

	if (fault)
		return fault;
	add_readings(request, request->path);
	if (strchr(request->path, '%')) {
		request->twice = xstrdup(request->path);
		request->twice[path_unescape(request->twice, strlen(request->twice))] = '\0';
		add_readings(request, request->twice);
	}
	return NULL;
}

static bool is_read(int method)
{
	return method == WORD_GET || method == WORD_HEAD || method == WORD_OPTIONS;
}

static bool has_method(__u32 methods, int method)
{
	return methods & 1 << WORD_ANY || (methods & 1 << WORD_READ && is_read(method)) ||
	       (method >= 0 && methods & 1U << method);
}

/* If this is exactly what git sends for that service, gives the length of the repository's part. */
static bool is_git(const struct http_request *request, int word, size_t *repository)
{
	const char *service = git_services[word], *query = request->query;
	bool asks = request->method == WORD_GET && text_starts_with(query, "?service=") &&
	            !strcmp(query + strlen("?service="), service + 1);
	const char *suffix = asks ? GIT_REFS : service;

	if ((!asks && (request->method != WORD_POST || *query)) ||
	    !text_ends_with(request->path, suffix))
		return false;
	*repository = strlen(request->path) - strlen(suffix);
	return true;
}

static bool allows(__u32 methods, const char *pattern, const struct http_request *request)
{
	bool applies = has_method(methods, request->method);
	size_t repository;

	for (int word = WORD_FETCH; word <= WORD_PUSH; word++) {
		if (!(methods & 1 << word) || !is_git(request, word, &repository))
			continue;
		if (pattern && path_matches(pattern, request->path, repository, false))
			return true;
		applies = true;
	}
	return applies &&
	       (!pattern || path_matches(pattern, request->path, strlen(request->path), false));
}

static bool cut_suffix(struct reading *reading, const char *suffix)
{
	size_t length = strlen(suffix);

	if (reading->length < length)
		return false;

	const char *tail = reading->text + reading->length - length;

	for (size_t i = 0; i < length; i++)
		if (suffix[i] == '/' ? !path_is_slash(tail[i])
		                     : tolower((unsigned char)tail[i]) != suffix[i])
			return false;
	reading->length -= length;
	return true;
}

/* Servers differ in how they split a query and in which repeated parameter they take, so the word
 * counts wherever it stands. */
static bool mentions(const char *text, const char *word)
{
	AUTO_FREE char *copy = xstrdup(text);
	size_t length = path_unescape(copy, path_unescape(copy, strlen(copy)));

	for (size_t i = 0; i < length; i++)
		copy[i] = (char)tolower((unsigned char)copy[i]);
	return memmem(copy, length, word, strlen(word));
}

/* If a server may take this for that service of git, cuts the reading down to the repository. */
static bool may_be_git(const struct http_request *request, int word, struct reading *reading)
{
	const char *service = git_services[word];

	if (!is_read(request->method) && cut_suffix(reading, service))
		return true;
	return cut_suffix(reading, GIT_REFS) &&
	       (mentions(request->query, service + 1) ||
	        mentions(reading->text + reading->length, service + 1));
}

/* Forges serve a repository both with and without ".git". */
static bool denies_repository(const char *pattern, struct reading repository)
{
	cut_suffix(&repository, GIT_SUFFIX);

	AUTO_FREE char *full =
		xasprintf("%.*s" GIT_SUFFIX, (int)repository.length, repository.text);

	return path_matches(pattern, full, repository.length, true) ||
	       path_matches(pattern, full, strlen(full), true);
}

static bool denies(__u32 methods, const char *pattern, const struct http_request *request,
                   struct reading reading)
{
	bool applies = has_method(methods, request->loose_method);

	for (int word = WORD_FETCH; word <= WORD_PUSH; word++) {
		struct reading repository = reading;

		if (!(methods & 1 << word) || !may_be_git(request, word, &repository))
			continue;
		if (pattern && denies_repository(pattern, repository))
			return true;
		applies = true;
	}
	return applies && (!pattern || path_matches(pattern, reading.text, reading.length, true));
}

/* A damaged item allows nothing, and denies everything. */
static bool rule_matches(const struct request_rule *rule, const struct http_request *request)
{
	char decoded[REQUEST_MAX_ITEM + 1];
	const char *text = rule->item;
	struct error ignored;
	__u32 methods;

	if (!strcmp(text, REQUEST_NO_ITEMS))
		return true;
	if (strlen(text) > REQUEST_MAX_ITEM || read_methods(&text, &methods, &ignored) ||
	    (*text && path_decode(text, strlen(text), true, decoded)))
		return rule->deny;

	const char *pattern = *text ? decoded : NULL;

	if (!rule->deny)
		return allows(methods, pattern, request);
	for (size_t i = 0; i < request->reading_count; i++)
		if (denies(methods, pattern, request, request->readings[i]))
			return true;
	return false;
}

static bool has_items(const struct request_rule *rules, size_t count, __u64 now)
{
	for (size_t i = 0; i < count; i++)
		if (rules[i].until > now && strcmp(rules[i].item, REQUEST_NO_ITEMS) != 0)
			return true;
	return false;
}

/* A rule that denies aloud outranks a quiet one, and any that denies outranks one that allows. */
static int rank(const struct request_rule *rule)
{
	return !rule ? 0 : !rule->deny ? 1 : rule->quiet ? 2 : 3;
}

struct request_verdict request_decide(const struct request_rule *rules, size_t count,
                                      const char *method, const char *target, __u64 now)
{
	AUTO(request_clear) struct http_request request = { 0 };
	const char *path_fault = request_read(&request, method, target);
	struct request_verdict verdict = { .fault = method_fault(method) };

	if (!verdict.fault && path_fault && has_items(rules, count, now))
		verdict.fault = path_fault;
	if (verdict.fault)
		return verdict;
	for (size_t i = 0; i < count; i++)
		if (rules[i].until > now && rank(&rules[i]) > rank(verdict.rule) &&
		    rule_matches(&rules[i], &request))
			verdict.rule = &rules[i];
	verdict.allowed = verdict.rule && !verdict.rule->deny;
	return verdict;
}

/* A path that is too long for an item is cut between escapes, and ends in `**`. */
static char *spell_item(const char *word, const char *path, size_t length)
{
	AUTO_FREE char *pattern = path_encode(path, length);
	char *item = xasprintf("%s %s", word, pattern);

	if (strlen(item) > REQUEST_MAX_ITEM) {
		char *end = item + REQUEST_MAX_ITEM - strlen("**");

		memcpy(memrchr(end - 2, '%', 2) ?: end, "**", sizeof("**"));
	}
	return item;
}

char *request_item_for(const char *method, const char *target)
{
	AUTO(request_clear) struct http_request request = { 0 };
	size_t repository;

	if (request_read(&request, method, target) || method_fault(method))
		return NULL;
	for (int word = WORD_FETCH; word <= WORD_PUSH; word++)
		if (is_git(&request, word, &repository))
			return repository ? spell_item(words[word], request.path, repository)
			                  : xstrdup(words[word]);
	return spell_item(request.method < 0 ? words[WORD_ANY] : method, request.path,
	                  strlen(request.path));
}

struct trial {
	const struct request_rule *rules;
	size_t count;
	__u64 now;
	struct item_verdict verdict;
};

static void try_request(struct trial *trial, const char *method, const char *target)
{
	struct request_verdict said =
		request_decide(trial->rules, trial->count, method, target, trial->now);
	bool denied = said.rule && said.rule->deny;

	trial->verdict.all_allowed &= said.allowed;
	trial->verdict.all_denied &= denied;
	if (denied)
		trial->verdict.denial = said.rule;
}

static void try_git(struct trial *trial, int word, const char *path)
{
	const char *service = git_services[word];
	int length = (int)strlen(path) - text_ends_with(path, "/");
	AUTO_FREE char *refs = xasprintf("%.*s" GIT_REFS "?service=%s", length, path, service + 1);
	AUTO_FREE char *pack = xasprintf("%.*s%s", length, path, service);

	try_request(trial, "GET", refs);
	try_request(trial, "POST", pack);
}

/* Fills in each star. With `deep`, that of `**` spans segments. */
static char *sample_path(const char *pattern, bool deep)
{
	char *path = xalloc(strlen(pattern) * sizeof(SAMPLE) + 1), *end = path;

	for (const char *at = pattern; *at; at++) {
		if (*at != '*')
			*end++ = *at;
		else
			end = stpcpy(end, deep && at[1] == '*' ? SAMPLE "/" : SAMPLE);
	}
	return path;
}

struct item_verdict request_decide_item(const struct request_rule *rules, size_t count,
                                        const char *item, __u64 now)
{
	struct trial trial = { rules, count, now, { .all_allowed = true, .all_denied = true } };
	struct error ignored;
	__u32 methods;

	if (read_methods(&item, &methods, &ignored))
		return (struct item_verdict){ 0 };

	const char *pattern = *item ? item : "/**";

	for (int deep = 0; deep <= (strstr(pattern, "**") != NULL); deep++) {
		AUTO_FREE char *path = sample_path(pattern, deep);

		for (int word = WORD_FETCH; word <= WORD_PUSH; word++)
			if (methods & 1 << word)
				try_git(&trial, word, path);
		for (int word = WORD_GET; word < (int)ARRAY_SIZE(words); word++)
			if (has_method(methods, word))
				try_request(&trial, words[word], path);
		if (methods & 1 << WORD_ANY)
			try_request(&trial, SAMPLE, path);
	}
	return trial.verdict;
}
