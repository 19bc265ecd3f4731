import assert from "node:assert/strict";
import process from "node:process";
import { after, before, test } from "node:test";
import { Driver } from "@ydbjs/core";
import { identifier, query } from "@ydbjs/query";
import { Optional } from "@ydbjs/value/optional";
import * as primitive from "@ydbjs/value/primitive";

// The SDK expects Node 22.
Promise.withResolvers ??= () => {
  const parts = {};
  parts.promise = new Promise((resolve, reject) => Object.assign(parts, { resolve, reject }));
  return parts;
};

const [SCHEME_ERROR, PRECONDITION_FAILED, STATS_FULL] = [400070, 400120, 30];
const driver = new Driver(`${process.env.WEIR_GRPC}/local`);
const sql = query(driver);
const accounts = identifier("js/accounts");

before(async () => {
  await driver.ready();
  await sql`create table ${accounts} (id Int32, balance Int32, primary key (id))`;
  await sql`insert into ${accounts} select * from as_table(${[0, 1, 2].map(id => ({ id, balance: 100 }))})`;
});
after(() => driver.close());

test("values come back", async () => {
  const plain = [
    true,
    -7,
    2n ** 62n,
    0.25,
    "é",
    new Date("2031-02-03T04:05:06Z"),
    [1, 2],
    { b: "x", a: [true] },
    new Map([["k", 0]]),
  ];
  const typed = [
    [new primitive.Uint64(2n ** 64n - 1n), 2n ** 64n - 1n],
    [new primitive.Int8(-8), -8],
    [new primitive.Json('{"a":[1]}'), { a: [1] }],
    [new primitive.Uuid("00112233-4455-6677-8899-aabbccddeeff"), "00112233-4455-6677-8899-aabbccddeeff"],
    [new primitive.Timestamp(new Date(1234)), new Date(1234)],
    [new Optional(null, new primitive.Int32Type()), null],
  ];
  for (const [given, wanted] of [...plain.map(value => [value, value]), ...typed]) {
    assert.deepEqual(await sql`select ${given} as v`, [[{ v: wanted }]]);
  }
  const [[{ v }]] = await sql`select ${Uint8Array.of(255, 0)} as v`;
  assert.deepEqual([...v], [255, 0]);
});

test("result sets, their forms and statistics", async () => {
  assert.deepEqual(
    await sql`select 1 as a; select 2 as b where false; select $c as c`.param("c", new primitive.Int32(3)),
    [[{ a: 1 }], [], [{ c: 3 }]],
  );
  assert.deepEqual(await sql`select 1, 2`.values(), [[[1, 2]]]);
  const [many] = await sql`select n from as_table(ListMap(ListFromRange(0, 20000), ($n) -> (<|n: $n|>)))`;
  assert.equal(many.length, 20000);
  const measured = sql`select * from ${accounts}`.withStats(STATS_FULL);
  await measured;
  assert.match(measured.stats().queryPlan, /FullScan/);
});

test("isolation and failures", async () => {
  for (const mode of ["serializableReadWrite", "snapshotReadOnly", "onlineReadOnly", "staleReadOnly"]) {
    assert.deepEqual(await sql`select count(*) as n from ${accounts}`.isolation(mode), [[{ n: 3n }]]);
  }
  await assert.rejects(async () => sql`select * from nowhere`, { code: SCHEME_ERROR });
  await assert.rejects(async () => sql`insert into ${accounts} (id) values (1)`, { code: PRECONDITION_FAILED });
});

test("transactions roll back, and retry after a conflict", async () => {
  const undone = sql.begin(async tx => {
    await tx`delete from ${accounts}`;
    throw new Error("undo");
  });
  await assert.rejects(undone);
  const transfer = payer =>
    sql.begin({ idempotent: true }, async tx => {
      for (const [id, change] of [
        [payer, -5],
        [(payer + 1) % 3, 5],
      ]) {
        const [[{ balance }]] = await tx`select balance from ${accounts} where id = ${id}`;
        await tx`update ${accounts} set balance = ${balance + change} where id = ${id}`;
      }
    });
  await Promise.all([0, 0, 1, 0].map(transfer));
  assert.deepEqual(await sql`select balance from ${accounts} order by id`.values(), [[[85], [110], [105]]]);
});
