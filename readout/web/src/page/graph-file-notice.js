// Says how the running graph differs from its file, and saves the live changes.

import { onClick, post, refresh } from "./api.js";
import { byId } from "./dom.js";
import { Draft } from "./graph-draft.js";

/** @import { Update } from "./api.js" */

/** The revision of the graph that the notice describes. */
let revision = 0;
let hasDraft = Draft.stored() !== undefined;

/** @param {boolean} hasEdits Whether the editor has edits that have not been applied. */
export function setHasDraft(hasEdits) {
  hasDraft = hasEdits;
}

/**
 * Shows the notice in the Graph tab, and marks that tab's link, which is in view in every tab.
 * @param {Update} update
 */
export function showGraphFileNotice({ status, running }) {
  const { differences = [], remarks = [], error = null } = status.graph_file ?? {};
  const differs = differences.length > 0 || error !== null;
  revision = running.revision;
  const text = remarks.map((remark) => `The running graph ${remark}.`).join(" ");
  if (byId("file-remarks").textContent !== text) byId("file-remarks").textContent = text;
  byId("file-remarks").className = differs ? "grow warn" : "grow";
  byId("file-notice").hidden = !text;
  byId("keep").hidden = differences.length === 0;

  const link = byId("tabs").querySelector("[href='#graph']");
  const marks = [differs && "not as in its file", hasDraft && "draft"];
  link?.setAttribute("data-mark", marks.filter(Boolean).join(", "));
}

onClick(
  "keep",
  async () => {
    const { message } = await post("page/graph/save", revision);
    refresh();
    return message;
  },
  "verdict",
);
