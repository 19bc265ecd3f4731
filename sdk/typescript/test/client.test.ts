/** What the SDK adds: exact values, parameters, iteration, aborting, and sockets that drop. */

import assert from "node:assert/strict";
import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import { Weir, WeirError, type IBoilingData, type QueryInfo } from "weir-sdk";
import { PASSWORD, Proxy, WeirServer, until } from "./server.js";

const server = await WeirServer.start(["--anonymous"]);
const [three, thousand] = [
  server.file("three.parquet", server.numbers(3)),
  server.file("thousand.parquet", server.numbers(1000)),
];
const endless = { sql: `SELECT * FROM parquet_scan('s3://KEY')`, keys: Array<string>(50_000).fill(thousand) };

function open(options: IBoilingData = {}): Weir {
  const client = new Weir({ endpointUrl: server.url, ...options });
  after(() => client.close());
  return client;
}

const weir = open();

test("numbers keep every digit, and safe ones are plain", async () => {
  const sql = `SELECT 9007199254740991 AS safe, 9007199254740993 AS large, -9223372036854775807 AS low, [1, 9007199254740993] AS list,
    CAST('12.50' AS DECIMAL(9, 2)) AS price, CAST('12345678901234567890.123456789' AS DECIMAL(29, 9)) AS long,
    CAST('NaN' AS DOUBLE) AS nan, 0.1::DOUBLE + 0.2::DOUBLE AS sum, '9007199254740993' AS text, NULL AS nothing,
    named_struct('id', 9007199254740993, 'name', '7') AS nested, DATE '2030-01-02' AS day`;
  const large = 9007199254740993n;
  assert.deepEqual(await weir.execQueryPromise({ sql }), [
    {
      ...{ safe: 9007199254740991, large, low: -9223372036854775807n, list: [1, large] },
      ...{ price: 12.5, long: "12345678901234567890.123456789", nan: NaN, sum: 0.1 + 0.2, text: "9007199254740993" },
      ...{ nothing: null, nested: { id: large, name: "7" }, day: "2030-01-02" },
    },
  ]);
  assert.equal((await open({ decimals: "string" }).execQueryPromise({ sql }))[0]?.["price"], "12.5");
});

test("any name is a row's own member", async () => {
  const [row = {}] = await weir.execQueryPromise({
    sql: `SELECT [1] AS "__proto__", 2 AS "constructor", 3 AS "a""\\b"`,
  });
  assert.deepEqual(Object.entries(row), [
    ["__proto__", [1]],
    ["constructor", 2],
    ['a"\\b', 3],
  ]);
  assert.equal(Object.getPrototypeOf(row), Object.prototype);
});

test("parameters are values, never text", async () => {
  const text = "'; --";
  assert.deepEqual(await weir.execQueryPromise({ sql: "SELECT ? AS a, ? AS b", parameters: [text, 2n ** 62n + 1n] }), [
    { a: text, b: 2n ** 62n + 1n },
  ]);
  const named = { sql: `SELECT n FROM parquet_scan('${three}') WHERE n > $least`, parameters: { least: 1 } };
  assert.deepEqual(await weir.execQueryPromise(named), [{ n: 2 }]);
  for (const bad of [NaN, 2n ** 64n, new Date(NaN), undefined as never]) {
    await assert.rejects(weir.execQueryPromise({ sql: "SELECT ?", parameters: [bad] }), {
      status: "BAD_REQUEST",
      message: /parameters\[0]/,
    });
  }
});

test("Weir's own tables, with bytes that are not text", async () => {
  server.sql(
    `create table blobs (id Uint64, body String, primary key (id)); upsert into blobs (id, body) values (18446744073709551615, "\\xff")`,
  );
  await assert.rejects(weir.execQueryPromise({ sql: "SELECT * FROM blobs" }), /`body`.*base64/);
  assert.deepEqual(await weir.execQueryPromise({ sql: "SELECT * FROM blobs", binary: "base64" }), [
    { id: 2n ** 64n - 1n, body: "/w==" },
  ]);
});

test("bad keys are named, and the others' rows arrive", async () => {
  symlinkSync(server.folder, join(server.files, "out"));
  const bad = [
    join(server.files, "absent"),
    server.file("damaged.parquet", "PAR1"),
    `${server.files}/../x.parquet`,
    `${server.files}/out/x.parquet`,
  ];
  const query = { sql: "SELECT n FROM parquet_scan('s3://KEY')", keys: [...bad, three] };
  await assert.rejects(weir.execQueryPromise(query), (error: WeirError) => {
    assert.deepEqual(error.rows, [{ n: 0 }, { n: 1 }, { n: 2 }]);
    assert.deepEqual(error.errors?.map(own => own.message.includes(own.key ?? "?") && own.key).sort(), bad.sort());
    return error instanceof WeirError;
  });
  const seen = [];
  await assert.rejects(async () => {
    for await (const row of weir.rows(query)) seen.push(row);
  }, WeirError);
  assert.equal(seen.length, 3);
});

test("many queries share a socket, and a long one keeps its order", async () => {
  let [sockets, info] = [0, undefined as QueryInfo | undefined];
  const client = open({ globalCallbacks: { onSocketOpen: () => sockets++ } });
  const tags = [{ name: "team", value: "risk" }];
  const long = client.execQueryPromise<{ n: number }>({
    sql: `SELECT * FROM parquet_scan('${server.file("long.parquet", server.numbers(100_000))}')`,
    tags,
    callbacks: { onInfo: message => (info = message.info) },
  });
  const numbers = [...Array(100).keys()];
  const answers = await Promise.all(
    numbers.map(n => client.execQueryPromise({ sql: "SELECT $1 AS n", parameters: [n] })),
  );
  assert.deepEqual([answers.flat(), sockets], [numbers.map(n => ({ n })), 1]);
  assert.deepEqual(
    (await long).map(row => row.n),
    [...Array(100_000).keys()],
  );
  assert.deepEqual([info?.rows, info?.files, info?.tags], [100_000, 1, tags]);
  assert.ok(info && info.connectionTimeMs > 0 && info.queryTimeMs >= (info.firstRowsTimeMs ?? Infinity));
});

