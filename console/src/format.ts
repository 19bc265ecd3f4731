/** Values, amounts and times as text. */

const WHOLE = new Intl.NumberFormat("en");
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const BYTE_UNITS = ["B", "kB", "MB", "GB", "TB", "PB"];

export const whole = (amount: number | bigint): string => WHOLE.format(amount);
export const short = (amount: number): string => SHORT.format(amount);

export function counted(amount: number | bigint, noun: string): string {
  return `${whole(amount)} ${noun}${Number(amount) === 1 ? "" : "s"}`;
}

export function size(bytes: number): string {
  const unit = Math.max(0, Math.min(Math.floor(Math.log10(bytes) / 3), BYTE_UNITS.length - 1));
  return `${Number((bytes / 1000 ** unit).toPrecision(3))} ${BYTE_UNITS[unit] ?? ""}`;
}

export function duration(milliseconds: number): string {
  const seconds = Math.floor(milliseconds / 1000);
  if (seconds < 1) return `${milliseconds.toFixed(milliseconds < 10 ? 1 : 0)} ms`;
  if (seconds < 60) return `${(milliseconds / 1000).toFixed(1)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
  return `${Math.floor(seconds / 3600)} h ${Math.floor(seconds / 60) % 60} min`;
}

/** A string as it is, and anything else as JSON with all its digits. */
export function valueText(value: unknown): string {
  return typeof value === "string" ? value : json(value);
}

function json(value: unknown): string {
  if (typeof value === "bigint" || typeof value === "number") return Object.is(value, -0) ? "-0" : String(value);
  if (Array.isArray(value)) return `[${value.map(json).join(", ")}]`;
  if (typeof value !== "object" || value === null) return JSON.stringify(value);
  const members = Object.entries(value).map(([name, member]) => `${JSON.stringify(name)}: ${json(member)}`);
  return `{${members.join(", ")}}`;
}

/** For one line. Controls, and the marks that would reorder the text around them, are shown as escapes. */
export function oneLine(text: string, most = Infinity): string {
  const escape = (mark: string) =>
    ({ "\n": "↵", "\t": "⇥" })[mark] ?? `\\u${mark.charCodeAt(0).toString(16).padStart(4, "0")}`;
  const kept = text.length > most ? `${text.slice(0, most).replace(/[\ud800-\udbff]$/, "")}…` : text;
  return kept.replace(/[\p{Cc}\p{Bidi_Control}]/gu, escape);
}
