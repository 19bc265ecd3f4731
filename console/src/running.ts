/** The queries that are running, each with a way to cancel it, and the nodes that run them. */

import type { ResultSet } from "weir-sdk";
import { button, el, failure, fill, KeyedList, setText, showDialog, type Updatable } from "./dom.js";
import { coloured } from "./editor.js";
import { duration, oneLine, whole } from "./format.js";
import { grid } from "./grid.js";
import type { Pulse, RunningQuery } from "./pulse.js";

const HEADINGS = ["", "Id", "User", "From", "Kind", "Time", "Rows", "Text"];
const NODES = "SELECT * FROM `.sys/nodes`";

export class RunningView {
  readonly #queries = new KeyedList<RunningQuery>(el("tbody"), own => own.id, this.#row.bind(this));
  readonly #head = el("thead", "", el("tr", "", ...HEADINGS.map(name => el("th", "", name))));
  readonly #table = el("div", "grid", el("table", "", this.#head, this.#queries.element));
  readonly #none = el("p", "note", "No query is running.");
  readonly #refusal = el("div");
  readonly #nodes = el("div");
  readonly element = el(
    "section",
    "page",
    el("header", "", el("h2", "", "Running queries")),
    this.#refusal,
    this.#table,
    this.#none,
    el("header", "", el("h2", "", "Nodes")),
    this.#nodes,
  );

  constructor(readonly pulse: Pulse) {}

  open(): void {
    fill(this.#refusal);
    this.#showNodes();
  }

  refresh(): void {
    const { queries } = this.pulse;
    this.#queries.show(queries);
    [this.#table.hidden, this.#none.hidden] = [queries.length === 0, queries.length > 0];
    // A new grid would lose the focus, and the place that it is scrolled to.
    if (!this.#nodes.matches(":focus-within, :hover")) this.#showNodes();
  }

  #showNodes(): void {
    this.pulse.database.read(NODES).then(
      sets => fill(this.#nodes, ...sets.map(nodeGrid)),
      (error: unknown) => fill(this.#nodes, failure(error)),
    );
  }

  #row({ id, user, client, interface: way, kind, text }: RunningQuery): Updatable<RunningQuery> {
    const [time, rows] = [el("td", "number"), el("td", "number")];
    const cancel = button("Cancel", () => this.#cancel(id), { class: "danger", "aria-label": `Cancel query ${id}` });
    const showText = () => showDialog(`Query ${id}`, el("pre", "code", ...coloured(text)));
    const element = el(
      "tr",
      "",
      el("td", "", cancel),
      el("td", "number", String(id)),
      ...[user ?? "–", `${way}, ${client ?? "local"}`, kind].map(own => el("td", "", oneLine(own))),
      time,
      rows,
      el("td", "", button(oneLine(text.replace(/\s+/g, " "), 60), showText, { class: "plain" })),
    );
    const update = (own: RunningQuery) => {
      setText(time, duration(own.elapsed / 1000));
      setText(rows, own.row_count === null ? "" : whole(own.row_count));
      setText(cancel, own.cancelled ? "Stopping" : "Cancel");
    };
    return { element, update };
  }

  async #cancel(id: number): Promise<void> {
    try {
      await this.pulse.database.weir.cancelQuery(id);
      fill(this.#refusal);
    } catch (error) {
      fill(this.#refusal, failure(error));
    }
  }
}

/** A server that is in no cluster has nothing in most columns. */
function nodeGrid({ columns, rows }: ResultSet): HTMLElement {
  return grid({ columns: columns.filter(({ name }) => rows.some(row => row[name] !== null)), rows });
}
