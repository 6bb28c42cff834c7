/* Short names, and the search list with which resolver libraries complete them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define SEARCH_MAX_DOMAINS 32

struct address;

/* A zeroed list is empty. Where a function only reads a list, NULL is an empty one too. */
struct search_list {
	char **domains; /* canonical and distinct, in the order in which they are tried */
	size_t count;
	const char *host_domain; /* the first one from the host's resolv.conf, or NULL */

	/* For a pod: see policy/cluster.h */
	bool of_pod;
	size_t untrusted; /* so many domains, at the end, were chosen by the pod's author */
	bool (*node_has)(const struct address *address); /* or NULL */
};

/* Both skip a domain that is malformed, repeated or past the limit. */
void search_add(struct search_list *search, const char *domain);
void search_add_host_domains(struct search_list *search, char *const *domains, size_t count);

void search_clear(struct search_list *search); /* for AUTO() */
bool search_equal(const struct search_list *one, const struct search_list *other);

static inline size_t search_count(const struct search_list *search)
{
	return search ? search->count : 0;
}

static inline bool search_is_pods(const struct search_list *search)
{
	return search && search->of_pod;
}

/* A short name has one label, or ends in a label that is no top-level domain. So it never names a
 * site on the internet: example.com.corp.example must not let a client present example.com. */
bool name_is_short(const char *name);

/* These convert between the two forms by the domain at `index`. They return NULL if the name has
 * no such form, and otherwise a name for the caller to free. */
char *search_shorten(const struct search_list *search, size_t index, const char *name);
char *search_expand(const struct search_list *search, size_t index, const char *name);

/* As search_shorten(), but also if what is left is not short. */
char *search_stem(const struct search_list *search, size_t index, const char *name);

/* `localhost`, or a name under it. */
bool name_is_localhost(const char *name);

/* This machine's host name, as it is or completed by the host's first search domain. A pod
 * has a name of its own, so for it this is false. */
bool name_is_this_host(const char *name, const struct search_list *search);

/* A name under `localhost`, or a host name that is not short, with a search domain appended. */
bool name_extends_local(const char *name, const struct search_list *search);
