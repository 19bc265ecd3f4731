/** A result set as a file in RFC 4180's CSV. As `weir import` reads it, NULL is nothing and an empty string is `""`. */

import type { ResultSet } from "weir-sdk";
import { el } from "./dom.js";
import { valueText } from "./format.js";

/** A download is likely to be opened in a spreadsheet, for which an apostrophe in front means text. */
const FORMULA = /^[\t\r]|^\s*[=+\-@＝＋－＠]/;

export function saveAsCsv({ columns, rows, truncated }: ResultSet): void {
  const names = columns.map(({ name }) => name);
  const records = [names, ...rows.map(row => names.map((name): unknown => row[name]))];
  const lines = records.map(values => `${values.map(field).join(",")}\n`);
  const href = URL.createObjectURL(new Blob(lines, { type: "text/csv" }));
  el("a", { href, download: truncated ? `first-${rows.length}-rows.csv` : "result.csv" }).click();
  URL.revokeObjectURL(href);
}

function field(value: unknown): string {
  if (value === null) return "";
  const plain = valueText(value);
  const text = FORMULA.test(plain) && Number.isNaN(Number(plain)) ? `'${plain}` : plain;
  return /^$|[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}
