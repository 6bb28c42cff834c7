/* A network namespace of the daemon's own, into which the link hooks steer connections: see
 * `struct alias`. A veth joins it to the namespace that the links are in. */
#pragma once

/* Makes both, and returns a listener in the new namespace. `device` gets the ifindex of the veth's
 * outer end. They last until the listener, and all that it has accepted, are closed. */
int gateway_netns_open(int links_netns, int *device);
