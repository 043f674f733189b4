// Which spectrum of the selected histogram the Shift tab shows.

import { refresh } from "./api.js";
import { inputById, setOptions } from "./dom.js";

const select = inputById("part");

/**
 * The spectrum that the user chose. It is kept while another histogram, or a new run, does not have it.
 * @type {string | undefined}
 */
let wanted;

select.addEventListener("change", () => chooseSpectrum(select.value));

/** The name of the spectrum that is shown: `sum`, or a channel's address. */
export const chosenSpectrum = () => select.value;

function selectWanted() {
  const names = [...select.querySelectorAll("option")].map(({ value }) => value);
  const name = names.find((offered) => offered === wanted) ?? names[0] ?? "";
  if (select.value !== name) select.value = name;
}

/** @param {string | undefined} name Undefined chooses the first spectrum of each histogram. */
export function chooseSpectrum(name) {
  wanted = name;
  selectWanted();
  refresh();
}

/**
 * Offers these spectra.
 * @param {Map<string, string>} titles The title of each spectrum, by its name.
 */
export function offerSpectra(titles) {
  setOptions(select, [...titles.keys()], (name) => titles.get(name) ?? name);
  selectWanted();
}
