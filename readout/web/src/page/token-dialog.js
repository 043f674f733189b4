// The dialog that asks for the appliance's token, and the token that was given.

import { byId, inputById } from "./dom.js";

const dialog = /** @type {HTMLDialogElement} */ (byId("token-dialog"));

/** The token is kept until the browser's tab is closed. */
export const storedToken = () => sessionStorage.getItem("token") ?? "";

/**
 * Forgets the stored token, and asks for another. Returns whether the user gave one.
 * @param {string} reason Why the last request was refused.
 */
export async function askForToken(reason) {
  Object.assign(byId("token-reason"), { textContent: reason, className: storedToken() ? "bad" : "" });
  sessionStorage.removeItem("token");
  dialog.returnValue = "";
  dialog.showModal();
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  const input = inputById("token");
  if (dialog.returnValue === "send" && input.value) sessionStorage.setItem("token", input.value.trim());
  input.value = "";
  return storedToken() !== "";
}
