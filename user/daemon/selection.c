/* The routes that list, reload or lock down all the sandboxes that have some labels. Each replies
 * with {"sandboxes": [...]}, which is written out as the sweep goes. */
#include <event2/buffer.h>

#include "daemon/routes.h"
#include "daemon/sweep.h"
#include "events/labels.h"
#include "util/text.h"

struct selection {
	struct sweep sweep; /* first */
	struct call *call;
	size_t count;

	/* Of a list */
	__u64 limit; /* or zero */
	bool more;

	/* Of a change */
	bool changes;
	size_t failed;
	json_t *current; /* the id and name of the sandbox that is being reloaded */
};

static struct evbuffer *output_of(const struct selection *selection)
{
	return evhttp_request_get_output_buffer(selection->call->request);
}

/* Takes ownership of the item. */
static void add_item(struct selection *selection, json_t *item)
{
	AUTO_JSON json_t *owned = item;
	AUTO_FREE char *text = json_dumps(owned, JSON_COMPACT);

	evbuffer_add_printf(output_of(selection), "%s%s", selection->count++ ? "," : "",
	                    text ?: "{}");
}

/* A client whose daemon stops first gets no reply, and asks the next daemon. */
static void finish(struct sweep *sweep, bool cancelled)
{
	AUTO_FREE struct selection *selection = (struct selection *)sweep;
	struct evbuffer *out = output_of(selection);

	evbuffer_add_printf(out, "]");
	if (selection->more)
		evbuffer_add_printf(out, ",\"next\":\"%llu\"", sweep->position);
	if (selection->changes)
		evbuffer_add_printf(out, ",\"failed\":%zu", selection->failed);
	evbuffer_add_printf(out, "}\n");
	if (!cancelled)
		call_send_output(selection->call->request, HTTP_OK);
	call_free(selection->call);
}

/* To be called with an item at hand, since it notes that more follow. */
static bool page_is_full(struct selection *selection)
{
	selection->more = selection->limit && selection->count == selection->limit;
	return selection->more;
}

/* Orphans come first. None can be changed, so for a change each is a failure. */
static void add_orphans(struct selection *selection)
{
	struct sweep *sweep = &selection->sweep;
	AUTO_JSON json_t *orphans = sandbox_list_orphans(sweep->manager, sweep->position);
	json_t *orphan;
	size_t i;

	json_array_foreach(orphans, i, orphan) {
		const char *id = json_text(orphan, "id") ?: "";

		if (!labels_match(sweep->selector, json_object_get(orphan, "labels")))
			continue;
		if (page_is_full(selection))
			return;
		add_item(selection,
		         selection->changes
		                 ? json_pack("{s:s, s:s, s:s}", "id", id, "name",
		                             json_text(orphan, "name"), "error", ORPHAN_PROBLEM)
		                 : json_incref(orphan));
		selection->failed += selection->changes;
		sweep->position = strtoul(id, NULL, 16);
	}
}

static void start(struct call *call, struct selection settings)
{
	struct selection *selection = xmemdup(&settings, sizeof(settings));

	selection->call = call;
	selection->sweep.manager = call->manager;
	selection->sweep.selector = call->selector;
	selection->sweep.finish = finish;
	evbuffer_add_printf(output_of(selection), "{\"sandboxes\":[");
	add_orphans(selection);
	if (selection->more)
		finish(&selection->sweep, false);
	else
		sweep_start(&selection->sweep, call->loop);
}

static enum sweep_step list_one(struct sweep *sweep, struct sandbox *sandbox)
{
	struct selection *selection = (struct selection *)sweep;

	if (page_is_full(selection))
		return SWEEP_STOP;
	add_item(selection, sandbox_summary(sandbox));
	return SWEEP_NEXT;
}

void route_list(struct call *call)
{
	__u64 limit = call_number(call, "limit");

	if (!limit && evhttp_find_header(&call->query, "limit"))
		call_refuse(call, HTTP_BADREQUEST, "the parameter \"limit\" must be above zero");
	else
		start(call, (struct selection){ .sweep.visit = list_one,
		                                .sweep.position = call_number(call, "cursor"),
		                                .limit = limit });
}

/* A sandbox that has ended meanwhile is not a failure. */
static void on_reloaded(int result, json_t *change, const struct error *error, void *context)
{
	struct selection *selection = context;
	AUTO_JSON json_t *current = TAKE(selection->current);

	if (!result) {
		add_item(selection, change);
	} else if (sandbox_find(selection->sweep.manager, json_text(current, "id"))) {
		json_object_set_new(current, "error", text_json(error->text));
		add_item(selection, TAKE(current));
		selection->failed++;
	}
	sweep_resume(&selection->sweep);
}

/* One at a time, so that other requests get their turn on the worker. */
static enum sweep_step reload_one(struct sweep *sweep, struct sandbox *sandbox)
{
	struct selection *selection = (struct selection *)sweep;
	const struct subject *subject = sandbox_subject(sandbox);

	selection->current = json_pack("{s:s, s:s}", "id", subject_id_text(subject->id).text,
	                               "name", subject->name);
	reload_submit(selection->call, sandbox, on_reloaded, selection);
	return SWEEP_WAIT;
}

void route_reload_selected(struct call *call)
{
	if (!call->selector && json_object_size(call->body))
		call_refuse(call, HTTP_BADREQUEST,
		            "add ?label=KEY=VALUE, to say which sandboxes get this policy");
	else if (reload_check(call))
		start(call, (struct selection){ .sweep.visit = reload_one, .changes = true });
}

static enum sweep_step lock_one(struct sweep *sweep, struct sandbox *sandbox)
{
	struct selection *selection = (struct selection *)sweep;
	const struct call *call = selection->call;
	bool on = evhttp_request_get_command(call->request) == EVHTTP_REQ_POST;

	add_item(selection, sandbox_lockdown(sandbox, on, &call->caller));
	return SWEEP_NEXT;
}

void route_lockdown_selected(struct call *call)
{
	if (!call->selector)
		call_refuse(call, HTTP_BADREQUEST, "add ?label=KEY=VALUE, to say which sandboxes");
	else
		start(call, (struct selection){ .sweep.visit = lock_one, .changes = true });
}
