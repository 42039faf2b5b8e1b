// Numbers, times and typed text, as people read them.

const HIDDEN = /[\p{Cc}\p{Bidi_Control}\u2028\u2029]/gu;
const UNITS = /** @type {const} */ ([
  ["d", 86400],
  ["h", 3600],
  ["m", 60],
  ["s", 1],
]);
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const dayFormat = new Intl.DateTimeFormat("en", { month: "short", day: "numeric" });

/** Spells out the characters that would hide, or turn the text around them. @param {string} text */
export function visible(text) {
  return text.replace(HIDDEN, (letter) => `\\u${letter.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

/** @param {string} word */
export const capitalised = (word) => word.charAt(0).toUpperCase() + word.slice(1);

/** @param {number} value */
export function number(value) {
  if (value > 0 && value < 0.0001) return "<0.0001";
  return (value < 100 ? short : whole).format(value);
}

/** "1 GPU", "2 GPUs". @param {number} value @param {string} noun */
export function count(value, noun) {
  return `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/** Never 100% for less than the whole. @param {number} fraction */
export function percent(fraction) {
  const tenths = Math.round(fraction * 1000);
  return `${(fraction < 1 - 1e-9 ? Math.min(tenths, 999) : tenths) / 10}%`;
}

/** Its two largest units: "1h 30m". @param {number} seconds */
export function duration(seconds) {
  if (seconds > 0 && seconds < 0.95) return seconds < 0.1 ? "<0.1s" : `${seconds.toFixed(1)}s`;
  const total = Math.max(Math.round(seconds), 0);
  const first = UNITS.findIndex(([, size]) => total >= size || size === 1);
  const [name, size] = UNITS[first];
  const rest = size === 1 ? 0 : Math.floor((total % size) / UNITS[first + 1][1]);
  return `${Math.floor(total / size)}${name}${rest ? ` ${rest}${UNITS[first + 1][0]}` : ""}`;
}

/** @param {number} size */
export function bytes(size) {
  const power = Math.min(Math.floor(Math.log2(Math.max(size, 1)) / 10), 4);
  return `${number(size / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** "Mar 1". @param {Time} time */
export function day(time) {
  // A deadline may be typed that no calendar holds.
  return Math.abs(time) < 8e12 ? dayFormat.format(time * 1000) : "never";
}

/** "14:05:09", in the reader's zone. @param {Time} time */
export function clock(time) {
  return Math.abs(time) < 8e12 ? new Date(time * 1000).toTimeString().slice(0, 8) : "";
}

/** With its day, unless that is today. @param {Time} time @param {Time} now */
export function moment(time, now) {
  return Math.abs(time - now) < 86400 && day(time) === day(now)
    ? clock(time)
    : `${day(time)}, ${clock(time)}`;
}

/** "in 4m", or "now" once it is due. @param {Time} time @param {Time} now */
export function until(time, now) {
  return time - now < 1 ? "now" : `in ${duration(time - now)}`;
}

/** @param {Time} time @param {Time} now */
export function ago(time, now) {
  return now - time < 1 ? "just now" : `${duration(now - time)} ago`;
}

/** A command as a shell would take it. @param {string[]} words */
export function shellWords(words) {
  return words
    .map((word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`))
    .join(" ");
}
