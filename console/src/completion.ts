/** The names that could finish a word: tables, the columns of those that the script names, keywords and functions. */

import type { Database } from "./database.js";
import { KEYWORDS, quoted } from "./yql.js";

const MAX_CANDIDATES = 8;
const MAX_TABLES = 8;

export interface Candidate {
  text: string;
  detail: string;
}

export class Vocabulary {
  readonly #read = new Map<string, Promise<Candidate[]>>();

  constructor(readonly database: Database) {}

  /** After the schema may have changed. */
  forget(): void {
    this.#read.clear();
  }

  async complete(word: string, script: string): Promise<Candidate[]> {
    const readable = this.database.objects.filter(({ kind }) => kind !== "directory");
    const named = readable.filter(({ path, kind }) => kind === "table" && script.includes(path)).slice(0, MAX_TABLES);
    const isLower = word === word.toLowerCase();
    const all = [
      ...(await Promise.all(named.map(({ path }) => this.#columns(path)))).flat(),
      ...readable.map(({ path, kind }) => ({ text: quoted(path), detail: kind })),
      ...KEYWORDS.map(keyword => ({ text: isLower ? keyword.toLowerCase() : keyword, detail: "" })),
      ...(await this.#once("SELECT function_name AS text, 'function' AS detail FROM user_functions")),
    ];
    const start = word.replace("`", "").toLowerCase();
    const fits = (text: string) => text.replace("`", "").toLowerCase().startsWith(start) || text.includes(`/${start}`);
    const fitting = new Map(all.filter(({ text }) => fits(text)).map(own => [own.text, own]));
    return fitting.has(word) ? [] : [...fitting.values()].slice(0, MAX_CANDIDATES);
  }

  async #columns(path: string): Promise<Candidate[]> {
    const columns = await this.#once(
      "SELECT name AS text, type AS detail FROM `.sys/columns` WHERE path = $path",
      path,
    );
    return columns.map(own => ({ ...own, text: quoted(own.text) }));
  }

  /** A failure only means fewer candidates. */
  #once(sql: string, path?: string): Promise<Candidate[]> {
    const read = () => this.database.rows<Candidate>(sql, path === undefined ? {} : { path }).catch(() => []);
    const candidates = this.#read.get(path ?? "") ?? read();
    this.#read.set(path ?? "", candidates);
    return candidates;
  }
}
