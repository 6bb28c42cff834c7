/* What a Kubernetes cluster changes about names. All of it is false for a search list that is no
 * pod's. */
#pragma once

#include "policy/search.h"
#include "shared/postern.h"

/* The first domains of a pod's search list, by their index. */
enum {
	CLUSTER_NAMESPACE, /* NAMESPACE.svc.DOMAIN */
	CLUSTER_SERVICES,  /* svc.DOMAIN */
	CLUSTER_DOMAIN,
	CLUSTER_DOMAINS,
};

/* Makes an empty list a pod's. Returns false if the two do not give valid domains. */
bool cluster_start_search(struct search_list *search, const char *namespace, const char *domain);

/* The name, or pattern, lies under the cluster's domain. */
bool cluster_has_name(const struct search_list *search, const char *name);

/* The name is SERVICE.NAMESPACE.svc.DOMAIN, or that of one of a headless Service's pods. */
bool cluster_has_service(const struct search_list *search, const char *name);

/* For HOST.SERVICE.NAMESPACE.svc.DOMAIN, the part after HOST. Otherwise NULL. */
const char *cluster_service_of(const struct search_list *search, const char *name);

/* The name lies under the cluster's domain, but has the form of no Service and no pod. */
bool cluster_cannot_have(const struct search_list *search, const char *name);

/* The address is the node's, or has a meaning only on one host or link. The author of a Service
 * chooses what it resolves to, so no name opens such an address for a pod. */
bool cluster_reserves(const struct search_list *search, const struct address *address);

/* No rule for the name, which may be NULL, opens the address. Either that is reserved, or it is
 * public and the name is under pod.DOMAIN, where a resolver gives whatever address is spelled. */
bool cluster_withholds(const struct search_list *search, const char *name,
                       const struct address *address);

/* As search_shorten() and search_expand(), for the name that a connection to the address presents.
 * A Service in a namespace such as dev may be presented as web.dev too, but only at a private
 * address: at a public one, that could reach the internet's site of that name. */
char *cluster_shorten(const struct search_list *search, size_t index, const char *name,
                      const struct address *address);
char *cluster_expand(const struct search_list *search, size_t index, const char *name,
                     const struct address *address);
