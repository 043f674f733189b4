// Requests about the run that is viewed, and the types of their responses. An integer that a number cannot
// hold exactly arrives as a string of digits.

/**
 * @typedef {object} RunFile
 * @property {string} name
 * @property {string | null} actor
 * @property {"histogram" | "lines" | "event_hits" | "table" | "other"} kind
 * @property {number | null} bytes Null if there is no such regular file.
 * @property {number | null} modified_s
 * @property {string | null} holds
 * @property {string | null} fault
 */
/**
 * @typedef {object} Summary
 * @property {string} directory
 * @property {RunFile[]} files
 * @property {{ actor: string, kind: RunFile["kind"], path: string | null, saved_parts: number }[]} unsaved
 *   The actors that write results, and have no file in the run or lack their last one.
 * @property {number[]} replays
 * @property {Record<string, any>} [manifest] As docs/runs.md describes it.
 * @property {string} [manifest_error] Why there is no `manifest`.
 * @property {Record<string, any>} [listing] The run's row in the list of runs.
 * @property {Record<string, string>} [table_completeness]
 * @property {number | null} [data_seconds] The time that the run's frames cover.
 */
/** @typedef {Record<string, string | number>} Query */

/** Names the run, and the replay if one is viewed. `readout view` needs no run's number. */
export const viewed = new URLSearchParams(location.search);

/**
 * @param {string} route
 * @param {Query} query
 */
export function viewPath(route, query = {}) {
  const keys = new URLSearchParams(viewed);
  for (const [key, value] of Object.entries(query)) keys.set(key, String(value));
  return `page/view/${route}?${keys}`;
}

/**
 * Returns a successful response, or throws an error with the server's reason. There is no time limit, since
 * an old run may be on a slow disk.
 * @param {string} route
 * @param {Query} query
 */
export async function fetchFromRun(route, query = {}) {
  const response = await fetch(viewPath(route, query)).catch(() => {
    throw new Error("readout does not answer; it may have been stopped");
  });
  if (!response.ok) throw new Error((await response.text()).trim());
  return response;
}

/**
 * @param {string} route
 * @param {Query} query
 * @returns {Promise<any>}
 */
export const readFromRun = async (route, query = {}) => (await fetchFromRun(route, query)).json();

/**
 * Returns a function that makes a request to `route`, and passes the result or the error to `show`, unless
 * the function has been called again meanwhile.
 * @param {string} route
 * @param {(result: any, error?: Error) => unknown} show
 * @returns {(query?: Query) => Promise<void>}
 */
export function latestRequest(route, show) {
  let latest = 0;
  return async (query) => {
    const number = ++latest;
    const [result, error] = await readFromRun(route, query).then(
      (result) => [result],
      (error) => [undefined, error],
    );
    if (number === latest) await show(result, error);
  };
}
