#include "policy/name.h"

#include <ctype.h>
#include <errno.h>
#include <idn2.h>
#include <libpsl.h>
#include <string.h>

#include "shared/postern.h"
#include "util/text.h"

#define PLAIN "abcdefghijklmnopqrstuvwxyz0123456789-_"

bool name_is_plain(const char *name)
{
	for (const char *label = name;;) {
		size_t length = strspn(label, PLAIN);

		if (!length || length > LABEL_MAX_LENGTH)
			return false;
		label += length;
		if (*label != '.')
			return !*label && label - name <= NAME_MAX_LENGTH;
		label++;
	}
}

static int encode_label(const char *label, char **encoded, struct error *error)
{
	bool ascii = true;

	for (const char *at = label; *at; at++)
		ascii &= isascii(*at);
	if (ascii) {
		*encoded = xstrdup(label);
		for (char *at = *encoded; *at; at++)
			*at = tolower(*at);
		return 0;
	}

	int result = idn2_lookup_u8((const uint8_t *)label, (uint8_t **)encoded,
	                            IDN2_NFC_INPUT | IDN2_NONTRANSITIONAL);

	if (result != IDN2_OK)
		return fail(error, EINVAL, "'%s' is not valid in an international name: %s", label,
		            idn2_strerror(result));
	/* This also keeps look-alikes of '*' and of a leading dot from making a pattern. */
	if (!name_is_plain(*encoded))
		return fail(error, EINVAL,
		            "'%s' mixes other characters into an international name; look for "
		            "curly quotes, odd spaces or a '*'",
		            label);
	return 0;
}

static int check_label(const char *label, bool first, bool last, struct error *error)
{
	char odd = label[strspn(label, PLAIN "*.")];

	if (!*label)
		return fail(error, EINVAL, "the name has an empty label; remove the extra dot");
	if (odd == ',' || odd == ';')
		return fail(error, EINVAL, "a name cannot hold '%c'; give each entry by itself",
		            odd);
	if (odd)
		return fail(error, EINVAL,
		            "a name cannot hold '%c', only letters, digits, '-', '_' and '*'", odd);
	if (!label[strspn(label, "-")] || (first && label[0] == '-'))
		return fail(error, EINVAL,
		            "a name cannot start with '-'; in a YAML list, a space follows it");
	if (strlen(label) > LABEL_MAX_LENGTH)
		return fail(error, EINVAL, "a label is longer than %d characters",
		            LABEL_MAX_LENGTH);
	if (last && strchr(label, '*'))
		return fail(error, EINVAL,
		            "a '*' in the last label would match strangers' domains; list each "
		            "ending, or write \"*\" alone for every public name");
	if (strstr(label, "**") && (!first || strcmp(label, "**") != 0))
		return fail(error, EINVAL, "'**' stands alone at the start, as in **.example.com");
	return 0;
}

/* _SERVICE._PROTO.NAME counts as NAME. */
static const char *skip_service(const char *name)
{
	static const char *const protocols[] = { "._tcp.", "._udp.", "._tls.", "._sctp." };
	const char *dot = name + strspn(name, PLAIN);

	for (size_t i = 0; name[0] == '_' && i < ARRAY_SIZE(protocols); i++)
		if (text_starts_with(dot, protocols[i]) && dot[strlen(protocols[i])] != '*')
			return skip_service(dot + strlen(protocols[i]));
	return name;
}

int name_parse(const char *text, char **name, struct error *error)
{
	char ascii[NAME_SIZE] = "", *end = ascii;
	AUTO_FREE char *copy = xstrdup(text);
	char *rest = copy;

	if (!strcmp(text, "*")) {
		*name = TAKE(copy);
		return 0;
	}
	if (*rest == '.')
		*end++ = *rest++;
	while (rest) {
		AUTO_FREE char *label = NULL;

		if (encode_label(strsep(&rest, "."), &label, error) ||
		    check_label(label, end == ascii, !rest, error))
			return -EINVAL;
		if (end - ascii + strlen(label) > NAME_MAX_LENGTH)
			return fail(error, EINVAL, "the name is longer than %d characters",
			            NAME_MAX_LENGTH);
		end = stpcpy(stpcpy(end, label), rest ? "." : "");
	}

	const char *subject = skip_service(ascii);

	if (*subject == '-')
		return fail(error, EINVAL, "the name after the service cannot start with '-'");
	*name = xstrdup(subject);
	return 0;
}

const char *pattern_public_suffix(const char *pattern)
{
	if (!strcmp(pattern, "*"))
		return "";

	const char *suffix = strchr(strrchr(pattern, '*') ?: pattern, '.') + 1;

	return psl_is_public_suffix(psl_builtin(), suffix) ? suffix : NULL;
}

const char *name_site(const char *name)
{
	return psl_registrable_domain(psl_builtin(), name) ?: name;
}

char *pattern_sample(const char *pattern)
{
	char *name = xalloc(strlen(pattern) + 2), *end = name;

	if (*pattern == '.')
		*end++ = '_';
	for (; *pattern; pattern++)
		*end++ = *pattern == '*' ? '0' : *pattern;
	return name;
}
