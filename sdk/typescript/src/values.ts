/** Values on their way to the server and back, with every digit kept. */

import { isNode } from "./connection.js";
import { WeirError } from "./error.js";
import type { IBDDataQuery, Row } from "./types.js";

/** Where in a value a string stands for a number. */
type Shape = "integer" | "decimal" | "float" | { items: Shape } | { members: Record<string, Shape> };

/** Rows, a column at a time. */
export interface Part {
  rows: number;
  columns: { name: string; shape: Shape | null; values: unknown[] }[];
}

const NOT_FINITE: Partial<Record<string, number>> = { nan: NaN, inf: Infinity, "-inf": -Infinity };
/** A double holds any decimal of so many characters exactly enough to print it again. */
const SHORT_DECIMAL = 15;

type Builder = (columns: unknown[][], count: number, rows: Row[]) => void;

/** Fewer rows do not repay compiling. */
const MANY_ROWS = 100;
const MAX_BUILDERS = 64;
const builders = new Map<string, Builder>();
/** A page's policy may report even an attempt. */
let mayCompile = isNode;

export function rowsOf(parts: Part[], keepsDecimals: boolean): Row[] {
  const rows: Row[] = [];
  for (const { rows: count, columns } of parts) {
    for (const { shape, values } of columns) if (shape !== null) reviveEach(values, shape, keepsDecimals);
    const names = columns.map(({ name }) => name);
    const build = (count >= MANY_ROWS ? compiledBuilder(names) : undefined) ?? builder(names);
    build(
      columns.map(({ values }) => values),
      count,
      rows,
    );
  }
  return rows;
}

function builder(names: string[]): Builder {
  const needsBlank = names.includes("__proto__");
  return (columns, count, rows) => {
    for (let index = 0; index < count; index++) {
      // Assigning to `__proto__` makes a member only if the object has it as one already.
      const row: Record<string, unknown> = needsBlank ? Object.fromEntries(names.map(name => [name, null])) : {};
      for (let place = 0; place < names.length; place++) row[names[place] as string] = columns[place]?.[index];
      rows.push(row);
    }
  };
}

/** An object literal is three times as quick. The names go into it only as JSON strings. */
function compiledBuilder(names: string[]): Builder | undefined {
  if (!mayCompile || names.includes("__proto__")) return undefined;
  const members = names.map((name, place) => `${JSON.stringify(name)}: columns[${place}][index]`).join();
  if (builders.size >= MAX_BUILDERS) builders.clear();
  try {
    const body = `for (let index = 0; index < count; index++) rows.push({ ${members} })`;
    // eslint-disable-next-line @typescript-eslint/no-implied-eval -- see above
    if (!builders.has(members)) builders.set(members, new Function("columns", "count", "rows", body) as Builder);
  } catch {
    mayCompile = false;
  }
  return builders.get(members);
}

function reviveEach(values: unknown[], shape: Shape, keepsDecimals: boolean): void {
  for (let index = 0; index < values.length; index++) {
    const value = values[index];
    if (typeof value !== "number" && value !== null) values[index] = revive(value, shape, keepsDecimals);
  }
}

function revive(value: unknown, shape: Shape, keepsDecimals: boolean): unknown {
  if (typeof shape === "string") {
    if (typeof value !== "string" || (shape === "decimal" && keepsDecimals)) return value;
    const number = Number(value);
    if (Number.isNaN(number)) return NOT_FINITE[value];
    if (shape === "integer") return Number.isSafeInteger(number) ? number : BigInt(value);
    return value.length <= SHORT_DECIMAL || String(number) === value ? number : value;
  }
  if (value === null) return value;
  if ("items" in shape) {
    reviveEach(value as unknown[], shape.items, keepsDecimals);
  } else {
    const members = value as Record<string, unknown>;
    for (const [name, own] of Object.entries(shape.members)) members[name] = revive(members[name], own, keepsDecimals);
  }
  return value;
}

export function requestText({ parameters, ...rest }: IBDDataQuery & Record<string, unknown>): string {
  const text = JSON.stringify(rest);
  return parameters === undefined
    ? text
    : `${text.slice(0, -1)},"parameters":${parameterText(parameters, "parameters")}}`;
}

/** `JSON.stringify` refuses a bigint, and makes null of what it cannot say. */
function parameterText(value: unknown, place: string): string {
  const refusal = (why: string) => new WeirError("BAD_REQUEST", `${place} ${why}`);
  if (Array.isArray(value))
    return `[${Array.from(value, (item, at) => parameterText(item, `${place}[${at}]`)).join()}]`;
  if (value instanceof Date) {
    if (Number.isNaN(value.getTime())) throw refusal("is an invalid Date");
    return JSON.stringify(value);
  }
  switch (typeof value) {
    case "bigint":
      if (value < -(2n ** 63n) || value >= 2n ** 64n) throw refusal("needs over 64 bits; pass a string and CAST it");
      return value.toString();
    case "number":
      if (!Number.isFinite(value)) throw refusal(`is ${value}; pass a string and CAST it`);
      return JSON.stringify(value);
    case "string":
    case "boolean":
      return JSON.stringify(value);
    case "object": {
      if (value === null) return "null";
      if (Symbol.iterator in value) throw refusal("is a collection other than an array");
      const member = ([name, own]: [string, unknown]) =>
        `${JSON.stringify(name)}:${parameterText(own, `${place}.${name}`)}`;
      return `{${Object.entries(value).map(member).join()}}`;
    }
    default:
      throw refusal(`is ${typeof value === "undefined" ? "undefined" : `a ${typeof value}`}`);
  }
}
