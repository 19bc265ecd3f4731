/** The built ES modules in Chromium, with no bundler, under a policy that forbids `eval`. */

import assert from "node:assert/strict";
import { existsSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { basename, delimiter, join } from "node:path";
import { after, test } from "node:test";
import { chromium } from "playwright-core";
import { PASSWORD, WeirServer, listen } from "./server.js";

type Sdk = typeof import("weir-sdk");

const site = () =>
  createServer(({ url = "" }, response) => {
    const isScript = url.endsWith(".js");
    response.setHeader("content-type", isScript ? "text/javascript" : "text/html");
    response.setHeader("content-security-policy", "script-src 'self'");
    response.end(isScript ? readFileSync(join("dist/esm", basename(url))) : "<!doctype html><title>Weir</title>");
  });
const [allowed, other] = [await listen(site()), await listen(site())];
const server = await WeirServer.start(["--allow-origin", allowed]);
server.sql(`create user ann password '${PASSWORD}'; grant connect on \`/local\` to ann`);
const options = { endpointUrl: server.url, username: "ann", password: PASSWORD, retries: 0 };

const onPath = (process.env["PATH"] ?? "").split(delimiter).map(folder => join(folder, "chromium"));
const executablePath = process.env["CHROMIUM"] ?? onPath.find(existsSync);
assert.ok(executablePath, "install chromium, or name one in $CHROMIUM");
const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
after(() => browser.close());

async function visit(origin: string) {
  const page = await browser.newPage();
  await page.goto(origin);
  return page;
}

test("a page logs in, streams rows and aborts", async () => {
  const [page, urls] = [await visit(allowed), [] as string[]];
  page.on("websocket", socket => urls.push(socket.url()));
  const keys = Array<string>(20).fill(server.file("n.parquet", server.numbers(5000)));
  const seen = await page.evaluate(
    async ({ options, keys, module }) => {
      const weir = new ((await import(module)) as Sdk).Weir(options);
      const query = { sql: "SELECT n FROM parquet_scan('s3://KEY')", keys };
      let total = 0;
      for await (const { n } of weir.rows<{ n: number }>(query)) total += n;
      const exact = await weir.execQueryPromise({ sql: "SELECT ? AS n", parameters: [2n ** 60n + 1n] });
      const controller = new AbortController();
      const aborted = weir
        .execQueryPromise({ ...query, signal: controller.signal })
        .catch((error: unknown) => (error as Error).name);
      controller.abort();
      await weir.close();
      return [total, exact, await aborted];
    },
    { options, keys, module: "/index.js" },
  );
  assert.deepEqual([seen, urls], [[20 * 2500 * 4999, [{ n: 2n ** 60n + 1n }], "AbortError"], [server.socketUrl]]);
});

test("a wrong password and another site's page are told apart", async () => {
  const refusal = async (origin: string, password: string) =>
    (await visit(origin)).evaluate(
      async ({ options, module }) => new ((await import(module)) as Sdk).Weir(options).connect().catch(String),
      { options: { ...options, password }, module: "/index.js" },
    );
  assert.match(String(await refusal(allowed, "wrong")), /password is wrong/);
  assert.match(String(await refusal(other, PASSWORD)), /origin/);
});
