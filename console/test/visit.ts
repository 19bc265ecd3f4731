/** Chromium, and pages that fail their test if they throw, break the policy, or ask another site for anything. */

import assert from "node:assert/strict";
import { spawn, type ChildProcessWithoutNullStreams } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { delimiter, join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { after, type TestContext } from "node:test";
import { chromium, type Page } from "playwright-core";
import type { WeirServer } from "../../sdk/typescript/test/server.js";

export const ENDLESS = `$t = select n from as_table(ListMap(ListFromRange(0, 100000), ($n) -> (<|n: $n|>)));
select count(*) from $t as a cross join $t as b cross join $t as c where a.n * b.n % 7 = c.n - 200000`;

const onPath = (process.env["PATH"] ?? "").split(delimiter).map(folder => join(folder, "chromium"));
const executablePath = process.env["CHROMIUM"] ?? onPath.find(existsSync);
assert.ok(executablePath, "install chromium, or name one in $CHROMIUM");
export const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
after(() => browser.close());

/** In a profile of its own. */
export async function visit(test: TestContext, url: string): Promise<Page> {
  const [page, faults] = [await browser.newPage({ viewport: { width: 1100, height: 640 } }), [] as string[]];
  const note = (asked: string) => new URL(asked).host !== new URL(url).host && faults.push(asked);
  page.on("request", request => note(request.url())).on("websocket", socket => note(socket.url()));
  page.on("pageerror", error => faults.push(String(error)));
  page.on("console", said => /Content.Security|Trusted/i.test(said.text()) && faults.push(said.text()));
  test.after(async () => {
    await page.close();
    assert.deepEqual(faults, []);
  });
  await page.goto(url);
  return page;
}

/** A local command that goes on running. */
export function start(test: TestContext, server: WeirServer, ...command: string[]): ChildProcessWithoutNullStreams {
  const child = spawn(resolve(process.env["WEIR"] ?? ""), ["--data", join(server.folder, "data"), ...command]);
  test.after(() => child.kill());
  return child;
}

export async function startUi(test: TestContext, server: WeirServer) {
  const ui = start(test, server, "ui", "--no-open");
  const [link] = (await once(createInterface(ui.stdout), "line")) as [string];
  return { ui, link };
}

/** Types a script, and waits for its end. Gives the summary. */
export async function run(page: Page, sql: string, keys = "Control+Enter"): Promise<string> {
  await page.getByLabel("YQL").fill(sql);
  await page.keyboard.press(keys);
  await page.locator(".results:visible:not([aria-busy])").waitFor();
  return page.locator("[role=status]:visible").innerText();
}

export function cells(page: Page): Promise<string[]> {
  return page.locator("td:visible").allTextContents();
}
