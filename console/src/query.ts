/** The editor, and what became of the last script. */

import { WeirError, type ResultSet, type ScriptResult } from "weir-sdk";
import { Vocabulary } from "./completion.js";
import { saveAsCsv } from "./csv.js";
import type { Database } from "./database.js";
import { button, el, failure, fill, set, tabs, type Child } from "./dom.js";
import { Editor } from "./editor.js";
import { counted, duration, oneLine, whole } from "./format.js";
import { grid } from "./grid.js";
import { keep, recall } from "./storage.js";
import { mayHoldSecret } from "./yql.js";

const ROW_LIMITS = [1000, 10_000, 100_000];
const MAX_HISTORY = 30;
const MAX_KEPT_CHARACTERS = 50_000;
export const MODIFIER = /Mac|iP/.test(navigator.userAgent) ? "⌘" : "Ctrl";

export class QueryView {
  readonly #editor: Editor;
  readonly #run = button("Run", () => this.#execute(false), { class: "primary", title: `${MODIFIER}+Enter` });
  readonly #explain = button("Explain", () => this.#execute(true), { title: `${MODIFIER}+Shift+Enter` });
  readonly #cancel = button("Cancel", () => this.#running?.abort(), { class: "danger", title: "Esc", hidden: true });
  readonly #save = el("button", { type: "button", title: "The rows that are shown", hidden: true }, "Save CSV");
  readonly #limit = el("select", { "aria-label": "Most rows to show" });
  readonly #recent = el("select", { "aria-label": "History", class: "history" });
  readonly #summary = el("span", { class: "note", role: "status" });
  readonly #results = el("div", "results");
  readonly element: HTMLElement;
  #history = JSON.parse(recall("history") ?? "[]") as string[];
  #running: AbortController | undefined;

