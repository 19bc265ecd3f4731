/** The console: gets in, lays out the page, shows the view that the address names, and keeps it fresh. */

import { WeirError } from "weir-sdk";
import { Database } from "./database.js";
import { button, el, enterField, fill, set, setText } from "./dom.js";
import { applyTheme, listenForKeys, showKeys, themeButton, visitor } from "./frame.js";
import { enter, wayIn, type Visit } from "./login.js";
import { ObjectView } from "./object.js";
import { PipelinesView } from "./pipelines.js";
import { keepBeating, Pulse } from "./pulse.js";
import { QueryView } from "./query.js";
import { RunningView } from "./running.js";
import { SearchView } from "./search.js";
import { Tree } from "./tree.js";

/** Others change the schema seldom. */
const BEATS_PER_SCHEMA = 5;

class Console {
  readonly #database: Database;
  readonly #pulse: Pulse;
  readonly #tree: Tree;
  readonly #views;
  readonly #badges = { pipelines: el("span", "badge error"), running: el("span", "badge") };
  readonly #tabs = [
    el("a", { href: "#query" }, "Query"),
    el("a", { href: "#object/" }, "Database"),
    el("a", { href: "#pipelines" }, "Pipelines", this.#badges.pipelines),
    el("a", { href: "#running" }, "Running", this.#badges.running),
  ];
  readonly #trouble = el("p", { class: "trouble", role: "alert", hidden: true });

  constructor({ weir, user }: Visit) {
    const database = (this.#database = new Database(weir));
    [this.#pulse, this.#tree] = [new Pulse(database), new Tree(database)];
    const views = (this.#views = {
      // The next beat tells of a failure.
      query: new QueryView(database, () => void this.#readSchema(true).catch(() => undefined)),
      search: new SearchView(database),
      pipelines: new PipelinesView(this.#pulse),
      running: new RunningView(this.#pulse),
      object: new ObjectView(this.#pulse, sql => {
        this.#go("query");
        this.#views.query.edit(sql);
      }),
    });
    const name = el("h1", "", el("img", { src: "icon.svg", alt: "" }), "Weir");
    const keys = button("?", showKeys, { class: "quiet", title: "Keys", "aria-label": "Keys" });
    const bar = el(
      "header",
      "bar",
      name,
      el("nav", "", ...this.#tabs),
      views.search.box,
      ...visitor(user),
      themeButton(),
      keys,
    );
    const main = el("main", "", ...Object.values(views).map(view => view.element));
    fill(document.body, el("div", "console", bar, this.#trouble, this.#tree.element, main));
    listenForKeys({
      "/": () => enterField(views.search.box),
      s: () => enterField(this.#tree.filter),
      d: () => this.#go("object/"),
      q: () => this.#go("query"),
      p: () => this.#go("pipelines"),
      r: () => this.#go("running"),
      "?": showKeys,
    });
    onhashchange = () => this.#route();
    this.#route();
  }

  /** Returns once the server no longer knows the visitor. */
  run(): Promise<void> {
    return keepBeating(async count => {
      try {
        await Promise.all([this.#pulse.take(), count % BEATS_PER_SCHEMA === 0 && this.#readSchema(false)]);
        this.#trouble.hidden = true;
        this.#refresh();
        return true;
      } catch (cause) {
        const { status, message } = WeirError.of(cause, "INTERNAL_ERROR");
        const hasEnded = wayIn === "link" && ["UNAVAILABLE", "UNAUTHENTICATED"].includes(status);
        const text = hasEnded ? "This console was closed. Run `weir ui` for a new one." : `Trying again: ${message}`;
        setText(set(this.#trouble, { hidden: false }), text);
        if (wayIn !== "link" && status === "UNAUTHENTICATED") location.reload();
        return !hasEnded && status !== "UNAUTHENTICATED";
      }
    });
  }

  async #readSchema(mayHaveAltered: boolean): Promise<void> {
    const hasChanged = await this.#database.refreshObjects();
    if (hasChanged || mayHaveAltered) this.#views.query.forgetNames();
    if (hasChanged) this.#tree.refresh();
    if (hasChanged && this.#views.object.isOutdated()) this.#route();
  }

  #go(view: string): void {
    if (location.hash !== `#${view}`) history.pushState(null, "", `#${view}`);
    this.#route();
  }

  #route(): void {
    const [asked = "", encoded = ""] = location.hash.slice(1).split("/");
    const name = Object.hasOwn(this.#views, asked) ? asked : "query";
    const path = name === "object" ? (new URLSearchParams(`path=${encoded}`).get("path") ?? "") : undefined;
    for (const [own, view] of Object.entries(this.#views)) view.element.hidden = own !== name;
    for (const tab of this.#tabs) set(tab, { "aria-current": tab.hash.startsWith(`#${name}`) && "page" });
    this.#tree.select(path);
    if (path === undefined) this.#views.object.close();
    else this.#views.object.open(path);
    if (name === "query") this.#views.query.focus();
    if (name === "running") this.#views.running.open();
    this.#refresh();
  }

  #refresh(): void {
    const { object, pipelines, running } = this.#views;
    const failed = this.#pulse.transfers.filter(own => own.state === "Error").length;
    setText(set(this.#badges.pipelines, { title: "Failed transfers" }), String(failed || ""));
    setText(this.#badges.running, String(this.#pulse.queries.length || ""));
    for (const view of [object, pipelines, running]) if (!view.element.hidden) view.refresh();
  }
}

applyTheme();
const visit = await enter();
await new Console(visit).run();
await visit.weir.close();
// The next `weir ui` may take the same port, and its link then changes only the fragment.
addEventListener("hashchange", () => location.hash.startsWith("#code=") && location.reload());
