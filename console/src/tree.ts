/** The schema tree, with a filter. It is a flat list of the rows that are in sight, and one stop for Tab. */

import { addressOf, parentOf, type Database, type DatabaseObject, type Kind } from "./database.js";
import { el, fill, set, svg } from "./dom.js";
import { oneLine, whole } from "./format.js";

const MAX_ROWS = 2000;
const TABLE = "M2.5 3.5h11v9h-11zM2.5 6.5h11M6.5 6.5v6";
const ICONS: Record<Kind, string> = {
  directory: "M2 12.5v-9h4l1.5 2H14v7z",
  table: TABLE,
  system: TABLE,
  view: "M1.5 8c3-5.5 10-5.5 13 0-3 5.5-10 5.5-13 0zM8 6.5a1.5 1.5 0 100 3 1.5 1.5 0 000-3",
  topic: "M2.5 4.5h11M2.5 8h8M2.5 11.5h11",
  changefeed: "M1.5 8h3l2-4.5 3 9 2-4.5h3",
  transfer: "M2.5 8h11M9.5 4l4 4-4 4",
};

interface TreeRow extends DatabaseObject {
  label: string;
  depth: number;
  /** Undefined if it has nothing inside. */
  isOpen: boolean | undefined;
}

export class Tree {
  readonly filter = el("input", { type: "search", placeholder: "Filter", "aria-label": "Filter the schema" });
  readonly #list = el("div", { role: "tree", "aria-label": "Schema" });
  readonly #note = el("p", "note");
  readonly element = el("aside", "", this.filter, this.#list, this.#note);
  readonly #opened = new Set<string>();
  #rows: TreeRow[] = [];
  #selected: string | undefined;
  #focused: string | undefined;

  constructor(readonly database: Database) {
    this.filter.oninput = () => this.refresh();
    this.filter.onkeydown = event => {
      if (event.key === "Enter" && this.#rows[0]) this.#activate(this.#rows[0]);
      else if (event.key === "ArrowDown") this.#focus(this.#rows[0]);
      else return;
      event.preventDefault();
    };
    this.#list.onkeydown = event => this.#press(event.key) && event.preventDefault();
  }

  select(path: string | undefined): void {
    this.#selected = path;
    for (let above = parentOf(path ?? ""); above; above = parentOf(above)) this.#opened.add(above);
    this.refresh();
  }

  refresh(): void {
    const rows = this.filter.value ? this.#matches(this.filter.value.toLowerCase()) : this.#inSight();
    const hadFocus = this.#list.contains(document.activeElement);
    this.#rows = rows.slice(0, MAX_ROWS);
    const stop = this.#rows.find(row => row.path === this.#focused) ?? this.#rows[0];
    fill(this.#list, ...this.#rows.map(row => this.#draw(row, row === stop)));
    const isEmpty = this.database.objects.length > 0 && this.database.objects.every(own => own.kind === "system");
    const more = rows.length > MAX_ROWS && `And ${whole(rows.length - MAX_ROWS)} more, which the filter finds.`;
    fill(this.#note, this.filter.value && !stop ? "Nothing matches." : isEmpty ? "No tables or topics yet." : more);
    if (hadFocus) this.#focus(stop);
  }

  #matches(text: string): TreeRow[] {
    const found = this.database.objects.filter(
      own => own.kind !== "directory" && own.path.toLowerCase().includes(text),
    );
    return found.sort(inOrder).map(own => ({ ...own, label: own.path, depth: 0, isOpen: undefined }));
  }

  #inSight(): TreeRow[] {
    const children = new Map<string, DatabaseObject[]>();
    for (const own of [...this.database.objects, { path: ".sys", kind: "directory" } as const]) {
      const parent = own.kind === "system" ? ".sys" : parentOf(own.path);
      children
        .set(parent, children.get(parent) ?? [])
        .get(parent)
        ?.push(own);
    }
    const below = (parent: string, depth: number): TreeRow[] =>
      (children.get(parent) ?? []).sort(inOrder).flatMap(own => {
        const isOpen = children.has(own.path) ? this.#opened.has(own.path) : undefined;
        const row = { ...own, label: own.path.slice(own.path.lastIndexOf("/") + 1), depth, isOpen };
        return isOpen ? [row, ...below(own.path, depth + 1)] : [row];
      });
    return below("", 0);
  }

  #draw(row: TreeRow, isStop: boolean): HTMLElement {
    const twisty = el("span", "twisty");
    const icon = svg("svg", { class: `icon ${row.kind}`, viewBox: "0 0 16 16" }, svg("path", { d: ICONS[row.kind] }));
    const element = set(el("div", "", twisty, icon, el("span", "label", oneLine(row.label))), {
      role: "treeitem",
      title: `${row.kind} ${oneLine(row.path)}`,
      tabindex: isStop ? 0 : -1,
      "aria-level": row.depth + 1,
      "aria-expanded": row.isOpen?.toString(),
      "aria-selected": String(row.path === this.#selected),
    });
    element.style.setProperty("--depth", String(row.depth));
    element.onfocus = () => (this.#focused = row.path);
    element.onclick = ({ target }) => (target === twisty ? this.#toggle(row) : this.#activate(row));
    return element;
  }

  /** Whether the key means anything here. */
  #press(key: string): boolean {
    const at = this.#rows.findIndex(row => row.path === this.#focused);
    const row = this.#rows[at];
    if (!row) return false;
    const parent = this.#rows.filter((own, index) => index < at && own.depth < row.depth).at(-1);
    const actions: Partial<Record<string, () => void>> = {
      ArrowUp: () => (at === 0 ? this.filter.focus() : this.#focus(this.#rows[at - 1])),
      ArrowDown: () => this.#focus(this.#rows[at + 1]),
      ArrowRight: () => (row.isOpen ? this.#focus(this.#rows[at + 1]) : this.#toggle(row)),
      ArrowLeft: () => (row.isOpen ? this.#toggle(row) : this.#focus(parent)),
      Home: () => this.#focus(this.#rows[0]),
      End: () => this.#focus(this.#rows.at(-1)),
      Enter: () => this.#activate(row),
    };
    actions[key]?.();
    return key in actions;
  }

  #focus(row: TreeRow | undefined): void {
    if (!row) return;
    const at = this.#rows.indexOf(row);
    Array.from(this.#list.children, (element, index) => set(element, { tabindex: index === at ? 0 : -1 }));
    (this.#list.children[at] as HTMLElement).focus();
  }

  #activate(row: TreeRow): void {
    if (row.kind === "directory") this.#toggle(row);
    else location.hash = addressOf(row.path);
  }

  #toggle({ path }: TreeRow): void {
    if (!this.#opened.delete(path)) this.#opened.add(path);
    this.refresh();
  }
}

/** Directories come first, and the system's tables last. */
function inOrder(left: DatabaseObject, right: DatabaseObject): number {
  const rank = ({ path, kind }: DatabaseObject) => (path === ".sys" || kind === "system" ? 2 : +(kind !== "directory"));
  return rank(left) - rank(right) || left.path.localeCompare(right.path, "en", { numeric: true });
}
