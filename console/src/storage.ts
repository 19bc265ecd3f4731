/**
 * What outlasts a reload. Only the theme outlasts the tab: whoever listens on this port next could read the rest.
 * A browser may refuse storage, and the page then works without it.
 */

type Name = "token" | "user" | "draft" | "history" | "theme";

const place = (name: Name) => (name === "theme" ? localStorage : sessionStorage);

export function recall(name: Name): string | undefined {
  try {
    return place(name).getItem(`weir.${name}`) ?? undefined;
  } catch {
    return undefined;
  }
}

export function keep(name: Name, value: string | undefined): void {
  try {
    if (value === undefined) place(name).removeItem(`weir.${name}`);
    else place(name).setItem(`weir.${name}`, value);
  } catch {
    // It is full, or forbidden.
  }
}
