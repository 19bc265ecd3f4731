/** A result set as a table. Rows are added as it is scrolled, and the arrow keys move through its cells. */

import type { Column, ResultSet, Row } from "weir-sdk";
import { button, el, set, showDialog, type Child } from "./dom.js";
import { oneLine, valueText } from "./format.js";

const CELLS_AT_A_TIME = 2000;
const MIN_ROWS_AT_A_TIME = 50;
const MAX_CELL_CHARACTERS = 120;
const MOVES: Partial<Record<string, [rows: number, columns: number]>> = {
  ArrowUp: [-1, 0],
  ArrowDown: [1, 0],
  ArrowLeft: [0, -1],
  ArrowRight: [0, 1],
  PageUp: [-15, 0],
  PageDown: [15, 0],
  Home: [0, -Infinity],
  End: [0, Infinity],
};

export interface GridOptions {
  showsTypes?: boolean;
  /** A cell's content in place of the usual one. */
  render?: (column: string, row: Row) => Child[] | undefined;
}

export function grid({ columns, rows }: Omit<ResultSet, "truncated">, options: GridOptions = {}): HTMLElement {
  const aligned = columns.map(({ type }) => (/^(U?int|Float|Double|Decimal|Interval)/i.test(type) ? "number" : ""));
  const heading = ({ name, type }: Column, at: number) =>
    el("th", aligned[at], oneLine(name), options.showsTypes && el("small", { title: type }, oneLine(type, 30)));
  const cell = (row: Row, { name }: Column, at: number) => {
    if (row[name] === null) return el("td", `null ${aligned[at] ?? ""}`, "NULL");
    return el(
      "td",
      aligned[at],
      ...(options.render?.(name, row) ?? [oneLine(valueText(row[name]), MAX_CELL_CHARACTERS)]),
    );
  };
  const [body, end] = [el("tbody"), el("div", "end")];
  const table = el("table", { role: "grid" }, el("thead", "", el("tr", "", ...columns.map(heading))), body);
  const element = el("div", "grid", table, end);

  const addRows = () => {
    const [from, count] = [body.rows.length, Math.max(MIN_ROWS_AT_A_TIME, CELLS_AT_A_TIME / columns.length)];
    const line = (row: Row) => el("tr", "", ...columns.map((column, at) => cell(row, column, at)));
    body.append(...rows.slice(from, from + count).map(line));
  };
  addRows();
  const isNearEnd = (entries: IntersectionObserverEntry[]) => entries.some(entry => entry.isIntersecting);
  new IntersectionObserver(entries => isNearEnd(entries) && addRows(), { root: element, rootMargin: "400px" }).observe(
    end,
  );

  // The grid is one stop for Tab.
  let current = body.rows[0]?.cells[0];
  if (current) current.tabIndex = 0;
  const moveTo = (next: HTMLTableCellElement | null | undefined) => {
    if (!current || !next) return;
    set(current, { tabindex: undefined });
    (current = set(next, { tabindex: 0 })).focus();
  };
  const place = () =>
    [(current?.parentElement as HTMLTableRowElement).sectionRowIndex, current?.cellIndex ?? 0] as const;
  const showWhole = () => {
    const [row, column] = place();
    const name = columns[column]?.name ?? "";
    showValue(name, rows[row]?.[name]);
  };
  body.onclick = ({ target }) => moveTo((target as Element).closest("td"));
  body.ondblclick = showWhole;
  body.onkeydown = event => {
    const [move, [row, column]] = [MOVES[event.key], place()];
    const within = (index: number, count: number) => Math.max(0, Math.min(index, count - 1));
    if (move)
      moveTo(body.rows[within(row + move[0], body.rows.length)]?.cells[within(column + move[1], columns.length)]);
    else if (event.key !== "Enter") return;
    else if (current?.querySelector("a")) current.querySelector("a")?.click();
    else showWhole();
    event.preventDefault();
  };
  return element;
}

function showValue(name: string, value: unknown): void {
  const text = value === null ? "NULL" : valueText(value);
  const copy = button("Copy", async () => {
    copy.textContent = await navigator.clipboard.writeText(text).then(
      () => "Copied",
      () => "Not allowed",
    );
  });
  showDialog(oneLine(name), el("pre", { tabindex: 0 }, text), copy);
}
