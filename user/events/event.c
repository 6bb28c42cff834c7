#include "events/event.h"

#include <string.h>
#include <sys/utsname.h>

#include "policy/words.h"
#include "util/clock.h"
#include "util/net.h"
#include "util/text.h"

struct id_text subject_id_text(__u32 id)
{
	struct id_text out;

	snprintf(out.text, sizeof(out.text), "%08x", id);
	return out;
}

const char *outcome_word(enum outcome outcome)
{
	static const char *const words[] = {
		[OUTCOME_DENY] = "deny",
		[OUTCOME_WOULD_DENY] = "would-deny",
		[OUTCOME_QUIET] = "quiet",
		[OUTCOME_ALLOW] = "allow",
	};

	_Static_assert(ARRAY_SIZE(words) == OUTCOME_COUNT, "an outcome has no word");
	return words[outcome];
}

unsigned event_verdict_bit(const char *word)
{
	for (int outcome = 0; outcome < OUTCOME_COUNT; outcome++)
		if (!strcmp(word, outcome_word(outcome)))
			return 1U << outcome;
	return strcmp(word, "notice") ? 0 : 1U << OUTCOME_COUNT;
}

json_t *event_time(__u64 time)
{
	__u64 real = clock_read(CLOCK_REALTIME) - clock_now() + time;
	time_t seconds = real / SECOND;
	struct tm calendar;
	char text[32];

	strftime(text, sizeof(text), "%FT%T", gmtime_r(&seconds, &calendar));
	return json_sprintf("%s.%03lluZ", text, real % SECOND / MILLISECOND);
}

static void put_text(json_t *event, const char *key, const char *text)
{
	if (text)
		json_object_set_new(event, key, text_json(text));
}

static void put_number(json_t *event, const char *key, __u64 number)
{
	json_object_set_new(event, key, json_integer(number));
}

static json_t *event_start(const struct subject *subject, __u64 time, const char *verdict)
{
	json_t *event = json_pack("{s:o}", "time", event_time(time));
	struct utsname host;

	put_text(event, "host", uname(&host) ? NULL : host.nodename);
	if (subject) {
		put_text(event, "sandbox", subject->name);
		put_text(event, "sandbox_id", subject_id_text(subject->id).text);
		if (json_object_size(subject->labels))
			json_object_set(event, "labels", subject->labels);
		put_text(event, "coverage", subject->had_gap ? "partial" : NULL);
	}
	put_text(event, "verdict", verdict);
	return event;
}

static void put_process(json_t *event, const struct process *process)
{
	char comm[sizeof(process->comm) + 1] = "";

	if (!process || (!process->pid && !process->comm[0]))
		return;
	if (process->pid)
		put_number(event, "pid", process->pid);
	put_number(event, "uid", process->uid);
	put_text(event, "comm", memcpy(comm, process->comm, sizeof(process->comm)));
}

json_t *event_of_decision(const struct subject *subject, const struct decision_event *event)
{
	json_t *json = event_start(subject, event->time, outcome_word(event->outcome));

	if (event->outcome != OUTCOME_ALLOW)
		put_text(json, "reason", reason_word(event->reason));
	put_text(json, "proto", event->lookup ? "dns" : proto_word(event->service).text);
	put_text(json, "name", event->name);
	put_text(json, "dialled", event->dialled);
	put_text(json, "via", event->via);
	if (event->other_names)
		json_object_set(json, "other_names", event->other_names);
	if (event->address)
		put_text(json, "addr", address_format(event->address).text);
	if (event->lookup ? event->service != 0 : SERVICE_PROTO(event->service) <= PROTO_UDP)
		put_number(json, "port", SERVICE_PORT(event->service));
	if (event->outcome != OUTCOME_ALLOW && event->reason == REASON_INBOUND)
		put_text(json, "direction", "inbound");
	put_text(json, "presented", event->presented);
	put_text(json, "method", event->method);
	put_text(json, "path", event->path);
	put_text(json, "detail", event->detail);
	put_process(json, event->process);
	put_number(json, "count", event->count);
	put_text(json, "rule", event->rule);
	put_text(json, "hint", event->hint);
	return json;
}

json_t *event_of_notice(const struct subject *subject, const char *notice, const char *message)
{
	json_t *json = event_start(subject, clock_now(), "notice");

	put_text(json, "notice", notice);
	put_text(json, "message", message);
	return json;
}
