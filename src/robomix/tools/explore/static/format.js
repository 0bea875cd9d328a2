// Numbers as people read them.

const MISSING = "–";
const formats = new Map();

function formatted(value, options) {
  if (!Number.isFinite(value)) return MISSING;
  const key = JSON.stringify(options);
  if (!formats.has(key)) formats.set(key, new Intl.NumberFormat("en-US", options));
  // Adding zero turns -0 into 0.
  return formats.get(key).format(value + 0);
}

/** A few significant digits: 0.0123, 45.6, 7,890, 120K. */
export function short(value, digits = 3) {
  const size = Math.abs(value);
  if (size >= 1e12 || (size > 0 && size < 1e-4)) return value.toExponential(1);
  if (size >= 1e4) return formatted(value, { notation: "compact", maximumSignificantDigits: digits + 1 });
  return size >= 10 ** (digits - 1) ? whole(value) : formatted(value, { maximumSignificantDigits: digits });
}

export function whole(value) {
  return formatted(value, { maximumFractionDigits: 0 });
}

/** A fraction as a percentage. A fraction above zero is never shown as 0%. */
export function percent(share, decimals = 1) {
  const isTiny = share > 0 && share < 0.01 / 10 ** decimals;
  const digits = { minimumFractionDigits: decimals, maximumFractionDigits: decimals };
  return formatted(share, { style: "percent", ...(isTiny ? { maximumSignificantDigits: 1 } : digits) });
}

/** "1 episode", "1,200 episodes". For nouns whose plural adds an s. */
export function counted(count, noun) {
  return `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** Seconds in the unit that suits them: 12.3 s, 4.5 min, 1.2 h. */
export function duration(seconds) {
  if (!Number.isFinite(seconds)) return MISSING;
  const [size, unit] = seconds >= 3600 ? [3600, "h"] : seconds >= 120 ? [60, "min"] : [1, "s"];
  return `${formatted(seconds / size, { minimumFractionDigits: 1, maximumFractionDigits: 1 })} ${unit}`;
}
