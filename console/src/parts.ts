/** The tabs of an object. Each is read by itself, since the visitor may have the right to one and not to another. */

import type { ResultSet, Row } from "weir-sdk";
import { linkTo, type DatabaseObject, type Kind } from "./database.js";
import { el, set, type Child } from "./dom.js";
import { coloured } from "./editor.js";
import { counted, size, valueText, whole } from "./format.js";
import { grid } from "./grid.js";
import { quoted } from "./yql.js";

const PREVIEW_ROWS = 100;
const FIRST_STEPS = "weir import file csv -p trips --create --header trips.csv";

/** Unless told otherwise, the script has the object's path as `$path`. */
export type Read = (sql: string, takesPath?: boolean) => Promise<ResultSet[]>;

export interface Part {
  name: string;
  show(read: Read, objects: DatabaseObject[]): Promise<Node>;
}

export function preview(path: string): string {
  return `SELECT * FROM ${quoted(path)} LIMIT ${PREVIEW_ROWS}`;
}

export function partsOf(kind: Kind, path: string): Part[] {
  const rows: Part = { name: "First rows", show: async read => table(await read(preview(path), false), true) };
  const listing = (name: string, sql: string): Part => ({ name, show: async read => table(await read(sql)) });
  const settings = listing("Settings", "SELECT * WITHOUT path FROM `.sys/properties` WHERE path = $path");
  switch (kind) {
    case "directory":
      return [{ name: "Contents", show: (read, objects) => contents(read, path, objects) }];
    case "table":
      return [
        rows,
        listing(
          "Columns",
          "SELECT name, type, IF(key IS NULL, ''u, CAST(key + 1 AS Utf8)) AS key FROM `.sys/columns` WHERE path = $path",
        ),
        { ...settings, name: "Indexes and settings" },
        listing("Partitions", "SELECT * WITHOUT path FROM `.sys/table_partitions` WHERE path = $path"),
      ];
    case "view":
      return [rows, { name: "Definition", show: read => viewText(read, path) }];
    case "topic":
    case "changefeed":
      return [
        { name: "Newest messages", show: read => newestMessages(read, path) },
        listing("Consumers", "SELECT * WITHOUT topic FROM `.sys/consumers` WHERE topic = $path"),
        listing("Partitions", "SELECT * WITHOUT topic FROM `.sys/topic_partitions` WHERE topic = $path"),
        settings,
      ];
    case "transfer":
      return [{ name: "Definition", show: transferFacts }];
    case "system":
      return [rows];
  }
}

export async function tableSize(read: Read): Promise<string> {
  const sql = "SELECT SUM(row_count) AS amount, SUM(bytes) AS bytes FROM `.sys/table_partitions` WHERE path = $path";
  const { amount, bytes } = firstRow(await read(sql));
  return `${counted(Number(amount), "row")}, ${size(Number(bytes))}`;
}

function firstRow([first]: ResultSet[]): Record<string, unknown> {
  return first?.rows[0] ?? {};
}

function table([first]: ResultSet[], showsTypes = false): Node {
  return first?.rows.length ? grid(first, { showsTypes }) : el("p", "note", "None.");
}

function code(text: unknown): Node {
  return el("pre", "code", ...coloured(valueText(text)));
}

/** All that is under a directory, however deep. */
async function contents(read: Read, directory: string, objects: DatabaseObject[]): Promise<Node> {
  const sets = await read(
    [
      "SELECT path, SUM(row_count) AS amount, SUM(bytes) AS bytes FROM `.sys/table_partitions` GROUP BY path",
      "SELECT topic AS path, SUM(end_offset - start_offset) AS amount, SUM(bytes) AS bytes FROM `.sys/topic_partitions` GROUP BY topic",
    ].join("; "),
    false,
  );
  const figures = new Map(sets.flatMap(own => own.rows).map(row => [row["path"], row]));
  const isInside = ({ path, kind }: DatabaseObject) =>
    kind !== "directory" && kind !== "system" && (directory === "" || path.startsWith(`${directory}/`));
  const inside = objects.filter(isInside).sort((left, right) => left.path.localeCompare(right.path));
  const rows = inside.map((own): Row => {
    const { amount = "", bytes = "" } = (figures.get(own.path) ?? {}) as Record<string, unknown>;
    return { ...own, "rows or messages": amount, size: bytes };
  });
  if (rows.length === 0) return el("p", "note", "Nothing yet. This makes a table from a file: ", code(FIRST_STEPS));
  const types = { path: "Utf8", kind: "Utf8", "rows or messages": "Uint64", size: "Uint64" };
  const render = (column: string, row: Row): Child[] | undefined => {
    const value: unknown = row[column];
    if (column === "path") return [set(linkTo(value as string), { tabindex: -1 })];
    return typeof value === "number" ? [column === "size" ? size(value) : whole(value)] : undefined;
  };
  return grid({ columns: Object.entries(types).map(([name, type]) => ({ name, type })), rows }, { render });
}

async function viewText(read: Read, path: string): Promise<Node> {
  return code(firstRow(await read(`SHOW CREATE VIEW ${quoted(path)}`, false))["CreateQuery"]);
}

/** Of the partition that was written last. Constant bounds keep the rest of the topic from being read. */
async function newestMessages(read: Read, path: string): Promise<Node> {
  const { partition, end_offset } = firstRow(
    await read("SELECT * FROM `.sys/topic_partitions` WHERE topic = $path ORDER BY last_write_time DESC LIMIT 1"),
  );
  const from = Math.max(0, Number(end_offset) - PREVIEW_ROWS);
  const sql = `SELECT _partition, _offset, _write_timestamp, _data FROM ${quoted(path)}
    WHERE _partition = ${Number(partition)} AND _offset >= ${from} ORDER BY _offset DESC LIMIT ${PREVIEW_ROWS}`;
  return table(await read(sql, false));
}

async function transferFacts(read: Read): Promise<Node> {
  const sql = `SELECT source, target, dead_letter_table, consumer, batch_size_bytes,
    CAST(flush_interval AS Utf8) AS flush_interval, lambda FROM \`.sys/transfers\` WHERE path = $path`;
  const content = (name: string, value: unknown) => {
    if (["source", "target", "dead_letter_table"].includes(name)) return linkTo(valueText(value));
    return name === "lambda" ? code(value) : valueText(value);
  };
  const known = Object.entries(firstRow(await read(sql))).filter(([, value]) => value !== null);
  const fact = ([name, value]: [string, unknown]) => [
    el("dt", "", name.replaceAll("_", " ")),
    el("dd", "", content(name, value)),
  ];
  return el("dl", "facts", ...known.flatMap(fact));
}
