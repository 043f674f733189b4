// The Fleet tab: the fleet's nodes, the packets that wait on each route, and the packets that were set aside.

import { get } from "./api.js";
import { byId, html, setChildren, tableRow } from "./dom.js";
import { formatInteger, formatQuantity } from "./format.js";

/** @typedef {{ name: string, role: string, offers: string[], packets: number }} FleetNode */
/**
 * @typedef {object} Route
 * @property {string} state
 * @property {string | null} function
 * @property {string | null} need
 * @property {number} packets
 * @property {string[]} takers
 */
/** @typedef {{ name: string, bytes: number, routes: Route[] }} Application */
/**
 * Why a packet was set aside.
 * @typedef {object} Reason
 * @property {string} application
 * @property {string} state
 * @property {string | null} function
 * @property {string} node
 * @property {string} why
 */
/**
 * The JSON of `readout fleet --json`, which docs/fleet.md describes.
 * @typedef {object} FleetStatus
 * @property {FleetNode[]} nodes
 * @property {Application[]} applications
 * @property {number} set_aside
 * @property {Reason[]} reasons
 */

let isRequestPending = false;

/**
 * Shortens the hash at the end of an engine's name, if there is one, to its first eight digits.
 * @param {string} name
 */
const shortenHash = (name) => name.replace(/(-[0-9a-f]{8})[0-9a-f]{56}$/, "$1");

/**
 * @param {string} id
 * @param {string[]} headings
 * @param {HTMLElement[]} rows
 */
function showTable(id, headings, rows) {
  setChildren(byId(id), [tableRow(headings, "th"), ...rows, !rows.length && tableRow(["none"])]);
}

/** @param {Application} application */
function routeRows({ name, bytes, routes }) {
  return routes.map((route, index) =>
    tableRow([
      index === 0 ? name : "",
      index === 0 ? formatQuantity(bytes, "B") : "",
      route.state,
      route.function ? `${route.function} (${shortenHash(route.need ?? "")})` : "(final)",
      formatInteger(route.packets),
      route.takers.join(", ") || html("b", { class: route.packets ? "bad" : "warn" }, "nobody"),
    ]),
  );
}

/** @param {FleetNode} node */
function nodeRow({ name, role, packets, offers }) {
  return tableRow([name, role, formatInteger(packets), offers.map(shortenHash).join(", ")]);
}

/** @param {Reason} reason */
function reasonRow(reason) {
  return tableRow([reason.application, reason.state, reason.function ?? "–", reason.node, reason.why]);
}

/** @param {FleetStatus} fleet */
function showTables({ nodes, applications, set_aside, reasons }) {
  showTable(
    "route-list",
    ["application", "backlog", "state", "function", "packets", "taken by"],
    applications.flatMap(routeRows),
  );
  showTable("node-list", ["node", "role", "packets", "offers"], nodes.map(nodeRow));
  showTable(
    "aside-list",
    [`set aside (${formatInteger(set_aside)})`, "state", "function", "node", "why"],
    reasons.map(reasonRow),
  );
}

async function fetchAndShow() {
  let errorMessage = "";
  try {
    showTables(await get("api/fleet"));
  } catch (error) {
    errorMessage = /** @type {Error} */ (error).message;
  }
  setChildren(byId("fleet-error"), [errorMessage]);
  byId("fleet-error").hidden = !errorMessage;
}

/**
 * Requests the fleet's status, unless a request is pending, and returns without waiting for the response.
 * With no NATS server the response takes seconds, and the main loop must go on showing alarms meanwhile.
 */
export function showFleet() {
  if (isRequestPending) return;
  isRequestPending = true;
  fetchAndShow().finally(() => {
    isRequestPending = false;
  });
}
