/* Stand-in addresses: what a sandbox with a proxy gets for a name that has no address here, and one
 * in ask mode for a name that no rule lists. Its connections go to the gateway, so the address only
 * has to lead back to that name. */
#pragma once

#include "policy/ruleset.h"

/* A name has this many, in order, for when its first ones are taken by other names. */
#define STAND_IN_CHOICES 8

/* The same on every host and in every release. */
struct address stand_in_address(const char *name, unsigned choice);

/* The address is one of the name's choices, and so not one that a VPN handed out. */
bool stand_in_is_of(const char *name, const struct address *address);

/* The name's connections would go through the proxy, and a client may have meant that very name. */
bool stand_in_suits(const struct ruleset *ruleset, const char *name,
                    const struct search_list *search);

/* The policy is in ask mode, and the name is a public one that a client may have meant. */
bool stand_in_suits_asking(const struct ruleset *ruleset, const char *name,
                           const struct search_list *search);

/* The policy is in ask mode, and the address is the name's stand-in. The hooks then leave the
 * verdict on TCP to the gateway, which can hold a connection until somebody answers. */
bool stand_in_is_held(const struct ruleset *ruleset, const char *name,
                      const struct address *address);

/* Replaces such a name's classes by those for the hooks: all TCP that no deny rule covers is
 * steered to the gateway, with the usual name checks, and nothing else is allowed. */
void stand_in_steer_all(struct name_classes *classes);
