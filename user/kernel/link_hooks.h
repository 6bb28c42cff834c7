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
	bool replace;            /* attaching replaces the stubs that the device has */
};

/* What the stubs on a device say of themselves. */
struct link_identity {
	struct link_hooks hooks; /* enough to detach them */
	__u32 slot, sandbox;
	bool uses_our_maps;
};

/* Points the stubs of all links at this daemon's programs. */
int link_hooks_route(struct error *error);

/* Loads the stubs, so that their ids can be recorded first. Fails with -EEXIST if some Postern
 * guards the device already, unless these are to replace its stubs. */
int link_hooks_prepare(int netns, int device, const __u32 constants[LINK_CONSTANTS], bool replace,
                       struct link_hooks *hooks);
int link_hooks_attach(int netns, int device, struct link_hooks *hooks);

/* With a negative `netns`, this only closes stubs that were never attached. It succeeds if the
 * hooks, or the device, are gone already. After a failure it may be repeated. */
int link_hooks_detach(int netns, int device, struct link_hooks *hooks);

/* Fails with -ENOENT if the device has no stubs, or if net.core.bpf_jit_harden hides their code. */
int link_hooks_identify(int netns, int device, struct link_identity *identity);

/* 1 while the device has its hooks, 0 once it has gone, or a negative errno. */
int link_hooks_exist(const struct link_hooks *hooks);

/* The same for either stub: a crash between attaching the two leaves only one. */
int link_hooks_linger(const struct link_hooks *hooks);

/* Attaches postern_back to a veth that leads to the gateway. It lasts as long as the device. */
int link_hooks_attach_back(int netns, int device);
