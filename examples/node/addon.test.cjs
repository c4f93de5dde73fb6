// Uses the installed add-on as a program would. tests/extensions/run installs it.
"use strict";

const assert = require("node:assert/strict");
const { execFileSync, spawnSync } = require("node:child_process");
const { once } = require("node:events");
const { copyFileSync } = require("node:fs");
const { test } = require("node:test");
const { Worker } = require("node:worker_threads");
const { Database } = require("isolated-sqlite");

// SQLite takes the parameter for the address of a tokeniser, as its manual says.
function crash(database) {
  database.query("select fts3_tokenizer('wild', ?)", [Buffer.from([8, 0, 0, 0, 0, 0, 0, 0])]);
  database.query("create virtual table words using fts3(word, tokenize=wild)");
}

const PRELUDE = `const { Database } = require("isolated-sqlite"); ${crash};`;

function survives(Class = Database) {
  const database = new Class(":memory:");
  assert.throws(() => crash(database), /^Error: AccessViolation.*libsqlite3.*backtrace/s);
  assert.deepEqual(database.query("select 6 * 7"), [[42]]);
}

test("the same statements kill Node outside a domain", () => {
  const ended = spawnSync(process.execPath, ["-e", `${PRELUDE} crash(Database.unprotected(":memory:"))`]);
  assert.equal(ended.signal, "SIGSEGV");
});

test("values and errors cross", () => {
  const database = new Database(":memory:");
  const row = [1, 0.5, "ä", 2n ** 60n, Buffer.from("b"), null];
  assert.deepEqual(database.query("select ?, ?, ?, ?, ?, ?", row), [row]);
  assert.throws(() => database.query("selct"), /syntax error/);
});

test("a crash throws the report, and the next call finds what was committed", () => {
  const database = new Database(`kept-${process.pid}.db`);
  database.query("create table kept as select 7 as number");
  database.query("begin");
  database.query("insert into kept values (8)");
  assert.throws(() => crash(database), /^Error: AccessViolation.*libsqlite3.*backtrace/s);
  assert.deepEqual(database.query("select * from kept"), [[7]]);
});

test("V8 still gets the faults of WebAssembly", () => {
  survives();
  // A module with a memory of no pages, and a function `f` that loads from it.
  const sections = "0105016000017f" + "03020100" + "0503010000" + "07050101660000" + "0a0901070041002802000b";
  const { f } = new WebAssembly.Instance(new WebAssembly.Module(Buffer.from(`0061736d01000000${sections}`, "hex"))).exports;
  assert.throws(f, /out of bounds/);
  survives();
});

test("handlers that Node installs later get their signals", async () => {
  survives();
  const [arrived, alive] = [once(process, "SIGUSR2"), setInterval(() => {}, 1000)];
  execFileSync("kill", ["-USR2", `${process.pid}`]);
  await arrived;
  clearInterval(alive);
  survives();
});

test("workers have domains too, and the add-on outlasts them", async () => {
  const code = `${PRELUDE} const database = new Database(":memory:");
    try { crash(database); } catch { require("node:worker_threads").parentPort.postMessage(database.query("select 1")); }`;
  const results = [1, 2, 3, 4].map(() => once(new Worker(code, { eval: true }), "message"));
  assert.deepEqual((await Promise.all(results)).flat(3), [1, 1, 1, 1]);
  survives();
});

test("a second add-on has its own copy of the crate", () => {
  const copy = `${process.cwd()}/copy-${process.pid}.node`;
  copyFileSync(require.resolve("isolated-sqlite"), copy);
  const other = require(copy).Database;
  assert.notEqual(other, Database);
  [Database, other, Database, other].forEach((it) => survives(it));
});
