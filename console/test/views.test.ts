/** The editor, the tree, the search, the plots and the running queries, against a real server. */

import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { WeirServer, until } from "../../sdk/typescript/test/server.js";
import { ENDLESS, cells, run, start, visit } from "./visit.js";

const server = await WeirServer.start(["--anonymous"]);
const MARKUP = "<img src=x onerror=alert(1)><b>bold</b>";
server.sql(`create table \`port/ships\` (id Int32 not null, name Utf8, primary key (id));
  upsert into \`port/ships\` (id, name) values (1, "Grey Heron"), (2, "${MARKUP}"), (3, null)`);

test("a script writes, and its results keep their types and digits", async context => {
  const page = await visit(context, server.url);
  const script = String.raw`create table crew (id Uint64, primary key (id)); upsert into crew (id) values (18446744073709551615ul);
    select id, null as nothing, "a\nb\xFF" as bytes, Decimal("1.50", 9, 2) as price, [<|n: -9007199254740993|>] as deep from crew;
    select 2 as second`;
  assert.match(await run(page, script), /^1 row, 1 row written in /);
  assert.deepEqual(await cells(page), [
    "18446744073709551615",
    "NULL",
    "a↵b\\xFF",
    "1.5",
    '[{"n": -9007199254740993}]',
  ]);
  assert.equal(await page.locator("th:visible small").first().innerText(), "Uint64?");
  await page.getByRole("button", { name: "Result 2" }).click();
  assert.deepEqual(await cells(page), ["2"]);
  await page.getByRole("treeitem", { name: "crew" }).waitFor();
  assert.match(await run(page, "select * from crew", "Control+Shift+Enter"), /^Planned/);
  assert.match(await page.locator(".plan").innerText(), /crew/);
});

test("an error is placed in the editor, also when only the selection ran", async context => {
  const page = await visit(context, server.url);
  await page.getByLabel("YQL").fill("nonsense;\nselect '🌊' as sea, nope");
  await page.keyboard.press("Shift+Home");
  await page.keyboard.press("Control+Enter");
  await page.getByRole("button", { name: "Line 2, column 20" }).waitFor();
  assert.equal(await page.locator(".fault").innerText(), "nope");
});

test("a long result is cut, grows as it is scrolled, and is read by keyboard", async context => {
  const page = await visit(context, server.url);
  const sql =
    "select n, 0 as z, n as m, 1 as a, 2 as b from as_table(ListMap(ListFromRange(0, 5000), ($n) -> (<|n: $n|>)))";
  assert.match(await run(page, sql), /^The first 1,000 rows/);
  const rows = page.locator("tbody:visible tr");
  assert.ok((await rows.count()) < 1000);
  await until(async () => (await rows.last().scrollIntoViewIfNeeded(), (await rows.count()) === 1000));
  await rows.first().locator("td").first().click();
  for (const key of ["PageDown", "ArrowRight", "ArrowRight", "Enter"]) await page.keyboard.press(key);
  assert.equal(await page.locator("dialog pre").innerText(), "15");
});

test("names are completed, and Escape cancels a script", async context => {
  const page = await visit(context, server.url);
  await page.getByRole("treeitem", { name: "port" }).waitFor();
  for (const [typed, offered] of [
    ["sel", "select"],
    [" * from shi", "port/ships"],
    [" where nam", "name"],
  ] as const) {
    await page.keyboard.type(typed);
    await page.getByRole("option", { name: offered, selected: true }).waitFor();
    await page.keyboard.press("Tab");
  }
  assert.equal(await page.getByLabel("YQL").inputValue(), "select * from `port/ships` where name");
  const ending = run(page, ENDLESS);
  await page.locator(".results[aria-busy]").waitFor();
  await page.locator("nav .badge", { hasText: "1" }).waitFor();
  await page.keyboard.press("Escape");
  assert.equal(await ending, "CANCELLED");
});

test("the tree and the search work by keyboard, and show markup as text", async context => {
  server.sql(`create table odd (\`${MARKUP}\` Int32)`);
  const page = await visit(context, server.url);
  await page.getByRole("treeitem", { name: "port" }).waitFor();
  for (const key of ["Escape", "s", "ArrowDown", "ArrowRight", "ArrowDown", "Enter"]) await page.keyboard.press(key);
  await page.getByText("3 rows").waitFor();
  await page.getByRole("gridcell", { name: MARKUP }).waitFor();
  await page.getByRole("treeitem", { name: "odd" }).click();
  await page.getByText("None.").waitFor();
  await page.getByRole("button", { name: "Columns" }).click();
  await page.getByRole("gridcell", { name: MARKUP }).waitFor();

  await page.keyboard.press("/");
  await page.keyboard.type("<B>BOLD\n");
  await page.getByText("1 hit in").waitFor();
  assert.deepEqual(await cells(page), ["port/ships", "name", MARKUP, '{"id":2}']);
  assert.equal(await page.locator("mark").innerText(), "<b>bold");
  assert.equal(await page.locator("main img, main b").count(), 0);
  await page.getByLabel("Match case").check();
  await page.getByText("0 hits in").waitFor();
  assert.ok(!page.url().includes("BOLD"));
});

