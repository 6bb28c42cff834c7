#include "report/timeline.h"

#include <string.h>
#include <sys/param.h>

#include "util/clock.h"

/* It doubles, so it comes to a whole second. */
#define FINEST_STEP (125 * MILLISECOND)

static size_t index_of(const struct timeline *timeline, __u64 moment)
{
	__u64 step = MAX(timeline->step, FINEST_STEP);

	return moment / step - timeline->first / step;
}

/* Steps start at multiples of their length, so each old one lies within one new one. */
static void extend(struct timeline *timeline, __u64 moment)
{
	struct timeline old = *timeline;

	*timeline = (struct timeline){ .first = MIN(old.first, moment),
		                       .last = MAX(old.last, moment),
		                       .step = old.step };
	while (index_of(timeline, timeline->last) >= TIMELINE_STEPS)
		timeline->step *= 2;
	for (size_t i = 0; i <= index_of(&old, old.last); i++)
		timeline->counts[index_of(timeline, (old.first / old.step + i) * old.step)] +=
			old.counts[i];
}

void timeline_add(struct timeline *timeline, __u64 moment, json_int_t count)
{
	if (!timeline->step)
		*timeline =
			(struct timeline){ .first = moment, .last = moment, .step = FINEST_STEP };
	if (moment < timeline->first || index_of(timeline, moment) >= TIMELINE_STEPS)
		extend(timeline, moment);
	timeline->last = MAX(timeline->last, moment);
	timeline->counts[index_of(timeline, moment)] += count;
}

json_t *timeline_moment_json(__u64 moment)
{
	struct tm calendar;
	char text[32];

	if (!moment)
		return NULL;
	strftime(text, sizeof(text), "%FT%T", gmtime_r(&(time_t){ moment / SECOND }, &calendar));
	return json_sprintf("%s.%03lluZ", text, moment % SECOND / MILLISECOND);
}

json_t *timeline_json(const struct timeline *timeline)
{
	if (!timeline->step)
		return NULL;

	json_t *counts = json_array();

	for (size_t i = 0; i <= index_of(timeline, timeline->last); i++)
		json_array_append_new(counts, json_integer(timeline->counts[i]));
	return json_pack("{s:o*, s:f, s:o}", "start",
	                 timeline_moment_json(timeline->first - timeline->first % timeline->step),
	                 "step", (double)timeline->step / SECOND, "counts", counts);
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
