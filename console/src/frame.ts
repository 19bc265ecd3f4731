/** What surrounds the views: who the visitor is, the theme, and the keys that work everywhere. */

import { button, el, showDialog, svg, type Child } from "./dom.js";
import { oneLine } from "./format.js";
import { forget, wayIn } from "./login.js";
import { MODIFIER } from "./query.js";
import { keep, recall } from "./storage.js";

const KEYS = [
  ["/", "Search all tables"],
  ["s", "Filter the schema"],
  ["q, d, p, r", "Go to Query, Database, Pipelines or Running"],
  [`${MODIFIER}+Enter`, "Run the script, or the selection"],
  [`${MODIFIER}+Shift+Enter`, "Explain it"],
  ["Ctrl+Space, Tab", "Offer names, and take one"],
  ["Esc", "Cancel the script, or leave a field"],
  ["Arrows, Enter", "Move in the tree or a grid, and open"],
] as const;

/** Until one is chosen, the theme is the system's. */
export function applyTheme(theme = recall("theme")): void {
  if (theme) document.documentElement.dataset["theme"] = theme;
}

export function themeButton(): HTMLElement {
  const toggle = () => {
    const isSystemDark = matchMedia("(prefers-color-scheme: dark)").matches;
    const now = document.documentElement.dataset["theme"] ?? (isSystemDark ? "dark" : "light");
    const next = now === "dark" ? "light" : "dark";
    keep("theme", next);
    applyTheme(next);
  };
  const shapes = [
    svg("circle", { cx: 8, cy: 8, r: 6 }),
    svg("path", { d: "M8 2a6 6 0 010 12z", fill: "currentColor" }),
  ];
  const icon = svg("svg", { class: "icon", viewBox: "0 0 16 16" }, ...shapes);
  return button(icon, toggle, { class: "quiet", title: "Light or dark", "aria-label": "Light or dark" });
}

export function showKeys(): void {
  showDialog(
    "Keys",
    el("dl", "facts keys", ...KEYS.flatMap(([keys, what]) => [el("dt", "", keys), el("dd", "", what)])),
  );
}

/** A letter is a command only while no field has the focus. */
export function listenForKeys(commands: Partial<Record<string, () => void>>): void {
  document.onkeydown = event => {
    const [target, command] = [event.target as HTMLElement, commands[event.key]];
    if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey || target.closest("dialog")) return;
    if (target.matches("input:not([type=checkbox]), textarea, select")) {
      if (event.key === "Escape") target.blur();
    } else if (command) {
      event.preventDefault();
      command();
    }
  };
}

export function visitor(user: string | undefined): Child[] {
  const startOver = (hash: string) => {
    forget();
    keep("draft", undefined);
    keep("history", undefined);
    history.replaceState(null, "", location.pathname + hash);
    location.reload();
  };
  const named = (name: string) => el("span", "user", oneLine(name));
  if (user !== undefined) return [named(user), button("Log out", () => startOver(""), { class: "quiet" })];
  if (wayIn === "link") return [named("Local administrator")];
  const title = "This server runs with --anonymous, so every user of its machine can read and change its data";
  const who =
    wayIn === "anonymous" ? el("span", { class: "state paused", title }, "Open to all") : named("By certificate");
  return [who, button("Log in", () => startOver("#login"), { class: "quiet" })];
}
