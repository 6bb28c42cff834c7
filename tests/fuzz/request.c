/* The input has three lines: an item of `http`, a method, and a request's target. */
#include "policy/request.h"
#include "fuzz/fuzz.h"

static bool is_allowed(const char *allow, const char *deny, const char *method, const char *target)
{
	struct request_rule rules[] = { { .item = allow, .until = FOREVER },
		                        { .item = deny, .until = FOREVER, .deny = true } };

	return request_decide(rules, deny ? 2 : 1, method, target, 0).allowed;
}

static void check_canonical(const char *item)
{
	AUTO_FREE char *again = NULL;
	struct error error;

	assert(!request_item_parse(item, &again, &error) && !strcmp(item, again));
	assert(!strpbrk(item, "\"\\#\n"));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_FREE char *copy = xstrndup((const char *)data, size);
	char *target = copy;
	const char *text = strsep(&target, "\n"), *method = strsep(&target, "\n");
	AUTO_FREE char *item = NULL;
	struct error error;

	if (!target)
		return FUZZ_REJECT;

	AUTO_FREE char *narrowest = request_item_for(method, target);

	assert(!narrowest == !is_allowed("* /**", NULL, method, target));
	if (narrowest) {
		check_canonical(narrowest);
		assert(is_allowed(narrowest, NULL, method, target));
		assert(!is_allowed(REQUEST_NO_ITEMS, narrowest, method, target));
	}
	if (request_item_parse(text, &item, &error))
		return 0;
	check_canonical(item);
	/* What an item allows, it also denies. */
	assert(!is_allowed(item, item, method, target));
	assert(!request_decide_item(NULL, 0, item, 0).all_allowed);
	return 0;
}
