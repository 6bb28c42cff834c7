/* What the CNI plugin and the node's agent share.
 *
 * A connection to the agent's socket carries one line of JSON each way. The request has:
 *   command                 ADD, DEL, CHECK, GC or STATUS
 *   network                 the name of the network configuration
 *   container, ifname       the attachment
 *   namespace, pod, uid     the pod, as the runtime names it; an old runtime gives no uid
 *   netns_fd                a descriptor of the plugin's, for the pod's network namespace
 *   interfaces              those of prevResult
 *   dns, cgroup             the capabilities `dns` and `cgroupPath`
 *   valid                   for GC, the attachments that remain
 * The reply is {} or {"code": NUMBER, "error": TEXT}. After CNI_TRY_AGAIN the plugin asks again.
 * The two may be of different releases, so each ignores keys that it does not know.
 */
#pragma once

#define CNI_PLUGIN "postern-cni"
#define CNI_SOCKET "cni.sock" /* in the state folder */
#define CNI_MAX_MESSAGE (4 << 20)

/* The specification's error codes, and from 100 on the plugin's own. */
enum cni_code {
	CNI_INCOMPATIBLE_VERSION = 1,
	CNI_UNKNOWN_CONTAINER = 3,
	CNI_BAD_ENVIRONMENT = 4,
	CNI_IO_FAILURE = 5,
	CNI_UNDECODABLE = 6,
	CNI_BAD_CONFIGURATION = 7,
	CNI_TRY_AGAIN = 11,
	CNI_UNAVAILABLE = 50,
	CNI_NOT_GUARDED = 100,
};

/* Oldest first. Chaining came with 0.3.0. */
#define CNI_VERSIONS "0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0"