test("plots follow a topic and a transfer, and its last error stays", async context => {
  server.sql(`create topic lines; create table numbers (n Int32); create transfer load from lines to numbers
    using ($m) -> ([<|n: Unwrap(cast($m._data as Int32), $m._data)|>])`);
  const page = await visit(context, `${server.url}/#pipelines`);
  const card = (path: string) => page.getByRole("article").filter({ has: page.getByRole("link", { name: path }) });
  await card("load").getByText("Running").waitFor();
  start(context, server, "topic", "write", "lines", "--format", "newline-delimited").stdin.end(`1\n${MARKUP}\n3\n`);
  await card("load").getByText(`partition 0, offset 1: Unwrap got NULL: ${MARKUP}`).waitFor();
  await card("load")
    .getByRole("img", { name: /up to [23] messages behind/ })
    .waitFor();
  await card("lines")
    .getByRole("img", { name: /up to [1-3] messages\/s/ })
    .waitFor();
  assert.equal(await page.locator(".badge.error").innerText(), "1");

  server.sql("alter transfer load set using ($m) -> ([<|n: cast($m._data as Int32)|>])");
  await card("load").getByText("Earlier: partition 0, offset 1").waitFor();

  await card("load").getByRole("link").click();
  await page.getByRole("button", { name: "Pause" }).click();
  await page.getByRole("button", { name: "Resume" }).click();
  await page.getByRole("button", { name: "Pause" }).waitFor();
  await page.getByRole("link", { name: "lines", exact: true }).click();
  await page.getByRole("gridcell", { name: MARKUP }).waitFor();
  assert.deepEqual(await page.locator("td:visible:last-child").allTextContents(), ["3", MARKUP, "1"]);
});

test("every tab of every kind of object can be read", async context => {
  server.sql(`create table \`yard/boats\` (id Serial, name Utf8 default "Tern"u, at Timestamp, primary key (id),
      index by_name global on (name) cover (at)) with (ttl = Interval("P1D") on at);
    alter table \`yard/boats\` add changefeed news with (format = "JSON", mode = "UPDATES");
    create view \`yard/names\` with (security_invoker = true) as select name from \`yard/boats\`;
    create topic \`yard/calls\`; create ydbview \`yard/notes\` (note Utf8);
    create transfer \`yard/note\` from \`yard/calls\` to \`yard/notes\` using ($m) -> ([<|note: "called"u|>])
      with (flush_interval = Interval("PT2S"))`);
  const page = await visit(context, `${server.url}/#object/yard`);
  await page.getByRole("gridcell", { name: "yard/notes" }).waitFor();
  const [paths, seen] = [await page.locator("td:visible a").allTextContents(), [] as string[]];
  assert.equal(paths.length, 6);
  for (const path of [...paths, ".sys/nodes"]) {
    await page.goto(`${server.url}/#object/${encodeURIComponent(path)}`);
    await page.getByRole("heading", { name: new RegExp(`^${path.replaceAll("/", " ?/ ?")}$`), level: 2 }).waitFor();
    for (const tab of await page.locator(".object .tabs button").all()) {
      await tab.dispatchEvent("click");
      await page.getByText("Reading…").waitFor({ state: "detached" });
      assert.deepEqual(await page.locator(".failure:visible").allInnerTexts(), []);
      seen.push(await page.locator(".object .pane").innerText());
    }
  }
  for (const fact of ["GLOBAL ON (name) COVER (at)", "Tern", 'Interval("P1D") ON at', "select name from", "PT2S"]) {
    assert.ok(seen.join().includes(fact), fact);
  }
});

test("a result that is saved imports unchanged", async context => {
  server.sql(String.raw`create table sayings (n Uint64 not null, said Utf8, primary key (n));
    create table copies (n Uint64 not null, said Utf8, primary key (n));
    insert into sayings values (1, null), (2, ""), (18446744073709551615ul, "a, \"b\"\nц")`);
  const page = await visit(context, server.url);
  await run(page, "select * from sayings");
  const [saved] = await Promise.all([page.waitForEvent("download"), page.getByText("Save CSV").click()]);
  server.run("import", "file", "csv", "-p", "copies", "--header", await saved.path());
  const read = (table: string) => String(server.run("sql", "-s", `select * from ${table} order by n`));
  assert.equal(read("copies"), read("sayings"));

  await run(page, `select "=1+1" as \`@sum\`, -2 as n`);
  const [guarded] = await Promise.all([page.waitForEvent("download"), page.getByText("Save CSV").click()]);
  assert.equal(readFileSync(await guarded.path(), "utf8"), "'@sum,n\n'=1+1,-2\n");
});

test("another client's query is listed and cancelled", async context => {
  const [page, other] = [await visit(context, `${server.url}/#running`), await visit(context, server.url)];
  await page.getByText("No query is running").waitFor();
  const owners = start(context, server, "sql", "-s", `-- not for others\n${ENDLESS}`);
  const ending = run(other, ENDLESS);
  await page
    .getByRole("row", { name: "$t = select" })
    .getByRole("button", { name: /Cancel query/ })
    .click();
  assert.equal(await ending, "CANCELLED");
  await page.getByText("No query is running").waitFor();
  assert.equal(owners.exitCode, null);
  owners.kill();
  await once(owners, "exit");
});

test("the theme follows the system until one is chosen", async context => {
  const page = await visit(context, server.url);
  const background = () => page.evaluate(() => getComputedStyle(document.documentElement).backgroundColor);
  const light = await background();
  await page.emulateMedia({ colorScheme: "dark" });
  assert.notEqual(await background(), light);
  await page.getByLabel("Light or dark").click();
  await page.reload();
  await page.getByLabel("YQL").waitFor();
  assert.equal(await background(), light);
});
