// Numbers and tokens as a person reads them.

export const visible = (text) =>
  text.replaceAll(" ", "␣").replaceAll("\n", "↵").replaceAll("\t", "⇥");

export const quoted = (text) => `“${text.trim().replace(/\s*\n\s*/g, "↵") || visible(text)}”`;

export const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

export const listed = (items) => new Intl.ListFormat("en-GB").format(items);

export function percent(share) {
  return share < 0.0001 ? "<0.01%" : `${(100 * share).toPrecision(share < 0.1 ? 2 : 3)}%`;
}

export function signed(number) {
  if (Math.abs(number) < 0.005) return "0";
  const size = Number.isFinite(number) ? Math.abs(number).toFixed(2) : "∞";
  return `${number > 0 ? "+" : "−"}${size}`;
}
