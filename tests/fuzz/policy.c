/* The input is a policy file. */
#include "fuzz/fuzz.h"
#include "policy/loader.h"
#include "policy/ruleset.h"
#include "policy/warnings.h"

/* The linker puts this in the place of document_use(), so that no input can read a file. */
int __wrap_document_use(const struct document *document, const char *what,
                        const struct location *location)
{
	(void)what;
	return loader_count_entry(document->loader, location);
}

/* And this in the place of getrandom(), so that tables have the same order in every run. */
ssize_t __wrap_getrandom(void *buffer, size_t size, unsigned flags)
{
	(void)flags;
	memset(buffer, 1, size);
	return size;
}

/* A new daemon has only the stored form to go by. */
static void check_stored_form(const struct policy *policy)
{
	AUTO(policy_release) struct policy *restored = NULL;
	AUTO_JSON json_t *stored = policy_to_json(policy);
	struct error error;

	if (policy_from_json(stored, &restored, &error))
		complain("%s", error.text);
	assert(restored);

	AUTO_JSON json_t *again = policy_to_json(restored);

	assert(json_equal(stored, again));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_JSON json_t *source = json_pack("{s:[{s:o}]}", "documents", "text",
	                                     json_stringn_nocheck((const char *)data, size));
	AUTO(policy_release) struct policy *policy = NULL;
	struct error error = { "" };
	int result = policy_load(source, &policy, &error);

	if (result) {
		assert(result == -EINVAL && error.text[0]);
		return 0;
	}
	assert(!policy->file_count);
	check_stored_form(policy);
	json_decref(policy_warnings(policy));
	ruleset_free(ruleset_compile(policy));
	return 0;
}
