/** The ways in, and what the browser is left holding. */

import assert from "node:assert/strict";
import { createServer } from "node:http";
import { test } from "node:test";
import type { Page } from "playwright-core";
import { PASSWORD, WeirServer, listen } from "../../sdk/typescript/test/server.js";
import { browser, cells, run, startUi, visit } from "./visit.js";

const server = await WeirServer.start([]);
server.sql(`create table shown (n Int32); create table hidden (n Int32);
  create user ann password '${PASSWORD}'; grant connect on \`/local\` to ann; grant select on shown to ann`);

async function logIn(page: Page, password: string): Promise<void> {
  await page.getByLabel("User").fill("ann");
  await page.getByLabel("Password").fill(password);
  await page.keyboard.press("Enter");
}

const stored = (page: Page) => page.evaluate(() => JSON.stringify([sessionStorage, localStorage, document.cookie]));

test("a link opens the console once, survives a reload, and ends with its command", async context => {
  const { ui, link } = await startUi(context, server);
  const page = await visit(context, link);
  await page.getByText("Local administrator").waitFor();
  assert.ok(!page.url().includes("code"));
  assert.deepEqual(await page.context().cookies(), []);
  await page.reload();
  await run(page, "select 6 * 7");
  assert.deepEqual(await cells(page), ["42"]);

  await (await visit(context, link)).getByText("has been used").waitFor();
  await (await visit(context, new URL("/", link).href)).getByText("opens with the link").waitFor();
  ui.kill("SIGINT");
  await page.getByText("This console was closed").waitFor();
});

test("another site can neither open a socket nor frame the page", async context => {
  const open = await WeirServer.start(["--anonymous"]);
  const site = await listen(createServer((_, response) => response.end(`<!doctype html><iframe src="${open.url}">`)));
  const page = await browser.newPage();
  context.after(() => page.close());
  await page.goto(site);
  const connect = (url: string) =>
    new Promise(resolve => {
      const socket = new WebSocket(url);
      socket.onopen = socket.onerror = event => resolve(event.type);
    });
  assert.equal(await page.evaluate(connect, open.socketUrl), "error");
  assert.match(page.frames()[1]?.url() ?? "", /^chrome-error:/);
  await page.goto(open.url);
  assert.equal(await page.evaluate(connect, open.socketUrl), "open");
});

test("a user logs in, has only their own rights, and leaves nothing behind", async context => {
  const page = await visit(context, server.url);
  await logIn(page, "wrong");
  await page.getByText("the user or the password is wrong").waitFor();
  await logIn(page, PASSWORD);
  await page.getByRole("treeitem", { name: "shown" }).waitFor();
  assert.deepEqual(await page.getByRole("treeitem").allInnerTexts(), ["shown", ".sys"]);
  assert.equal(await run(page, "select * from hidden"), "UNAUTHORIZED");
  await run(page, "create user eve password 'hunter2'");
  assert.match(await stored(page), /from hidden/);
  assert.doesNotMatch(await stored(page), new RegExp(`hunter2|${PASSWORD}`));

  await page.getByRole("button", { name: "Log out" }).click();
  await page.getByLabel("Password").waitFor();
  assert.equal(await stored(page), '[{},{},""]');
});

test("the page outlasts a restart, and asks again when its token has been ended", async context => {
  const page = await visit(context, server.url);
  await logIn(page, PASSWORD);
  await page.getByLabel("YQL").fill("select 1 -- a draft");
  await server.stop("SIGTERM");
  await page.getByText("Trying again").waitFor();
  await server.resume();
  await page.getByText("Trying again").waitFor({ state: "hidden" });
  server.sql("alter user ann password 'another pass phrase'");
  await logIn(page, "another pass phrase");
  assert.equal(await page.getByLabel("YQL").inputValue(), "select 1 -- a draft");
});

test("with --anonymous it says that it is open, and a wrong password is still an error", async context => {
  const page = await visit(context, (await WeirServer.start(["--anonymous"])).url);
  await page.getByText("Open to all").waitFor();
  await page.getByRole("button", { name: "Log in" }).click();
  await logIn(page, "wrong");
  await page.getByText("the user or the password is wrong").waitFor();
  await page.getByRole("link", { name: "Go on without" }).click();
  await page.getByText("Open to all").waitFor();
});
