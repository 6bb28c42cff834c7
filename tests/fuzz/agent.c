/* The input is a frame from HAProxy, without its length. It is parsed, and its request judged. */
#include "fuzz/fuzz.h"
#include "gateway/judge.h"
#include "util/base64.h"

#define VALUE "the-real-value"

static struct request_rule rules[] = {
	{ "read /**", "allow", FOREVER, false, false },
	{ "POST /api/*", "allow", FOREVER, false, false },
	{ "* /admin/**", "deny", FOREVER, true, false },
};
static struct permit_secret secrets[] = { { "postern_1", VALUE, "x-token", true } };

static bool holds_value(const char *header)
{
	size_t size;
	AUTO_FREE char *login = base64_decode(strrchr(header, ' ') ?: "", &size);

	return strstr(header, VALUE) || (login && strstr(login, VALUE));
}

static void check(const struct spop_frame *frame, bool tls)
{
	struct permit permit = { .rules = rules,
		                 .rule_count = ARRAY_SIZE(rules),
		                 .secrets = secrets,
		                 .secret_count = ARRAY_SIZE(secrets) };
	struct origin origin = { "api.test", 443, tls };
	AUTO(judgement_clear) struct judgement judgement;

	judge_request(&permit, &origin, frame, 1, &judgement);
	assert(!judgement.swap_count ||
	       (tls && (judgement.allowed || judgement.reason != REASON_NAME_MISMATCH)));
	for (size_t i = 0; i < judgement.swap_count; i++)
		assert(holds_value(judgement.swaps[i].value) &&
		       !strpbrk(judgement.swaps[i].value, "\r\n"));
	if (judgement.allowed) {
		assert(strstr("GET HEAD OPTIONS POST", judgement.method) && *judgement.method);
		assert(judgement.target[0] == '/' &&
		       strncasecmp(judgement.target, "/admin/", 7) != 0);
		return;
	}

	AUTO_FREE char *text = judgement_explain(&judgement, &permit, &origin);

	assert(strstr(text, "Postern denied ") == text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct spop_frame frame, answer;

	if (!spop_parse((struct bytes){ (const char *)data, size }, &frame))
		return 0;
	check(&frame, true);
	check(&frame, false);

	/* The answer names the same frame. */
	struct evbuffer *out = evbuffer_new(), *actions = evbuffer_new();

	spop_write_ack(out, &frame, actions);
	evbuffer_drain(out, sizeof(__be32));
	assert(spop_parse(
		(struct bytes){ (char *)evbuffer_pullup(out, -1), evbuffer_get_length(out) },
		&answer));
	assert(answer.type == SPOP_ACK && answer.stream == frame.stream && answer.id == frame.id);
	evbuffer_free(out);
	evbuffer_free(actions);
	return 0;
}
