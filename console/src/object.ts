/** One table, view, topic or transfer: what it is, and a few of its rows. */

import type { ResultSet } from "weir-sdk";
import type { Database, DatabaseObject } from "./database.js";
import { button, el, failure, fill, type Child } from "./dom.js";
import { counted, oneLine, size, valueText } from "./format.js";
import { grid } from "./grid.js";
import { quoted } from "./yql.js";

const PREVIEW_ROWS = 100;

/** Each is read by itself, since the visitor may have the right to one and not to another. */
interface Part {
  heading?: string;
  sql: string;
  show?: (set: ResultSet) => Child;
}

export class ObjectView {
  readonly element = el("section", "page");
  #reading = new AbortController();

  constructor(
    readonly database: Database,
    readonly edit: (sql: string) => void,
  ) {}

  open(path: string): void {
    this.close();
    const object = this.database.objects.find(own => own.path === path);
    const query = object && object.kind !== "transfer" && button("Query", () => this.edit(preview(path)));
    const title = el("header", "", el("h2", "", oneLine(path)), el("span", "state", object?.kind ?? "missing"), query);
    fill(this.element, title, ...(object ? partsOf(object) : []).map(part => this.#read(part, path)));
  }

  close(): void {
    this.#reading.abort();
    this.#reading = new AbortController();
  }

  #read({ heading, sql, show = table }: Part, path: string): HTMLElement {
    const content = el("div", "", el("p", "note", "Reading…"));
    this.database.read(sql, sql.includes(" = $path") ? { path } : {}, { signal: this.#reading.signal }).then(
      sets => fill(content, ...sets.map(set => show(set))),
      (error: unknown) => fill(content, failure(error)),
    );
    return el("section", "", heading !== undefined && el("h3", "", heading), content);
  }
}

function preview(path: string): string {
  return `SELECT * FROM ${quoted(path)} LIMIT ${PREVIEW_ROWS}`;
}

function partsOf({ path, kind }: DatabaseObject): Part[] {
  const rows = { heading: "First rows", sql: preview(path), show: (set: ResultSet) => table(set, true) };
  switch (kind) {
    case "table":
      return [
        { sql: "SELECT row_count, bytes FROM `.sys/table_partitions` WHERE path = $path", show: tableSize },
        {
          heading: "Columns",
          sql: "SELECT name, type, IF(key IS NULL, ''u, CAST(key + 1 AS Utf8)) AS key FROM `.sys/columns` WHERE path = $path",
        },
        rows,
      ];
    case "topic":
    case "changefeed":
      return [
        { heading: "Partitions", sql: "SELECT * WITHOUT topic FROM `.sys/topic_partitions` WHERE topic = $path" },
        { heading: "Consumers", sql: "SELECT * WITHOUT topic FROM `.sys/consumers` WHERE topic = $path" },
        { ...rows, heading: "Oldest messages" },
      ];
    case "transfer":
      return [{ sql: "SELECT * WITHOUT path FROM `.sys/transfers` WHERE path = $path", show: facts }];
    default:
      return [rows];
  }
}

function table(set: ResultSet, showsTypes = false): Child {
  return set.rows.length === 0 ? el("p", "note", "None.") : grid(set, { showsTypes });
}

function tableSize({ rows }: ResultSet): Child {
  const total = (column: string) => rows.reduce((sum, row) => sum + Number(row[column]), 0);
  return el(
    "p",
    "note",
    `${counted(total("row_count"), "row")}, ${size(total("bytes"))}, ${counted(rows.length, "partition")}`,
  );
}

function facts({ rows }: ResultSet): Child {
  const known = Object.entries(rows[0] ?? {}).filter(([, value]) => value !== null);
  const fact = ([name, value]: [string, unknown]) => [
    el("dt", "", name.replaceAll("_", " ")),
    el("dd", "", valueText(value)),
  ];
  return el("dl", "facts", ...known.flatMap(fact));
}
