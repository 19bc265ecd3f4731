import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { test } from "node:test";

test("the package has both builds with their types, and nothing of the tests", () => {
  const listing = execFileSync("npm", ["pack", "--dry-run", "--json", "--ignore-scripts"], { encoding: "utf8" });
  const paths = [...listing.matchAll(/"path": "(.*)"/g)].map(([, path = ""]) => path);
  for (const path of ["esm/index.js", "esm/index.d.ts", "cjs/index.js", "cjs/index.d.ts", "cjs/package.json"]) {
    assert.ok(paths.includes(`dist/${path}`), path);
  }
  assert.deepEqual(paths.filter(path => !path.startsWith("dist/")).sort(), ["LICENSE", "README.md", "package.json"]);
});

test("the lock file names no registry", () => {
  assert.doesNotMatch(readFileSync("package-lock.json", "utf8"), /"resolved"/);
});
