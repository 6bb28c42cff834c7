#include "cli/output/requests.h"

#include "cli/output/grid.h"
#include "cli/output/print.h"
#include "util/clock.h"
#include "util/text.h"
#include "util/timestamp.h"

static struct units_text time_left(const json_t *request)
{
	__u64 now = clock_read(CLOCK_REALTIME), end = 0;

	timestamp_parse(json_text(request, "expires") ?: "", &end);
	return duration_format(end > now ? (end - now + SECOND - 1) / SECOND * SECOND : 0);
}

static char *process_of(const json_t *request)
{
	const char *comm = json_text(request, "comm");

	return comm ? xasprintf("%s[%lld]", comm, json_count(request, "pid")) : NULL;
}

void print_requests(const json_t *requests)
{
	AUTO(grid_release) struct grid grid = { .align = "llrrl" };
	const json_t *request;
	size_t index;

	grid_add_heading(&grid, "SANDBOX ENTRY WAITING LEFT PROCESS");
	json_array_foreach(requests, index, request) {
		AUTO_FREE char *process = process_of(request);

		grid_add(&grid, "%s", json_text(request, "sandbox") ?: "-");
		grid_add(&grid, "%s", json_text(request, "entry") ?: "-");
		grid_add(&grid, "%lld", json_count(request, "count"));
		grid_add(&grid, "%s", time_left(request).text);
		grid_add(&grid, "%s", process ?: "-");
	}
	grid_print(&grid, "");
}

void print_request(const json_t *request)
{
	AUTO_FREE char *process = process_of(request);

	print_line("%s asks for %s (%s%s%s left)", json_text(request, "sandbox") ?: "-",
	           json_text(request, "entry") ?: "-", process ?: "", process ? ", " : "",
	           time_left(request).text);
}

void print_approval(const json_t *change)
{
	print_change(change);
	print_field("saved in", json_text(change, "file"));
}

void print_refusal(const json_t *report)
{
	print_line("%s: %s is refused, and will not be asked for again",
	           json_text(report, "name") ?: "-", json_text(report, "entry") ?: "-");
}
