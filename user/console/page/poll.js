// Repeats a request, never two at once, and less often when the daemon is slow to answer it.

// After a request that took 100 ms, the next waits at least a second.
const REST_FACTOR = 10;
const LONGEST_REST = 15000;

export class Poll {
  /**
   * @param {number} period In milliseconds.
   * @param {() => Promise<void>} task It must not reject.
   */
  constructor(period, task) {
    this.period = period;
    this.task = task;
    this.timer = 0;
    this.running = false;
    this.again = false;
    this.restUntil = 0;
    this.due = Infinity;
  }

  /** Runs the task at once, or right after the run in progress. This needs no timer. */
  async now() {
    if (this.running) {
      this.again = true;
      return;
    }
    clearTimeout(this.timer);
    this.due = Infinity;
    this.running = true;
    const start = performance.now();
    await this.task();
    const end = performance.now();
    this.running = false;
    this.restUntil = end + Math.min(LONGEST_REST, REST_FACTOR * (end - start));
    this.runAt(Math.max(this.restUntil, end + this.period));
    if (this.again) {
      this.again = false;
      this.now();
    }
  }

  /** Runs the task when it has rested. A storm of calls makes few requests. */
  soon() {
    this.runAt(Math.max(this.restUntil, performance.now() + this.period / 10));
  }

  /** @param {number} time */
  runAt(time) {
    if (time >= this.due) return;
    clearTimeout(this.timer);
    this.due = time;
    this.timer = setTimeout(() => this.now(), time - performance.now());
  }
}
