// Requests to the appliance, and the shapes of its answers.

import { byId } from "./dom.js";

/** @typedef {{ from: string, waiting: number, capacity: number, items: number }} Arc */
/** @typedef {{ engine: string, down: number, inputs: Arc[] }} Station */
/** @typedef {{ run: number | null, source: string, seconds: number }} OpenRun */
/**
 * The counters, as docs/counters.md and docs/control.md give them.
 * @typedef {object} Status
 * @property {Record<string, number>} frames
 * @property {Record<string, number>} hits
 * @property {Record<string, any>} actors
 * @property {Record<string, Station>} graph
 * @property {OpenRun[]} open_runs
 * @property {{ events: number, reached: number } | null} goal
 */
/** @typedef {{ id: number, time: number, is_grave: boolean, text: string, repeats: number }} Alarm */
/** @typedef {Record<string, any>} Settings */
/** @typedef {{ actors: Record<string, Settings> }} Graph */
/** @typedef {{ takes: string[], gives: string | null }} Ports */
/** @typedef {{ roc: number, slot: number, channel: number, name?: string, x: number, y: number, gain: number, mask: boolean }} Channel */
/**
 * The graph that is running.
 * @typedef {object} Layout
 * @property {Graph} graph
 * @property {number} revision
 * @property {Record<string, Ports & { states: string[], sources: string[] }>} actors
 * @property {{ source: string, channels: Channel[] }[]} maps
 */
/**
 * What every view is given, each second.
 * @typedef {object} Moment
 * @property {Status} status
 * @property {Layout} layout
 * @property {(count: (status: Status) => number | undefined) => number} rate How fast a counter has lately risen.
 */

/** @param {string} path @param {RequestInit} [options] @returns {Promise<any>} */
async function request(path, options) {
  const response = await fetch(path, options);
  if (!response.ok) throw new Error((await response.text()).trim(), { cause: response.status });
  return response.json();
}

/** @param {string} path */
export const get = (path) => request(path, { signal: AbortSignal.timeout(5000) });

/** Asks for the token if the appliance wants one. @param {string} path @param {unknown} body @returns {Promise<any>} */
export async function post(path, body = {}) {
  const headers = { Authorization: `Bearer ${sessionStorage.getItem("token") ?? ""}` };
  try {
    return await request(path, { method: "POST", headers, body: JSON.stringify(body) });
  } catch (error) {
    const token = error instanceof Error && error.cause === 401 && prompt(`${error.message}:`);
    if (!token) throw error;
    sessionStorage.setItem("token", token.replace(/[^!-~]/g, ""));
    return post(path, body);
  }
}

/**
 * Makes a button do some work, and say how that went.
 * @param {string} button
 * @param {() => Promise<string>} work
 * @param {string} outlet The element that is told.
 */
export function onClick(button, work, outlet = "message") {
  byId(button).addEventListener("click", async () => {
    byId(button).toggleAttribute("disabled", true);
    const [className, textContent] = await work().then(
      (text) => ["good", text],
      (error) => ["bad", error.message],
    );
    Object.assign(byId(outlet), { className, textContent });
    byId(button).toggleAttribute("disabled", false);
  });
}
