// Requests to the appliance, and the types of its responses.

import { byId } from "./dom.js";
import { orFinalAnswer } from "./final-answers.js";
import { askForToken, storedToken } from "./token-dialog.js";

/** @typedef {{ from: string, waiting: number, capacity: number, items: number }} ArcStatus */
/** @typedef {{ engine: string, down: number, inputs: ArcStatus[] }} ActorStatus */
/** @typedef {{ run: number | null, source: string, seconds: number }} OpenRun */
/**
 * The appliance's status and counters, as docs/control.md and docs/counters.md describe them.
 * @typedef {object} Status
 * @property {Record<string, number>} frames
 * @property {Record<string, number>} hits
 * @property {Record<string, any>} actors
 * @property {Record<string, ActorStatus>} graph
 * @property {{ differences: string[], remarks: string[], error: string | null } | null} graph_file
 * @property {OpenRun[]} open_runs
 * @property {{ recent: number | null, total: number | null }} live_time
 * @property {Alarm[]} alarms Those that are active or unseen, the most urgent first.
 * @property {{ events: number, reached: number } | null} goal
 */
/**
 * @typedef {object} Alarm
 * @property {string} id
 * @property {"warning" | "alarm"} level
 * @property {string} text
 * @property {string} since
 * @property {string | null} ended
 * @property {boolean} active
 * @property {boolean} seen
 * @property {number} count
 */
/** @typedef {{ kind: string, label: string, rate: number | null, total: number }} Reading */
/**
 * @typedef {object} Link
 * @property {string} source
 * @property {string} link As ROC-MASK.
 * @property {"silent" | "losing" | "not_in_run" | "good"} state
 * @property {number | null} share The fraction of the recent frames that have the link's slice.
 * @property {number | null} words_hz
 * @property {number} missing_frames
 */
/** @typedef {Record<string, any>} Settings */
/** @typedef {{ actors: Record<string, Settings> }} Graph */
/** @typedef {{ takes: string[], gives: string | null }} Ports */
/**
 * One row of a channel map.
 * @typedef {object} Channel
 * @property {number} roc
 * @property {number} slot
 * @property {number} channel
 * @property {string} [name]
 * @property {string} [detector]
 * @property {number} [x] Absent, like `y`, from a channel that has no place.
 * @property {number} [y]
 * @property {number} gain
 * @property {boolean} mask
 */
/**
 * The graph that is running, with each actor's input and output types and each source's channel map.
 * @typedef {object} RunningGraph
 * @property {Graph} graph
 * @property {number} revision
 * @property {Record<string, Ports & { states: string[], sources: string[], is_recorder: boolean }>} actors
 * @property {{ source: string, channels: Channel[] }[]} maps
 */
/**
 * What each panel of the visible tab is given to draw, once a second.
 * @typedef {object} Update
 * @property {Status} status
 * @property {RunningGraph} running
 * @property {Reading[]} readings
 * @property {Link[]} links The worst first.
 * @property {string | null} disk The free space, and the time until there is none.
 * @property {(count: (status: Status) => number | undefined) => number} rate
 *   Returns a counter's rise per second over the last few updates, or NaN if there are too few.
 */

const GET_TIMEOUT_MS = 5000;
/** The message of a command is removed from the header after this long, since it may no longer be true. */
const MESSAGE_MS = { good: 8000, bad: 30_000 };

/**
 * Returns the JSON of a response. Throws an error whose `cause` is the HTTP status if the request failed.
 * @param {string} path
 * @param {RequestInit} [options]
 * @returns {Promise<any>}
 */
async function request(path, options) {
  const response = await fetch(path, options).catch((cause) => {
    throw new Error("the appliance did not answer", { cause });
  });
  if (!response.ok) throw new Error((await response.text()).trim(), { cause: response.status });
  return response.json();
}

/** @param {string} path */
export const get = (path) =>
  orFinalAnswer(path, request(path, { signal: AbortSignal.timeout(GET_TIMEOUT_MS) }));

/**
 * Posts `body` as JSON. If the appliance requires its token, asks the user for it and posts again.
 * @param {string} path
 * @param {unknown} body
 * @returns {Promise<any>}
 */
export async function post(path, body = {}) {
  const headers = { Authorization: `Bearer ${storedToken()}` };
  try {
    return await request(path, { method: "POST", headers, body: JSON.stringify(body) });
  } catch (error) {
    const needsToken = error instanceof Error && error.cause === 401;
    if (!needsToken || !(await askForToken(error.message))) throw error;
    return post(path, body);
  }
}

/**
 * Returns the URL path of an actor's monitor: the data, such as a histogram, that its engine shows on the
 * page.
 * @param {string} actor
 */
export const monitorPath = (actor) => `page/monitor/${actor}`;

/**
 * Returns the names of the running actors that have one of these engines.
 * @param {Status} status
 * @param {string[]} engines
 */
export const actorsWithEngine = (status, ...engines) =>
  Object.keys(status.graph).filter((name) => engines.includes(status.graph[name].engine));

/** Makes the page poll the appliance now, without waiting for the rest of the second. */
export const refresh = () => dispatchEvent(new Event("refresh"));

/** @type {number | undefined} */
let headerTimeout;

/**
 * Waits for a command, and shows its message or its error.
 * @param {Promise<string>} command
 * @param {string} messageId The element that shows the message.
 */
export async function showMessage(command, messageId = "message") {
  const element = byId(messageId);
  const [className, textContent] = await command.then(
    (text) => /** @type {const} */ (["good", text]),
    (error) => /** @type {const} */ (["bad", error.message]),
  );
  Object.assign(element, { className, textContent });
  if (messageId !== "message") return;
  clearTimeout(headerTimeout);
  headerTimeout = setTimeout(() => element.replaceChildren(), MESSAGE_MS[className]);
}

/**
 * Makes a button run `action`, and then show the action's message or its error. The button is disabled
 * while the action runs.
 * @param {string} buttonId
 * @param {() => Promise<string>} action
 * @param {string} [messageId] The element that shows the message.
 */
export function onClick(buttonId, action, messageId) {
  const button = byId(buttonId);
  button.addEventListener("click", async () => {
    button.toggleAttribute("disabled", true);
    await showMessage(action(), messageId);
    button.toggleAttribute("disabled", false);
  });
}