  /** `ran` is called after each script that may have changed something. */
  constructor(
    readonly database: Database,
    readonly ran: () => void,
  ) {
    this.#editor = new Editor(new Vocabulary(database));
    this.#editor.load(recall("draft") ?? "");
    const { input } = this.#editor;
    input.addEventListener("input", () => keep("draft", isFitToKeep(input.value) ? input.value : undefined));
    fill(this.#limit, ...ROW_LIMITS.map(value => el("option", { value }, `Up to ${whole(value)} rows`)));
    fill(this.#results, el("p", "note", `${MODIFIER}+Enter runs the script, or the part of it that is selected.`));
    this.#showHistory();
    this.#recent.onchange = () => {
      this.edit(this.#history[this.#recent.selectedIndex - 1] ?? "");
      this.#recent.selectedIndex = 0;
    };
    const toolbar = el(
      "div",
      "toolbar",
      this.#run,
      this.#explain,
      this.#cancel,
      this.#summary,
      this.#save,
      this.#recent,
      this.#limit,
    );
    this.element = el("section", "work", this.#editor.element, toolbar, this.#results);
    this.element.onkeydown = event => {
      if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) void this.#execute(event.shiftKey);
      else if (event.key === "Escape" && this.#running) this.#running.abort();
      else return;
      event.preventDefault();
    };
  }

  focus(): void {
    this.#editor.input.focus();
  }

  edit(sql: string): void {
    this.#editor.replace(sql);
  }

  forgetNames(): void {
    this.#editor.vocabulary.forget();
  }

  async #execute(explain: boolean): Promise<void> {
    const { value, selectionStart, selectionEnd } = this.#editor.input;
    const [start, end] = selectionStart < selectionEnd ? [selectionStart, selectionEnd] : [0, value.length];
    const [sql, started] = [value.slice(start, end), performance.now()];
    if (this.#running || !sql.trim()) return;
    this.#remember(sql);
    this.#offerToSave(undefined);
    this.#editor.dismiss();
    this.#editor.markFault(undefined);
    const { signal } = this.#setRunning(new AbortController());
    const tick = () =>
      (this.#summary.textContent = `Running for ${Math.floor((performance.now() - started) / 1000)} s`);
    const ticking = (tick(), setInterval(tick, 1000));
    try {
      const maxRows = Number(this.#limit.value);
      this.#show(await this.database.weir.yql({ sql, explain, maxRows, signal, binary: "escaped" }), explain);
    } catch (error) {
      this.#showFailure(error, value, start);
    }
    clearInterval(ticking);
    this.#setRunning(undefined);
    if (!explain) this.ran();
  }

  #setRunning<T extends AbortController | undefined>(running: T): T {
    this.#running = running;
    if (!running && document.activeElement === this.#cancel) this.focus();
    this.#cancel.hidden = !running;
    // A button that is disabled would lose the focus.
    for (const own of [this.#run, this.#explain]) set(own, { "aria-disabled": running && "true" });
    set(this.#results, { "aria-busy": running && "true" });
    return running;
  }

  #show({ resultSets, writtenRows, deletedRows, plans, queryTimeMs }: ScriptResult, isExplained: boolean): void {
    const changes = [
      writtenRows > 0 && `${counted(writtenRows, "row")} written`,
      deletedRows > 0 && `${counted(deletedRows, "row")} deleted`,
    ];
    const summarise = (set?: ResultSet) => {
      const rows =
        set && (set.truncated ? `The first ${whole(set.rows.length)} rows` : counted(set.rows.length, "row"));
      const facts = [rows, ...changes].filter(Boolean).join(", ") || (isExplained ? "Planned" : "Done");
      this.#summary.textContent = `${facts} in ${duration(queryTimeMs)}`;
    };
    const choose = (chosen: number) => {
      const own = resultSets[chosen];
      fill(shown, own ? grid(own, { showsTypes: true }) : el("p", "note", "The script gives no rows."));
      this.#offerToSave(own);
      summarise(own);
    };
    const [shown, labels] = [el("div", "pane"), resultSets.map((_, index) => `Result ${index + 1}`)];
    if (isExplained) {
      fill(this.#results, el("pre", { class: "plan", tabindex: 0 }, plans.join("\n") || "Nothing is read or written."));
      summarise();
    } else {
      fill(this.#results, tabs(labels, choose), shown);
    }
  }

  #offerToSave(rows: ResultSet | undefined): void {
    this.#save.hidden = !rows;
    this.#save.onclick = () => rows && saveAsCsv(rows);
  }

  /** The script began at `start` of the editor's `text`. */
  #showFailure(error: unknown, text: string, start: number): void {
    const { status, position } = error instanceof WeirError ? error : { status: "CANCELLED", position: undefined };
    let place: Child;
    if (position && text === this.#editor.input.value) {
      const lines = text.slice(start).split("\n").slice(0, position.line);
      // The server counts characters, and not UTF-16 units.
      const inLine = Array.from(lines.pop() ?? "").slice(0, position.column - 1);
      const at = start + [...lines, inLine.join("")].join("\n").length;
      const before = text.slice(0, at).split("\n");
      const goThere = () => {
        this.focus();
        this.#editor.input.setSelectionRange(at, at);
      };
      const label = `Line ${before.length}, column ${Array.from(before.at(-1) ?? "").length + 1}`;
      place = el("p", "", button(label, goThere, { class: "plain" }));
      this.#editor.markFault(at);
    }
    fill(this.#results, failure(error), place);
    this.#summary.textContent = status;
  }

  #remember(sql: string): void {
    if (!isFitToKeep(sql)) return;
    this.#history = [sql, ...this.#history.filter(own => own !== sql)].slice(0, MAX_HISTORY);
    keep("history", JSON.stringify(this.#history));
    this.#showHistory();
  }

  #showHistory(): void {
    const options = ["History", ...this.#history].map(sql => el("option", "", oneLine(sql.replace(/\s+/g, " "), 90)));
    fill(this.#recent, ...options).disabled = this.#history.length === 0;
  }
}

function isFitToKeep(sql: string): boolean {
  return sql.length <= MAX_KEPT_CHARACTERS && !mayHoldSecret(sql);
}
