// ERIM's study: what isolating SQLite costs Node, on kinds of work that SQLite's speedtest1 has.
// Usage: node study.cjs [ROUNDS]. Each statement is one call of a domain, and the databases are in memory.
"use strict";

const assert = require("node:assert/strict");
const { Database } = require("isolated-sqlite");

const ROWS = 50_000;
const ROUNDS = Number(process.argv[2] ?? 9);
// The two databases take turns, so that a drift in the machine's speed hits both.
const TURNS = 25;

const shuffled = (n) => (n * 30_011) % ROWS;
const words = (n) => `${n}`.replace(/./g, (digit) => ["nil ", "one ", "two ", "three ", "four ", "five ", "six ", "seven ", "eight ", "nine "][digit]);
const range = (n) => [shuffled(n), shuffled(n) + 10];
const none = () => [];

// A name, how often it runs, the statement, and the parameters of each run.
const TESTS = [
  ["Inserts, no index", ROWS, "insert into plain values (?, ?, ?)", (n) => [shuffled(n), n, words(shuffled(n))]],
  ["Ordered inserts, one index", ROWS, "insert into ordered values (?, ?, ?)", (n) => [n, shuffled(n), words(n)]],
  ["Unordered inserts, one index", ROWS, "insert into unordered values (?, ?, ?)", (n) => [shuffled(n), n, words(n)]],
  ["Range selects, no index", 25, "select count(*), avg(b), sum(length(c)) from plain where b between ? and ?", range],
  ["LIKE selects, no index", 10, "select count(*), avg(b) from plain where c like ?", (n) => [`%${words(n)}%`]],
  ["Sorts, no index", 10, "select a, b, c from plain where c like ? order by a limit 10", (n) => [`%${words(n)}%`]],
  ["An index of numbers", 1, "create index by_number on ordered (b)", none],
  ["An index of text", 1, "create index by_text on ordered (c)", none],
  ["Range selects, indexed", 10_000, "select count(*), avg(b), sum(length(c)) from ordered where b between ? and ?", range],
  ["Text selects, indexed", 10_000, "select count(*), avg(b) from ordered where c between ?1 and ?1 || '~'", (n) => [words(n + 10_000)]],
  ["Range updates, indexed", 10_000, "update unordered set b = b + 1 where a between ? and ?", range],
  ["Updates of one row", ROWS, "update unordered set b = b * 2 where a = ?", (n) => [shuffled(n)]],
  ["One update of all rows", 1, "update plain set b = b + 1", none],
  ["Joins of three tables", 10_000, "select x.c from ordered x, unordered y, ordered z where x.a between ? and ? and y.a = x.b and z.b = y.a", range],
  ["Selects of one row", ROWS, "select c from ordered where a = ?", (n) => [shuffled(n)]],
  ["Replacements of one row", ROWS, "replace into unordered values (?, ?, ?)", (n) => [shuffled(n), n, words(n)]],
  ["Range deletes, indexed", 2_000, "delete from ordered where b between ? and ?", range],
  ["Deletes of one row", ROWS, "delete from unordered where a = ?", (n) => [shuffled(n)]],
  ["An integrity check", 1, "pragma integrity_check", none],
];

// Returns the nanoseconds of each test, isolated and unprotected.
function round(number) {
  const sides = [new Database(":memory:"), Database.unprotected(":memory:")];
  for (const database of sides) {
    database.query("create table plain (a integer, b integer, c text)");
    database.query("create table ordered (a integer primary key, b integer, c text)");
    database.query("create table unordered (a integer primary key, b integer, c text)");
    database.query("begin");
  }
  return TESTS.map(([, count, sql, parameters]) => {
    const [times, size] = [[0, 0], Math.ceil(count / TURNS)];
    for (let first = 0; first < count; first += size) {
      const batch = Array.from({ length: Math.min(size, count - first) }, (_, n) => parameters(first + n));
      const results = [];
      for (const side of (number + first / size) % 2 ? [0, 1] : [1, 0]) {
        const start = process.hrtime.bigint();
        results[side] = batch.map((it) => sides[side].query(sql, it));
        times[side] += Number(process.hrtime.bigint() - start);
      }
      assert.equal(JSON.stringify(results[0]), JSON.stringify(results[1]));
    }
    return times;
  });
}

const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];
const geometricMean = (values) => Math.exp(values.reduce((sum, it) => sum + Math.log(it), 0) / values.length);
const rounds = Array.from({ length: ROUNDS }, (_, number) => round(number));
const ratio = ([isolated, unprotected]) => isolated / unprotected;

TESTS.forEach(([name, count], index) => {
  const rate = Math.round((1e9 * count) / median(rounds.map((it) => it[index][0])));
  console.log(`${name.padEnd(30)} ${`${rate}`.padStart(8)} calls/s ${median(rounds.map((it) => ratio(it[index]))).toFixed(3)}`);
});
const means = rounds.map((it) => geometricMean(it.map(ratio)));
const [low, middle, high] = [Math.min(...means), median(means), Math.max(...means)].map((it) => it.toFixed(3));
console.log(`Geometric mean of the time against no protection: ${middle} (${low} to ${high} in ${ROUNDS} rounds)`);
