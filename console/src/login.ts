/** Getting in: by the link of `weir ui`, by a password, or as the server finds the visitor. No password is kept. */

import { Weir, WeirError, type IBoilingData } from "weir-sdk";
import { el, failure, fill } from "./dom.js";
import { keep, recall } from "./storage.js";

export const wayIn = document.documentElement.dataset["wayIn"] as "link" | "password" | "anonymous" | "certificate";

export interface Visit {
  weir: Weir;
  /** Only after a password. */
  user: string | undefined;
}

/** A proxy may serve the page under a path. The SDK's own retries are off, since the page keeps asking anyway. */
function client(login: IBoilingData): Weir {
  return new Weir({ endpointUrl: new URL("ws", location.href).href, decimals: "string", retries: 0, ...login });
}

/** Trades a password or a link's code for a token, which is all that the tab keeps. */
async function trade(login: IBoilingData): Promise<void> {
  const once = client(login);
  try {
    await once.connect();
    const token = once.getCachedAuthContext()?.idToken;
    // A server that needs no login lets a wrong password in, as nobody.
    if (token === undefined) throw new WeirError("UNAUTHENTICATED", "the user or the password is wrong");
    keep("token", (current = token));
    keep("user", (currentUser = login.username));
  } finally {
    void once.close();
  }
}

let [current, currentUser] = [recall("token"), recall("user")];

export async function enter(): Promise<Visit> {
  const code = wayIn === "link" ? /^#code=(.*)/.exec(location.hash)?.[1] : undefined;
  if (code !== undefined) history.replaceState(null, "", location.pathname);
  let wantsPassword = location.hash === "#login" || (wayIn === "password" && current === undefined);
  for (let refusal: unknown; ; wantsPassword = true) {
    if (wayIn !== "link" && wantsPassword) await askForPassword(refusal);
    try {
      if (code !== undefined) await trade({ token: code }).catch(rethrowUnlessIn);
      if (wayIn === "link" && current === undefined) throw new Error("This page opens with the link from `weir ui`.");
      const weir = client({ token: current });
      await weir.connect();
      return { weir, user: currentUser };
    } catch (error) {
      if (wayIn === "link") return showCard(failure(error)).then(enter);
      refusal = error;
      forget();
    }
  }
}

/** A tab that is in already has no need of the link. */
function rethrowUnlessIn(error: unknown): void {
  if (current === undefined) throw error;
}

export function forget(): void {
  for (const name of ["token", "user"] as const) keep(name, undefined);
  current = currentUser = undefined;
}

/** It stays until the tab is given another link. */
function showCard(...content: Node[]): Promise<unknown> {
  const heading = el("h1", "", el("img", { src: "icon.svg", alt: "" }), "Weir");
  fill(document.body, el("main", "card entrance", heading, ...content));
  return new Promise(resolve => addEventListener("hashchange", resolve, { once: true }));
}

function askForPassword(refusal: unknown): Promise<void> {
  const user = el("input", { name: "username", autocomplete: "username", autocapitalize: "none", required: true });
  const password = el("input", { name: "password", type: "password", autocomplete: "current-password" });
  const [submit, outcome] = [
    el("button", "primary", "Log in"),
    el("div", "", refusal !== undefined && failure(refusal)),
  ];
  const form = el("form", "", el("label", "", "User", user), el("label", "", "Password", password), outcome, submit);
  void showCard(form, wayIn === "password" ? el("span") : el("a", { href: "./" }, "Go on without a password"));
  user.focus();
  return new Promise(resolve => {
    form.onsubmit = event => {
      event.preventDefault();
      submit.disabled = true;
      trade({ username: user.value, password: password.value }).then(resolve, (error: unknown) => {
        fill(outcome, failure(error));
        [submit.disabled, password.value] = [false, ""];
        password.focus();
      });
    };
  });
}
