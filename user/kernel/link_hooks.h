/* The hooks on the host's side of a tap or a veth: by tcx, or by clsact on kernels without it.
 *
 * Each direction gets a stub that knows the link and jumps to the shared program, so a new daemon
 * upgrades all links at once. The device holds its stubs, and they last exactly as long as it. */
#pragma once

#include "kernel/kernel.h"

struct link_hooks {
	__u32 stubs[DIRECTIONS]; /* their program ids */
	int fds[DIRECTIONS];     /* from preparing until attaching */
	bool own_qdisc;          /* Postern added the clsact qdisc */
	bool one_way;            /* an `ingress` qdisc leaves no place for the TO_GUEST hook */
};

/* Points the stubs of all links at this daemon's programs. */
int link_hooks_route(struct error *error);

/* Loads the stubs, so that their ids can be recorded first. Fails with -EEXIST if some Postern
 * guards the device already. */
int link_hooks_prepare(int netns, int device, const __u32 constants[LINK_CONSTANTS],
                       struct link_hooks *hooks);
int link_hooks_attach(int netns, int device, struct link_hooks *hooks);

/* With a negative `netns`, this only lets go of stubs that were never attached. */
void link_hooks_detach(int netns, int device, struct link_hooks *hooks);

/* False once the device has gone. */
bool link_hooks_exist(const struct link_hooks *hooks);

/* Either stub is left, as after a crash between attaching the two. */
bool link_hooks_linger(const struct link_hooks *hooks);
