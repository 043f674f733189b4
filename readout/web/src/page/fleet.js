// The fleet: its nodes, what waits on each route, and what has been set aside.

import { get } from "./api.js";
import { byId, html, row, scaled, show, whole } from "./dom.js";

/** @typedef {{ name: string, role: string, offers: string[], packets: number }} Member */
/** @typedef {{ state: string, function: string | null, need: string | null, packets: number, takers: string[] }} Route */
/** @typedef {{ application: string, state: string, function: string | null, node: string, why: string }} Reason */
/**
 * As docs/fleet.md gives it.
 * @typedef {object} Survey
 * @property {Member[]} nodes
 * @property {{ name: string, bytes: number, routes: Route[] }[]} applications
 * @property {number} set_aside
 * @property {Reason[]} reasons
 */

/** Whether an answer is awaited. With no server that takes seconds, and the alarms must not wait for it. */
let isAsking = false;

/** With only the start of any hash. @param {string} need */
const brief = (need) => need.replace(/(-[0-9a-f]{8})[0-9a-f]{56}$/, "$1");

/** @param {string} id @param {string[]} headings @param {HTMLElement[]} rows */
const fill = (id, headings, rows) => show(byId(id), [row(headings, "th"), ...rows, !rows.length && row(["none"])]);

/** @param {Survey} survey */
function draw({ nodes, applications, set_aside, reasons }) {
  const routes = applications.flatMap(({ name, bytes, routes }) => routes.map((route, index) => row([
    index ? "" : name,
    index ? "" : scaled(bytes, "B"),
    route.state,
    route.function ? `${route.function} (${brief(route.need ?? "")})` : "(final)",
    whole(route.packets),
    route.takers.join(", ") || html("b", { class: route.packets ? "bad" : "warn" }, "nobody"),
  ])));
  fill("route-list", ["application", "backlog", "state", "function", "packets", "taken by"], routes);
  fill("node-list", ["node", "role", "packets", "offers"],
    nodes.map(({ name, role, packets, offers }) => row([name, role, whole(packets), offers.map(brief).join(", ")])));
  fill("aside-list", [`set aside (${whole(set_aside)})`, "state", "function", "node", "why"],
    reasons.map((reason) => row([reason.application, reason.state, reason.function ?? "–", reason.node, reason.why])));
}

export function showFleet() {
  if (isAsking) return;
  isAsking = true;
  get("api/fleet").then(draw).then(() => "", (error) => error.message).then((trouble) => {
    show(byId("fleet-trouble"), [trouble]).hidden = !trouble;
    isAsking = false;
  });
}
