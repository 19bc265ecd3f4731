/** Making elements. A string only ever becomes a text node or an attribute's value, so data cannot become markup. */

export type Child = Node | string | false | undefined;
type Attributes = Record<string, string | number | boolean | undefined>;

export function el<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  attributes: Attributes | string = {},
  ...children: Child[]
): HTMLElementTagNameMap[Tag] {
  const element = set(document.createElement(tag), typeof attributes === "string" ? { class: attributes } : attributes);
  return fill(element, ...children);
}

export function svg(tag: keyof SVGElementTagNameMap, attributes: Attributes, ...children: Child[]): SVGElement {
  return fill(set(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes), ...children);
}

export function set<T extends Element>(element: T, attributes: Attributes): T {
  for (const [name, value] of Object.entries(attributes)) {
    if (value === undefined || value === false) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? "" : String(value));
  }
  return element;
}

export function fill<T extends Element>(element: T, ...children: Child[]): T {
  element.replaceChildren(...children.filter(child => child !== undefined && child !== false));
  return element;
}

/** Leaves the same text alone, so that a selection in it survives a refresh. */
export function setText(element: Element, text: string): void {
  if (element.textContent !== text) element.textContent = text;
}

export function button(label: Child, onClick: () => unknown, attributes: Attributes = {}): HTMLButtonElement {
  const element = el("button", { type: "button", ...attributes }, label);
  element.onclick = () => void onClick();
  return element;
}

/** What is typed next replaces its text. */
export function enterField(field: HTMLInputElement): void {
  field.focus();
  field.select();
}

/** A row of buttons, of which one is pressed. It starts with the one at `first`. */
export function tabs(labels: string[], choose: (index: number) => void, first = 0): HTMLElement {
  const press = (chosen: number) => {
    buttons.forEach((own, index) => set(own, { "aria-pressed": String(index === chosen) }));
    choose(chosen);
  };
  const buttons = labels.map((label, index) => button(label, () => press(index)));
  press(first);
  return el("div", { class: "tabs", hidden: labels.length < 2 }, ...buttons);
}

export function failure(error: unknown): HTMLElement {
  return el("p", { class: "failure", role: "alert" }, error instanceof Error ? error.message : String(error));
}

export function showDialog(title: string, content: Node, ...actions: Node[]): void {
  const close = button("Close", () => dialog.close(), { autofocus: true });
  const dialog = el(
    "dialog",
    { "aria-label": title },
    el("header", "", el("h2", "", title), ...actions, close),
    content,
  );
  dialog.onclose = () => dialog.remove();
  dialog.onclick = event => event.target === dialog && dialog.close();
  document.body.append(dialog);
  dialog.showModal();
}

export interface Updatable<Item> {
  element: Element;
  update(item: Item): void;
}

/** An element for each item, which stays from one refresh to the next, and so keeps the focus. */
export class KeyedList<Item> {
  #shown = new Map<string | number, Updatable<Item>>();

  constructor(
    readonly element: HTMLElement,
    readonly keyOf: (item: Item) => string | number,
    readonly make: (item: Item) => Updatable<Item>,
  ) {}

  show(items: Item[]): void {
    const keys = new Set(items.map(this.keyOf));
    for (const [key, { element }] of this.#shown) if (!keys.has(key) && this.#shown.delete(key)) element.remove();
    items.forEach((item, index) => {
      const own = this.#shown.get(this.keyOf(item)) ?? this.make(item);
      this.#shown.set(this.keyOf(item), own);
      own.update(item);
      const there = this.element.children[index] ?? null;
      if (there !== own.element) this.element.insertBefore(own.element, there);
    });
  }
}
