// Keeps the answers of an appliance that has read all of its files, so that the page can go on showing them
// after the process has exited.

/**
 * The answers by their path, or undefined while the graph has not finished.
 * @type {Map<string, unknown> | undefined}
 */
let answers;

/** Whether the graph has finished. Its process may have exited. */
export const hasFinished = () => answers !== undefined;

/** @param {boolean} isFinished What the latest state says. */
export function setFinished(isFinished) {
  answers = isFinished ? (answers ?? new Map()) : undefined;
}

/**
 * Returns the answer to a request or, if a finished appliance has gone, the last one that it gave.
 * @param {string} path
 * @param {Promise<any>} request
 */
export async function orFinalAnswer(path, request) {
  try {
    const answer = await request;
    answers?.set(path, answer);
    return answer;
  } catch (error) {
    if (!answers?.has(path)) throw error;
    return answers.get(path);
  }
}
