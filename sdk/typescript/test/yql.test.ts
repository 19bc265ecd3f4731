/** YQL over the socket: result sets, writes, and what is known of a script that was cut off. */

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { Weir, type IBoilingData } from "weir-sdk";
import { Proxy, WeirServer, until } from "./server.js";

const server = await WeirServer.start(["--anonymous"]);
const numbers = (count: number) => `as_table(ListMap(ListFromRange(0, ${count}), ($n) -> (<|n: $n|>)))`;
const endless = `$t = select n from ${numbers(100_000)};
  select count(*) from $t as a cross join $t as b cross join $t as c where a.n * b.n % 7 = c.n - 200000`;

function open(options: IBoilingData = {}): Weir {
  const client = new Weir({ endpointUrl: server.url, ...options });
  after(() => client.close());
  return client;
}

const weir = open();
const rowsOf = async (sql: string) => (await weir.yql(sql)).resultSets[0]?.rows ?? [];
const others = () => rowsOf("select id from `.sys/queries` where text not like '%.sys/queries%'");

test("a script writes, and gives each result set with its columns", async () => {
  const { resultSets, writtenRows, deletedRows } = await weir.yql({
    sql: `declare $rows as List<Struct<id: Uint64, name: Utf8>>;
      create table crew (id Uint64 not null, name Utf8, primary key (id));
      upsert into crew select * from as_table($rows); delete from crew where id = 1;
      select * from crew; select name from crew where false`,
    parameters: { rows: [1, 2n ** 63n + 1n].map(id => ({ id, name: "Ann" })) },
  });
  const columns = [
    { name: "id", type: "Uint64" },
    { name: "name", type: "Utf8?" },
  ];
  assert.deepEqual(resultSets, [
    { columns, rows: [{ id: 2n ** 63n + 1n, name: "Ann" }], truncated: false },
    { columns: columns.slice(1), rows: [], truncated: false },
  ]);
  assert.deepEqual([writtenRows, deletedRows], [2, 1]);
});

test("maxRows cuts results short, and not the script", async () => {
  const sql = `create table marks (n Int32, primary key (n)); select * from ${numbers(50_000)}; select * from ${numbers(3)};
    commit; upsert into marks (n) values (1)`;
  const { resultSets } = await weir.yql({ sql, maxRows: 3 });
  assert.deepEqual(
    resultSets.map(({ rows, truncated }) => [rows.length, truncated]),
    [
      [3, true],
      [3, false],
    ],
  );
  assert.deepEqual(await rowsOf("select * from marks"), [{ n: 1 }]);
});

test("long results stream, and many short ones need no more than the window", async () => {
  let total = 0;
  for await (const { n } of weir.rows<{ n: number }>({ engine: "YQL", sql: `select * from ${numbers(300_000)}` }))
    total += n;
  assert.equal(total, 150_000 * 299_999);
  assert.equal((await weir.yql("select 1;".repeat(40))).resultSets.length, 40);
});

test("readOnly and explain change nothing, and options of the other engine are refused", async () => {
  await weir.yql("create table idle (n Int32, primary key (n))");
  const sql = "upsert into idle (n) values (1)";
  await assert.rejects(weir.yql({ sql, readOnly: true }), /read only/);
  assert.match((await weir.yql({ sql, explain: true })).plans.join(), /idle/);
  assert.deepEqual(await rowsOf("select * from idle"), []);
  await assert.rejects(weir.execQueryPromise({ sql, engine: "YQL", keys: ["a"] }), /`keys`/);
  await assert.rejects(weir.execQueryPromise({ sql: "SELECT 1", maxRows: 1 }), /`maxRows`/);
  await assert.rejects(weir.yql("select 1;\nselect nope"), { position: { line: 2, column: 8 } });
});

test("bytes that are no text stop a script before its commit, unless they are escaped", async () => {
  await weir.yql("create table blobs (n Int32, primary key (n))");
  const sql = String.raw`upsert into blobs (n) values (1); select "é\xFF" as top, [<|b: "\x80"|>] as nested`;
  await assert.rejects(weir.yql(sql), /base64/);
  assert.deepEqual(await rowsOf("select * from blobs"), []);
  const { resultSets } = await weir.yql({ sql, binary: "escaped" });
  assert.deepEqual(resultSets[0]?.rows, [{ top: "é\\xFF", nested: [{ b: "\\x80" }] }]);
});

test("an abort waits for the server, and another client can cancel too", async () => {
  const controller = new AbortController();
  for (const stop of [() => controller.abort(), (id: number) => weir.cancelQuery(id)]) {
    const signal = controller.signal.aborted ? undefined : controller.signal;
    const failed = assert.rejects(open().yql({ sql: endless, signal }), { status: "CANCELLED" });
    await until(async () => (await others()).length === 1);
    await Promise.all([stop((await others())[0]?.["id"] as number), failed]);
    assert.deepEqual(await others(), []);
  }
  await assert.rejects(weir.cancelQuery(10 ** 9), { status: "PRECONDITION_FAILED" });
});

test("a script that may write is not sent again when its socket drops", async () => {
  await weir.yql("create table once (n Int32)");
  const proxy = await Proxy.to(server);
  const script = open({ endpointUrl: proxy.url }).yql(`insert into once (n) values (1); commit; ${endless}`);
  await until(async () => (await rowsOf("select * from once")).length === 1);
  proxy.cut();
  await assert.rejects(script, { status: "UNDETERMINED" });
  await until(async () => (await others()).length === 0);
  assert.deepEqual(await rowsOf("select * from once"), [{ n: 1 }]);
});
