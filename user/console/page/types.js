// What the daemon sends, as far as the page reads it. docs/openapi.yaml has the rest.

/**
 * @typedef {object} Session
 * @property {boolean} read_only
 * @property {string} host
 * @property {string} version
 */

/**
 * @typedef {object} Daemon
 * @property {string[]} problems
 * @property {string[]} warnings
 */

/**
 * An orphan has only the required fields. Only the details have `gaps` and `rules`.
 * @typedef {object} Sandbox
 * @property {string} id
 * @property {string} name
 * @property {string} state
 * @property {string[]} problems
 * @property {{cgroup?: string, link?: string}[]} targets
 * @property {Record<string, string>} [labels]
 * @property {string} [started]
 * @property {string} [mode]
 * @property {string} [coverage]
 * @property {number} [sent]
 * @property {number} [max_sent]
 * @property {number} [time_left]
 * @property {Record<string, number>} [counts]
 * @property {string[]} [command]
 * @property {string} [user]
 * @property {string[]} [gaps]
 * @property {Rule[]} [rules]
 */

/**
 * @typedef {object} Rule
 * @property {"allow" | "deny" | "grant"} effect
 * @property {string} rule
 * @property {string} origin
 * @property {number} hits
 * @property {number} [time_left]
 * @property {string} [reason]
 */

/**
 * @typedef {object} LogEvent
 * @property {string} time
 * @property {string} verdict
 * @property {number} [seq]
 * @property {string} [sandbox]
 * @property {string} [sandbox_id]
 * @property {string} [reason]
 * @property {string} [proto]
 * @property {string} [name]
 * @property {string} [addr]
 * @property {number} [port]
 * @property {string} [direction]
 * @property {string} [method]
 * @property {string} [path]
 * @property {string} [detail]
 * @property {string} [comm]
 * @property {number} [pid]
 * @property {number} [count]
 * @property {number} [sent]
 * @property {boolean} [audit]
 * @property {string} [rule]
 * @property {string} [hint]
 * @property {string} [notice]
 * @property {string} [message]
 */

/**
 * A request that waits for a person.
 * @typedef {object} Pending
 * @property {string} sandbox
 * @property {string} sandbox_id
 * @property {string} entry
 * @property {string} since
 * @property {string} expires
 * @property {boolean} [can_save]
 * @property {number} [count]
 * @property {string} [comm]
 * @property {number} [pid]
 */

/**
 * @typedef {object} Change
 * @property {number} [cut]
 * @property {string[]} [added]
 * @property {string[]} [removed]
 * @property {string[]} [warnings]
 * @property {string} [file]
 */

/**
 * @typedef {object} Explanation
 * @property {string} verdict
 * @property {string[]} notes
 * @property {string} [reason]
 * @property {string} [rule]
 * @property {string} [origin]
 * @property {string} [hint]
 */

export {};
