/** What BoilingData's users write, with this SDK and with the original, against S3, Glue and a login. */

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { after, test } from "node:test";
import {
  BoilingData,
  isDataResponse,
  type IBDCallbacks,
  type IBDDataResponse,
  type IBoilingData,
  type Row,
} from "weir-sdk";
import { Cloud, PASSWORD, WeirServer, until } from "./server.js";

const cloud = await Cloud.start();
const server = await WeirServer.start(["--allow-path", "s3://harbour"], cloud.environment);
server.sql(`create user ann password '${PASSWORD}'; grant connect on \`/local\` to ann`);
const keys = ["s3://harbour/trips/year=2030/a.parquet", "s3://harbour/trips/year=2031/b c.parquet"] as const;
await Promise.all(keys.map((key, index) => cloud.put(key, server.numbers(3 + index))));
await cloud.table("default", "trips", "s3://harbour/trips");

// The original asks a cloud for its address, unless this function is replaced first.
const require = createRequire(import.meta.url);
server.run("user", "create-token", "ann", "-o", `${server.folder}/token`);
const token = readFileSync(`${server.folder}/token`, "utf8").trim();
Object.assign(require("@boilingdata/node-boilingdata/dist/cjs/common/identity") as object, {
  getBoilingDataCredentials: () => Promise.resolve({ signedWebsocketUrl: `${server.socketUrl}?token=${token}` }),
});

type Sdk = { BoilingData: typeof BoilingData };
const sdks = {
  "ES module": BoilingData,
  CommonJS: (require("weir-sdk") as Sdk).BoilingData,
  original: (require("@boilingdata/node-boilingdata") as Sdk).BoilingData,
};

const sql = "SELECT 's3://KEY' AS fileLocation, COUNT(*) AS rowCount FROM parquet_scan('s3://KEY');";
const counts = keys.map((fileLocation, index) => ({ fileLocation, rowCount: 3 + index }));
const sorted = (rows: Row[]) =>
  rows.map(row => ({ ...row })).sort((left, right) => left["rowCount"] - right["rowCount"]);

for (const [name, Client] of Object.entries(sdks)) {
  const connect = async (options: IBoilingData = {}) => {
    const client = new Client({
      endpointUrl: server.url,
      username: "ann",
      password: PASSWORD,
      logLevel: "error",
      ...options,
    });
    await client.connect();
    after(() => client.close());
    return client;
  };

  test(`${name}: a promise of the rows of each key, of a Glue table, and of no key`, async () => {
    const client = await connect();
    assert.deepEqual(sorted(await client.execQueryPromise({ sql, keys })), counts);
    assert.deepEqual(sorted(await client.execQueryPromise({ sql, keys: ["glue.default.trips"] })), counts);
    const all = `SELECT n FROM parquet_scan('${keys[0]}');`;
    const numbers = async (scanCursor: number) =>
      (await client.execQueryPromise<{ n: number }>({ sql: all, scanCursor })).map(row => row.n);
    assert.deepEqual(await Promise.all([0, 2, 9].map(numbers)), [[0, 1, 2], [2], []]);
  });

  test(`${name}: callbacks, the client's and the query's`, async () => {
    const heard: string[] = [];
    const names = [
      "onRequest",
      "onData",
      "onQueryFinished",
      "onLambdaEvent",
      "onInfo",
      "onLogError",
      "onLogWarn",
      "onLogInfo",
      "onLogDebug",
    ];
    const noting = (scope: string, more: string[] = []): IBDCallbacks =>
      Object.fromEntries([...names, ...more].map(name => [name, () => heard.push(`${scope} ${name}`)]));
    const client = await connect({ globalCallbacks: noting("client", ["onSocketOpen", "onSocketClose", "unknown"]) });
    const rows: Row[] = [];
    await new Promise(resolve => {
      const onData = (data: IBDDataResponse) =>
        isDataResponse(data) && rows.push(...data.data) && heard.push("query onData");
      const callbacks = {
        ...noting("query"),
        onData,
        onQueryFinished: () => resolve(heard.push("query onQueryFinished")),
      };
      void client.execQuery({ sql, keys: [...keys, "s3://harbour/absent.parquet"], splitAccess: true, callbacks });
    });
    await client.close();
    await until(() => heard.includes("client onSocketClose"));
    assert.deepEqual(sorted(rows), counts);
    const expected = [
      ...names.flatMap(name => [`client ${name}`, `query ${name}`]),
      "client onSocketOpen",
      "client onSocketClose",
    ];
    assert.deepEqual(new Set(heard), new Set(expected));
    assert.deepEqual(
      heard.filter(own => /Finished|Error/.test(own)),
      ["client onLogError", "query onLogError", "client onQueryFinished", "query onQueryFinished"],
    );
  });

  test(`${name}: what cannot be done is named`, async () => {
    const client = await connect();
    await assert.rejects(client.execQueryPromise({ sql: "SELEKT 1" }), { logMessage: /SELEKT/ });
    await assert.rejects(client.execQueryPromise({ sql, keys: ["s3://other/a.parquet"] }), {
      logMessage: /s3:\/\/other\/a.parquet/,
    });
    await assert.rejects(client.execQueryPromise({ sql, jsHooks: { initFunc: () => 1 } }), {
      logMessage: /jsHooks.initFunc/,
    });
    await assert.rejects(client.execQueryPromise({ sql, engine: "SQLITE" }), { logMessage: /SQLITE/ });
  });
}

test("dataset events follow the cache", async () => {
  const [key, states] = ["s3://harbour/changing.parquet", [] as string[]];
  const onLambdaEvent: IBDCallbacks["onLambdaEvent"] = ({ lambdaEvent }) =>
    lambdaEvent.dataset === key && states.push(lambdaEvent.status);
  const client = new BoilingData({ endpointUrl: server.url, token, globalCallbacks: { onLambdaEvent } });
  const total = () => client.execQueryPromise({ sql: `SELECT sum(n) AS total FROM parquet_scan('${key}')` });
  await cloud.put(key, server.numbers(3));
  assert.deepEqual([await total(), await total(), states], [[{ total: 3 }], [{ total: 3 }], ["warmingUp", "warm"]]);
  await cloud.put(key, server.numbers(4));
  assert.deepEqual(await total(), [{ total: 6 }]);
  await until(() => states.includes("shutdown"));
  await client.close();
});
