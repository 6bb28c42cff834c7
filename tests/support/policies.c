#include "support/policies.h"

int policy_try_text(const char *text, struct policy **policy, struct error *error)
{
	AUTO_JSON json_t *source = json_pack("{s:[{s:s, s:o}]}", "documents", "name", "p", "text",
	                                     json_string_nocheck(text));

	return policy_load(source, policy, error);
}

struct policy *policy_of_text(const char *text)
{
	struct policy *policy = NULL;
	struct error error;

	if (policy_try_text(text, &policy, &error))
		assert_string_equal(error.text, "no error");
	return policy;
}

void assert_contains(const char *text, const char *part)
{
	if (!strstr(text, part))
		assert_string_equal(text, part);
}
