/** One text, looked for in every table and topic that the visitor may read. */

import type { ResultSet, Row } from "weir-sdk";
import { linkTo, type Database } from "./database.js";
import { button, el, failure, fill, set, type Child } from "./dom.js";
import { counted, duration, oneLine, whole } from "./format.js";
import { grid } from "./grid.js";

const MAX_HITS = 500;
const MAX_KEY_CHARACTERS = 80;
/** On each side of the match. */
const CONTEXT_CHARACTERS = 40;

export class SearchView {
  readonly box = el("input", { type: "search", placeholder: "Search all tables", "aria-label": "Search all tables" });
  readonly #matchesCase = el("input", { type: "checkbox" });
  readonly #summary = el("span", { class: "note", role: "status" });
  readonly #cancel = button("Cancel", () => this.#searching.abort(new Error("the search was cancelled")), {
    hidden: true,
  });
  readonly #hits = el("div", "results", el("p", "note", "Type any text in the box above, and press Enter."));
  readonly element = el(
    "section",
    "work",
    el("div", "toolbar", el("label", "", this.#matchesCase, "Match case"), this.#cancel, this.#summary),
    this.#hits,
  );
  #searching = new AbortController();

  constructor(readonly database: Database) {
    this.box.onkeydown = ({ key, isComposing }) => void (key === "Enter" && !isComposing && this.#search());
    this.#matchesCase.onchange = () => void this.#search();
  }

  async #search(): Promise<void> {
    const [text, ignoresCase, started] = [this.box.value, !this.#matchesCase.checked, performance.now()];
    if (!text) return;
    location.hash = "#search";
    this.#searching.abort();
    const searching = (this.#searching = new AbortController());
    const sql = `SELECT path, column, value, CAST(key AS Utf8) AS key
      FROM SEARCH($text, "/local", ${String(ignoresCase)} AS IgnoreCase) LIMIT ${MAX_HITS + 1}`;
    [this.#summary.textContent, this.#cancel.hidden] = ["Searching…", false];
    const [content, summary] = await this.database
      .read(sql, { text }, { signal: searching.signal, maxRows: MAX_HITS })
      .then(
        ([hits]) => found(hits as ResultSet, text, ignoresCase, performance.now() - started),
        (error: unknown) => [failure(error), ""] as const,
      );
    if (this.#searching !== searching) return;
    fill(this.#hits, content);
    [this.#summary.textContent, this.#cancel.hidden] = [summary, true];
  }
}

function found(hits: ResultSet, text: string, ignoresCase: boolean, milliseconds: number): [Child, string] {
  const pattern = new RegExp(text.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&"), ignoresCase ? "iu" : "u");
  const render = (column: string, row: Row) => {
    const value = row[column] as string;
    if (column === "path") return [set(linkTo(value), { tabindex: -1 })];
    if (column === "key") return [el("span", "note", oneLine(value, MAX_KEY_CHARACTERS))];
    return column === "value" ? excerpt(value, pattern) : undefined;
  };
  const amount = hits.truncated ? `The first ${whole(MAX_HITS)} hits` : counted(hits.rows.length, "hit");
  const content = hits.rows.length > 0 ? grid(hits, { render }) : el("p", "note", `No value holds “${oneLine(text)}”.`);
  return [content, `${amount} in ${duration(milliseconds)}`];
}

function excerpt(value: string, pattern: RegExp): Child[] | undefined {
  const match = pattern.exec(value);
  if (!match) return undefined;
  const start = Math.max(0, match.index - CONTEXT_CHARACTERS);
  const before = (start > 0 ? "…" : "") + value.slice(start, match.index).replace(/^[\udc00-\udfff]/, "");
  const after = value.slice(match.index + match[0].length);
  return [oneLine(before), el("mark", "", oneLine(match[0])), oneLine(after, CONTEXT_CHARACTERS)];
}
