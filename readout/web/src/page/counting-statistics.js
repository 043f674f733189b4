// Tests on counts of random hits, and the choice of the time over which a rate is measured.

/** A difference is significant if chance gives it less often than this. The page tests every second. */
const MAX_CHANCE = 1e-6;
/** Two rates that differ by less than this fraction count as the same, however significant the difference. */
const STEADY_TOLERANCE = 0.2;

/**
 * Whether a count is significantly above or below a Poisson mean. This uses Chernoff's bound on the tail,
 * which holds for small counts too.
 * @param {number} count
 * @param {number} mean
 * @param {number} trials How many counts are tested in this way.
 */
export function differsSignificantly(count, mean, trials = 1) {
  const logOfBound = count - mean - (count > 0 ? count * Math.log(count / mean) : 0);
  return logOfBound < Math.log(MAX_CHANCE / trials);
}

/**
 * Returns the value that this fraction of the values lie below, or 0 if there are none.
 * @param {number[]} values
 * @param {number} fraction
 */
export const quantile = (values, fraction) =>
  values.toSorted((a, b) => a - b)[Math.floor(fraction * values.length)] ?? 0;

/**
 * Chooses among windows of time that all end now. Returns the index of the shortest that has enough counts,
 * or else of the longest. It never goes back beyond a change of the rate.
 * @param {number[]} seconds The length of each window, the shortest first.
 * @param {(window: number) => number} totalIn
 * @param {(window: number) => boolean} hasEnough
 */
export function chooseWindow(seconds, totalIn, hasEnough) {
  /** @type {(shorter: number, longer: number) => boolean} */
  const hasChanged = (shorter, longer) => {
    const count = totalIn(shorter);
    const mean = (totalIn(longer) * seconds[shorter]) / seconds[longer];
    return Math.abs(count - mean) > STEADY_TOLERANCE * mean && differsSignificantly(count, mean);
  };
  for (let next = 1; next < seconds.length; next++) {
    const isSteady = seconds.slice(0, next).every((_, shorter) => !hasChanged(shorter, next));
    if (hasEnough(next - 1) || !isSteady) return next - 1;
  }
  return seconds.length - 1;
}