test("a loop that waits holds its query back, and leaving it ends the query", async () => {
  let [batches, endings] = [0, 0];
  const callbacks = { onData: () => batches++, onQueryFinished: () => endings++ };
  for await (const row of weir.rows({ ...endless, callbacks, requestId: "held" })) {
    assert.deepEqual(row, { n: 0, word: "w0" });
    await until(() => batches === 8);
    await weir.execQueryPromise({ sql: `SELECT count(*) FROM parquet_scan('${thousand}')` });
    await assert.rejects(weir.execQueryPromise({ sql: "SELECT 1", requestId: "held" }), /still running/);
    break;
  }
  await until(() => weir.execQueryPromise({ sql: "SELECT 1", requestId: "held" }).then(Boolean, () => false));
  assert.deepEqual([batches, endings], [8, 1]);
});

test("a signal aborts a query with its reason", async () => {
  await assert.rejects(weir.execQueryPromise({ sql: "SELECT 1", signal: AbortSignal.abort() }), { name: "AbortError" });
  const [running, looping] = [new AbortController(), new AbortController()];
  const callbacks = { onData: () => running.abort(new RangeError()) };
  await assert.rejects(weir.execQueryPromise({ ...endless, signal: running.signal, callbacks }), RangeError);
  let rows = 0;
  await assert.rejects(async () => {
    for await (const row of weir.rows({ ...endless, signal: looping.signal }))
      looping.abort(new RangeError(`${rows++} ${String(row["n"])}`));
  }, RangeError);
  assert.equal(rows, 1);
});

test("a callback that throws fails only its query", async () => {
  const onData = () => assert.fail("from a callback");
  await assert.rejects(weir.execQueryPromise({ ...endless, callbacks: { onData } }), /from a callback/);
  assert.deepEqual(await weir.execQueryPromise({ sql: "SELECT 1 AS n" }), [{ n: 1 }]);
});

for (const mishap of ["cut", "freeze"] as const) {
  test(`${mishap}: a query with rows fails, and one without runs again`, async () => {
    const proxy = await Proxy.to(server);
    const client = open({ endpointUrl: proxy.url, timeoutMs: 2000 });
    const heard: string[] = [];
    const callbacks = {
      onSocketClose: () => heard.push("close"),
      onSocketOpen: () => heard.push("open"),
      onQueryFinished: () => heard.push("end"),
    };
    const started = client.batches(endless);
    await started.next();
    const fresh = client.execQueryPromise({
      sql: "SELECT 1 AS n",
      callbacks: { ...callbacks, onRequest: () => proxy[mishap]() },
    });
    assert.deepEqual([await fresh, heard], [[{ n: 1 }], ["close", "open", "end"]]);
    await assert.rejects(
      async () => {
        while (!(await started.next()).done);
      },
      { status: "UNAVAILABLE" },
    );
  });
}

test("closing fails what runs, and a server that is gone fails what starts", async () => {
  const own = await WeirServer.start(["--anonymous"]);
  const client = open({ endpointUrl: own.url, retries: 1 });
  const one = () => client.execQueryPromise({ sql: "SELECT 1 AS n" });
  await Promise.all([assert.rejects(one(), { status: "CANCELLED" }), client.close()]);
  await one();
  await own.stop("SIGTERM");
  await assert.rejects(one(), { status: "UNAVAILABLE" });
  await assert.rejects(client.execQuery({ sql: "SELECT 1" }), { status: "UNAVAILABLE" });
  await own.resume();
  assert.deepEqual(await one(), [{ n: 1 }]);
});

test("logins and rights are those of every other protocol", async () => {
  const own = await WeirServer.start([]);
  own.sql(
    `create table t (id Int32, primary key (id)); create user ann password '${PASSWORD}'; grant connect on \`/local\` to ann`,
  );
  const as = (options: IBoilingData) => open({ endpointUrl: own.url, ...options });
  for (const options of [{}, { username: "ann", password: "wrong" }, { token: "wrong" }]) {
    await assert.rejects(as(options).connect(), { status: "UNAUTHENTICATED" });
  }
  const [ann, read] = [as({ username: "ann", password: PASSWORD }), { sql: "SELECT * FROM t" }];
  await assert.rejects(ann.execQueryPromise(read), { status: "UNAUTHORIZED" });
  own.sql("grant select on t to ann");
  const byToken = as({ authcontext: ann.getCachedAuthContext() });
  assert.deepEqual(await byToken.execQueryPromise(read), []);
  // A new password ends the old tokens, even if it is the same.
  own.sql(`alter user ann password '${PASSWORD}'`);
  await assert.rejects(byToken.execQueryPromise(read), { status: "UNAUTHENTICATED" });
  assert.deepEqual(await ann.execQueryPromise(read), []);
  await assert.rejects(ann.execQueryPromise({ sql: "DROP TABLE t" }), WeirError);
  await assert.rejects(open({ endpointUrl: "http://ann:secret@127.0.0.1:1" }).connect(), /does not belong/);
});

test("a server that needs no login warns of a wrong one", async () => {
  const warnings: string[] = [];
  await open({
    username: "nobody",
    password: "x",
    globalCallbacks: { onLogWarn: own => warnings.push(own.logMessage) },
  }).connect();
  assert.match(warnings.join(), /without a login/);
});
