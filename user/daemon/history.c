/* GET /v1/history: the stored events, a page at a time. */
#include <errno.h>
#include <sys/param.h>

#include "daemon/routes.h"
#include "events/query.h"
#include "util/clock.h"
#include "util/paths.h"
#include "util/timestamp.h"
#include "util/worker.h"

#define DEFAULT_LIMIT 1000
#define MAX_LIMIT 10000

/* Large policies compile on the same thread, and wait meanwhile. */
#define PAGE_TIME_LIMIT (250 * MILLISECOND)

struct page {
	struct call *call;
	struct event_query query;
	const char *log;
	struct evbuffer *text;
	int result;
	struct error error;
};

static bool read_page(void *context, bool quick)
{
	struct page *page = context;

	if (!quick)
		page->result = query_write_page(&page->query, page->log, page->text, &page->error);
	return !quick;
}

static void send_page(void *context)
{
	AUTO_FREE struct page *page = context;
	struct evhttp_request *request = page->call->request;

	if (page->result) {
		call_refuse(page->call, HTTP_INTERNAL, "%s", page->error.text);
	} else {
		if (evbuffer_add_buffer(evhttp_request_get_output_buffer(request), page->text))
			abort();
		call_send_output(request, HTTP_OK);
		call_free(page->call);
	}
	evbuffer_free(page->text);
}

static int read_time(const struct call *call, const char *name, __u64 *timestamp,
                     struct error *error)
{
	const char *text = evhttp_find_header(&call->query, name);

	if (!text)
		return 0;
	if (!timestamp_parse_since(text, clock_read(CLOCK_REALTIME), timestamp))
		return fail(error, EINVAL,
		            "the parameter \"%s\" must be a duration ago, like 1h, or a time, like "
		            "2027-01-05T10:00:00Z; write a + as %%2B",
		            name);
	*timestamp = *timestamp ?: 1; /* zero would be no limit */
	return 0;
}

static int read_query(const struct call *call, struct event_query *query, struct error *error)
{
	const char *verdicts = evhttp_find_header(&call->query, "verdict");
	bool limited = evhttp_find_header(&call->query, "limit");

	*query = (struct event_query){
		.sandbox = evhttp_find_header(&call->query, "sandbox"),
		.selector = call->selector,
		.cursor = call_number(call, "cursor"),
		.limit = limited ? MIN(call_number(call, "limit"), MAX_LIMIT) : DEFAULT_LIMIT,
		.time_limit = PAGE_TIME_LIMIT,
	};
	if (!query->limit)
		return fail(error, EINVAL, "the parameter \"limit\" must be above zero");

	int result = verdicts ? query_read_verdicts(verdicts, &query->verdicts, error) : 0;

	result = result ?: read_time(call, "since", &query->since, error);
	return result ?: read_time(call, "until", &query->until, error);
}

void route_history(struct call *call)
{
	struct page page = { .call = call, .log = paths()->log };

	if (read_query(call, &page.query, &page.error)) {
		call_fail(call, -EINVAL, &page.error);
		return;
	}
	page.text = evbuffer_new();
	if (!page.text)
		abort();
	worker_submit(read_page, send_page, xmemdup(&page, sizeof(page)));
}
