#include "policy/class.h"

#include <string.h>
#include <sys/param.h>

#include "util/alloc.h"
#include "util/table.h"

#define NO_SERVICE (~0U)

enum winner {
	DENY_WINS,
	ALLOW_WINS
};

static size_t class_size(size_t count)
{
	return sizeof(struct class) + count * sizeof(struct span);
}

__u64 span_until(const struct span *span)
{
	return MAX(span->until[CHECK_NONE], MAX(span->until[CHECK_TLS], span->until[CHECK_HTTP]));
}

/* Stores `count` spans as a tree whose pages are full, but for the last of each level. */
static int store(const struct span *spans, size_t count, class_page_visitor *visit, void *context,
                 __u64 *id)
{
	struct class_page page = { 0 };
	size_t share = 1;

	while (share * PAGE_SPANS < count)
		share *= PAGE_SPANS;
	for (size_t at = 0; at < count; at += share) {
		struct span *span = &page.spans[page.count++];
		size_t taken = MIN(share, count - at);

		if (taken == 1) {
			*span = spans[at];
			continue;
		}
		*span = (struct span){ .first = spans[at].first,
			               .last = spans[at + taken - 1].last };

		int result = store(spans + at, taken, visit, context, &span->page);

		if (result)
			return result;
	}
	*id = hash_bytes(page.spans, page.count * sizeof(struct span));
	return visit ? visit(*id, &page, context) : 0;
}

int class_each_page(const struct class *class, class_page_visitor *visit, void *context)
{
	__u64 id;

	return class ? store(class->spans, class->count, visit, context, &id) : 0;
}

static int keep_page(__u64 id, const struct class_page *page, void *context)
{
	struct table *pages = context;

	if (!table_get(pages, &id, sizeof(id)))
		table_put(pages, &id, sizeof(id), xmemdup(page, sizeof(*page)));
	return 0;
}

void class_keep_pages(const struct class *class, struct table *pages)
{
	if (class && !table_get(pages, &class->id, sizeof(class->id)))
		class_each_page(class, keep_page, pages);
}

static struct class *finalize(struct class *class)
{
	if (!class || !class->count) {
		free(class);
		return NULL;
	}
	for (size_t i = 0; i < class->count; i++) {
		class->allows |= span_until(&class->spans[i]) != 0;
		class->routed |= class->spans[i].routes != 0;
	}
	store(class->spans, class->count, NULL, NULL, &class->id);
	return xrealloc(class, class_size(class->count));
}

/* Applies a name's denial and routes to what its rules allow. The gateway can decrypt only a
 * connection that presents its name. */
static void settle(struct span *span)
{
	if (span->denial) {
		memset(span->until, 0, sizeof(span->until));
		span->routes &= ROUTE_CLOSED;
	}
	if (span->routes & ROUTE_DECRYPT) {
		for (int check = CHECK_TLS; check < CHECK_COUNT; check++)
			span->until[check] = MAX(span->until[check], span->until[CHECK_NONE]);
		span->until[CHECK_NONE] = 0;
	}
}

/* Adjacent spans with the same verdict are merged, so that a class has one canonical form. */
static void push(struct class *class, struct span span, enum winner winner)
{
	if (winner == DENY_WINS)
		settle(&span);
	if (span_until(&span))
		span.denial = DENIAL_NONE;
	else if (!span.denial && !span.routes)
		return;

	struct span *last = class->count ? &class->spans[class->count - 1] : NULL;

	if (last && last->last + 1 == span.first && last->denial == span.denial &&
	    last->routes == span.routes && !memcmp(last->until, span.until, sizeof(span.until)))
		last->last = span.last;
	else
		class->spans[class->count++] = span;
}

struct sweep {
	const struct span *next, *end;
};

static struct sweep sweep_start(const struct class *class)
{
	return class ? (struct sweep){ class->spans, class->spans + class->count }
	             : (struct sweep){ 0 };
}

/* Applies one class's verdict at the start of `piece`, and ends the piece where that verdict
 * changes. Returns whether the class allows it with no gateway. */
static bool sweep_apply(struct sweep *sweep, struct span *piece)
{
	if (sweep->next != sweep->end && sweep->next->last < piece->first)
		sweep->next++;
	if (sweep->next == sweep->end)
		return false;

	const struct span *span = sweep->next;

	if (span->first > piece->first) {
		piece->last = MIN(piece->last, span->first - 1);
		return false;
	}
	piece->last = MIN(piece->last, span->last);
	piece->denial = MAX(piece->denial, span->denial);
	piece->routes |= span->routes;
	for (int check = 0; check < CHECK_COUNT; check++)
		piece->until[check] = MAX(piece->until[check], span->until[check]);
	return span_until(span) && !(span->routes & ROUTE_GATEWAY);
}

static struct class *merge(const struct class *one, const struct class *other, enum winner winner)
{
	struct sweep sweeps[] = { sweep_start(one), sweep_start(other) };
	size_t count = (one ? one->count : 0) + (other ? other->count : 0);
	struct class *merged = xalloc(class_size(2 * count));

	for (__u32 service = 0;;) {
		struct span piece = { .first = service, .last = NO_SERVICE };
		bool direct = sweep_apply(&sweeps[0], &piece);

		direct |= sweep_apply(&sweeps[1], &piece);
		if (winner == ALLOW_WINS && direct && piece.routes & ROUTE_GATEWAY)
			piece.routes |= ROUTE_SHARED;
		if (piece.last == NO_SERVICE)
			return merged;
		push(merged, piece, winner);
		service = piece.last + 1;
	}
}

static struct class *merge_spans(const struct span *spans, size_t count)
{
	if (count == 1) {
		struct class *class = xalloc(class_size(1));

		push(class, *spans, DENY_WINS);
		return class;
	}

	AUTO_FREE struct class *low = merge_spans(spans, count / 2);
	AUTO_FREE struct class *high = merge_spans(spans + count / 2, count - count / 2);

	return merge(low, high, DENY_WINS);
}

struct class *class_from_spans(const struct span *spans, size_t count)
{
	return count ? finalize(merge_spans(spans, count)) : NULL;
}

struct class *class_copy(const struct class *class)
{
	return class ? xmemdup(class, class_size(class->count)) : NULL;
}

struct class *class_combine(const struct class *one, const struct class *other)
{
	return one && other ? finalize(merge(one, other, DENY_WINS)) : class_copy(one ?: other);
}

struct class *class_union(const struct class *one, const struct class *other)
{
	if (!one || !other || one->id == other->id)
		return class_copy(one ?: other);
	return finalize(merge(one, other, ALLOW_WINS));
}
