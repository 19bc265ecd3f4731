/** What the page itself asks of the database. All of it is YQL on system tables, with the visitor's own rights. */

import type { ResultSet, Script, Weir } from "weir-sdk";
import { el } from "./dom.js";
import { oneLine } from "./format.js";

export type Kind = "directory" | "table" | "view" | "topic" | "changefeed" | "transfer" | "system";

export interface DatabaseObject {
  path: string;
  kind: Kind;
}

export class Database {
  /** As last seen. */
  objects: DatabaseObject[] = [];

  constructor(readonly weir: Weir) {}

  /** Each parameter is declared, as Utf8. */
  async read(
    sql: string,
    parameters: Record<string, string> = {},
    options: Partial<Script> = {},
  ): Promise<ResultSet[]> {
    const declarations = Object.keys(parameters).map(name => `DECLARE $${name} AS Utf8; `);
    const script = { sql: declarations.join("") + sql, parameters, readOnly: true, binary: "escaped" } as const;
    return (await this.weir.yql({ ...script, ...options })).resultSets;
  }

  async rows<T>(sql: string, parameters: Record<string, string> = {}): Promise<T[]> {
    return ((await this.read(sql, parameters))[0]?.rows ?? []) as T[];
  }

  /** Whether anything has changed. */
  async refreshObjects(): Promise<boolean> {
    const before = JSON.stringify(this.objects);
    this.objects = await this.rows<DatabaseObject>("SELECT path, kind FROM `.sys/objects`");
    return JSON.stringify(this.objects) !== before;
  }
}

export function addressOf(path: string): string {
  return `#object/${encodeURIComponent(path)}`;
}

export function linkTo(path: string, label = path): HTMLAnchorElement {
  return el("a", { href: addressOf(path) }, oneLine(label));
}

export function parentOf(path: string): string {
  return path.slice(0, Math.max(0, path.lastIndexOf("/")));
}
