/** The examples of the manual, as they are printed but for the server's address. */

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { on, once } from "node:events";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { promisify } from "node:util";
import ts from "typescript";
import { WebSocket } from "ws";
import { Cloud, PASSWORD, WeirServer } from "./server.js";

const cloud = await Cloud.start();
const server = await WeirServer.start(["--allow-path", "s3://harbour"], cloud.environment);
server.sql(`create table crew (id Uint64, primary key (id)); create user ann password '${PASSWORD}';
  grant connect on \`/local\` to ann; grant all on crew to ann`);
const trips = server.run("sql", "--format", "parquet", "-s", "select 900 as tonnes union all select 100 as tonnes");
for (const name of ["may", "june", "arrivals/first"]) await cloud.put(`s3://harbour/${name}.parquet`, trips);
await cloud.table("port", "arrivals", "s3://harbour/arrivals");

function blocks(page: string, language: string): string[] {
  const parts = readFileSync(page, "utf8").split(`\`\`\`${language}\n`);
  return parts.slice(1).map(part => part.slice(0, part.indexOf("```")));
}

/** Gives the lines that it prints, sorted. */
async function run(source: string): Promise<string[]> {
  const compilerOptions = { module: ts.ModuleKind.ESNext, target: ts.ScriptTarget.ES2022 };
  const { outputText } = ts.transpileModule(source.replace("http://127.0.0.1:8765", server.url), { compilerOptions });
  const flags = ["--input-type=module", "--eval", outputText];
  const { stdout } = await promisify(execFile)(process.execPath, flags, { env: { PASSWORD } });
  return stdout.trim().split("\n").sort();
}

test("the SDK's page", async () => {
  const [first = "", second = "", ...rest] = blocks("../../docs/typescript.md", "ts");
  const both = `${first}${second} console.log(writtenRows, rows[0].id, columns[0].type, truncated); await weir.close()`;
  const printed = ["1 7 Uint64? false", "s3://harbour/arrivals/first.parquet 1", "s3://harbour/may.parquet 1"];
  assert.deepEqual([await run(both.replace("await weir.close();", "")), rest], [printed, []]);
});

test("the package's README", async () => {
  const printed = await run(blocks("README.md", "ts").join(""));
  assert.deepEqual(printed, ["s3://harbour/june.parquet 2", "s3://harbour/may.parquet 2"]);
});

test("the exchanges on the WebSocket API's page", async context => {
  const socket = new WebSocket(server.socketUrl);
  context.after(() => socket.terminate());
  const messages = on(socket, "message");
  await once(socket, "open");
  const lines = blocks("../../docs/websocket.md", "text").join("").trim().split("\n");
  assert.ok(lines.length > 10);
  for (const line of lines) {
    if (line.startsWith(">")) {
      socket.send(line.slice(2).replace("...", PASSWORD));
      continue;
    }
    // The page leaves out remarks, and writes `...` for more of the same.
    let text;
    do text = String(((await messages.next()).value as [Buffer])[0]);
    while (/"LOG_(INFO|DEBUG)"/.test(text));
    const stable = line.replace(/"(queryTimeMs|expiresInSeconds)":[\d.]+/g, '"$1":');
    for (const piece of stable.slice(2).split(/\.\.\.|[{},]/)) assert.ok(text.includes(piece), `${piece} in ${text}`);
  }
});
