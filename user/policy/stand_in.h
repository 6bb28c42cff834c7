/* Stand-in addresses: what a sandbox with a proxy gets for a name that has no address here. The
 * gateway asks the proxy for the name, so the address only has to lead back to that name. */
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
