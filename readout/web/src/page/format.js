// Formats numbers for display.

const SI_PREFIXES = ["", "k", "M", "G", "T"];

/**
 * Rounds a number to an integer, and separates its thousands with narrow spaces.
 * @param {number | null | undefined} value
 */
export function formatInteger(value) {
  return value == null ? "–" : Math.round(value).toLocaleString("en-US").replaceAll(",", "\u202f");
}

/**
 * Formats a quantity with three significant figures and an SI prefix, as in "15.3 kHz".
 * @param {number} value
 * @param {string} unit
 */
export function formatQuantity(value, unit) {
  if (!Number.isFinite(value)) return "–";
  // The factor 1.0005 moves a value that would round up to 1000 on to the next prefix.
  const thousands = Math.floor(Math.log10(Math.max(value, 1) * 1.0005) / 3);
  const step = Math.min(SI_PREFIXES.length - 1, thousands);
  const figures = value === 0 ? "0" : (value / 1000 ** step).toPrecision(3);
  return `${figures}\u00a0${SI_PREFIXES[step]}${unit}`;
}
