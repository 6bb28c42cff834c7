/* Serves the CNI plugin's requests: see pods_serve(). */
#pragma once

/* Frees an entry of the table `fetches`. */
void pod_fetch_free(void *context);
