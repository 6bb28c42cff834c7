#include "report/timeline.h"

#include <string.h>
#include <sys/param.h>

#include "util/clock.h"

/* The step doubles as needed, so it reaches exactly one second. */
#define FINEST_STEP (125 * MILLISECOND)

static size_t index_of(const struct timeline *timeline, __u64 timestamp)
{
	__u64 step = MAX(timeline->step, FINEST_STEP);

	return timestamp / step - timeline->first / step;
}

/* Steps start at multiples of their length, so each old one lies within one new one. */
static void extend(struct timeline *timeline, __u64 timestamp)
{
	struct timeline old = *timeline;

	*timeline = (struct timeline){ .first = MIN(old.first, timestamp),
		                       .last = MAX(old.last, timestamp),
		                       .step = old.step };
	while (index_of(timeline, timeline->last) >= TIMELINE_STEPS)
		timeline->step *= 2;
	for (size_t i = 0; i <= index_of(&old, old.last); i++)
		timeline->counts[index_of(timeline, (old.first / old.step + i) * old.step)] +=
			old.counts[i];
}

void timeline_add(struct timeline *timeline, __u64 timestamp, json_int_t count)
{
	if (!timeline->step)
		*timeline = (struct timeline){ .first = timestamp,
			                       .last = timestamp,
			                       .step = FINEST_STEP };
	if (timestamp < timeline->first || index_of(timeline, timestamp) >= TIMELINE_STEPS)
		extend(timeline, timestamp);
	timeline->last = MAX(timeline->last, timestamp);
	timeline->counts[index_of(timeline, timestamp)] += count;
}

json_t *timeline_timestamp_json(__u64 timestamp)
{
	struct tm calendar;
	char text[32];

	if (!timestamp)
		return NULL;
	strftime(text, sizeof(text), "%FT%T", gmtime_r(&(time_t){ timestamp / SECOND }, &calendar));
	return json_sprintf("%s.%03lluZ", text, timestamp % SECOND / MILLISECOND);
}

json_t *timeline_json(const struct timeline *timeline)
{
	if (!timeline->step)
		return NULL;

	json_t *counts = json_array();

	for (size_t i = 0; i <= index_of(timeline, timeline->last); i++)
		json_array_append_new(counts, json_integer(timeline->counts[i]));
	return json_pack(
		"{s:o*, s:f, s:o}", "start",
		timeline_timestamp_json(timeline->first - timeline->first % timeline->step), "step",
		(double)timeline->step / SECOND, "counts", counts);
}

char *timeline_bars(const json_t *timeline)
{
	static const char *const bars[] = { "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█" };
	const json_t *counts = json_object_get(timeline, "counts"), *count;
	char *text = xalloc(json_array_size(counts) * sizeof("█") + 1), *end = text;
	size_t top = ARRAY_SIZE(bars) - 1, i;
	double most = 1;

	json_array_foreach(counts, i, count)
		most = MAX(most, json_number_value(count));
	json_array_foreach(counts, i, count) {
		double share = json_number_value(count) / most;

		end = stpcpy(end, share > 0 ? bars[(size_t)(share * (double)top)] : "·");
	}
	return text;
}
