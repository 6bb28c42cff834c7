/* The convention of the functions that visit each cgroup, thread, file or namespace.
 *
 * A visitor returns 0 to go on, a positive number to stop the walk, or a negative errno. A failure,
 * of a visitor or of the listing, does not stop the walk, so all that can be reached is visited.
 * The walk returns the positive number if there was one, else the first failure, else 0.
 *
 * What disappears during a walk is skipped. So 0 means that the list was complete. */
#pragma once

/* The result of a walk after one more step. */
static inline int walk_merge(int so_far, int step)
{
	return step > 0 || !so_far ? step : so_far;
}
