// Opens the command's timelines in Perfetto's trace processor, and compares what it finds with the
// lines of `--requests`. `.ci/perfetto.sh` runs this.
//
//     node tests/perfetto/check.mjs LANEWAY FOLDER_OF_THE_PROCESSOR

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";

import { open } from "./processor.mjs";

const [laneway, processor] = process.argv.slice(2);
const folder = mkdtempSync(join(tmpdir(), "laneway-perfetto-"));
const [timeline, requests] = [join(folder, "timeline.json"), join(folder, "requests.jsonl")];
after(() => rmSync(folder, { recursive: true }));

const SLICES = "slice join thread_track on track_id = thread_track.id join thread using (utid)";
const COUNTERS = "counter join process_counter_track as track on track_id = track.id";
const PROBLEMS = ["name, value", "stats where severity != 'info' and value > 0"];

/** Runs a simulation whose timeline must import cleanly, and returns a way to query that. */
async function simulate(words) {
  const outputs = ["--timeline", timeline, "--requests", requests];
  execFileSync(laneway, ["simulate", ...words.split(" "), ...outputs]);
  const query = await open(processor, timeline);
  assert.deepEqual(query(...PROBLEMS), []);
  return { query, lines: readFileSync(requests, "utf8").trim().split("\n").map(JSON.parse) };
}

/** Fails unless two times in seconds agree to within the trace's microseconds. */
function assertClose(found, expected) {
  assert(Math.abs(found - expected) < 3e-6, `${found} s is not ${expected} s`);
}

test("each request is a slice that its states fill, above the steps and the counters", async () => {
  const { query, lines } = await simulate("--policy blocking --profile two-cards --generate 60");
  const states = "(select total(dur) from slice as state where state.parent_id = slice.id)";
  const slices = query(`name, ts / 1e9, dur / 1e9, ${states} / 1e9`, "slice where category = 'request'");
  assert.equal(slices.length, 60);
  for (const [name, start, length, filled] of slices) {
    const line = lines.find(({ id }) => name === `request ${id}`);
    assertClose(start, line.arrival);
    assertClose(length, line.seconds);
    assertClose(filled, line.seconds);
  }

  // Every token of a prompt and of an answer, but the last, is one row of one step.
  const total = (count) => lines.reduce((sum, line) => sum + count(line), 0);
  const steps = `${SLICES} where category = 'step' group by thread.name order by thread.name`;
  assert.deepEqual(query("thread.name, sum(extract_arg(slice.arg_set_id, 'args.rows')), max(depth)", steps), [
    ["decode lane", total((line) => line.output_tokens - 1), 0],
    ["read lane", total((line) => line.prompt_tokens - line.cached_tokens), 0],
  ]);

  const peaks = query("name, max(value) > 0", `${COUNTERS} group by name order by name`);
  const names = ["filled KV pages", "held KV pages", "queued requests", "waiting requests"];
  assert.deepEqual(peaks, names.map((name) => [name, 1]));
  // The area under the queue's length is the time that all requests spent in the queue.
  const stretches = `(select value, lead(ts) over (order by ts, counter.id) - ts as dur from ${COUNTERS}
    where name = 'queued requests')`;
  const [[area]] = query("total(value * dur) / 1e9", stretches);
  assertClose(area / lines.length, total((line) => line.queued) / lines.length);
});

test("a window bounds every slice and counter of every policy", async () => {
  const { query } = await simulate("--policy default --policy sliced --generate 60 --window 4s..6s");
  const spans = query("min(ts), max(ts + dur)", `${SLICES} group by upid`);
  assert.deepEqual(spans, [[4e9, 6e9], [4e9, 6e9]]);
  assert.deepEqual(query("min(ts), max(ts) <= 6e9, count(distinct track_id)", COUNTERS), [[4e9, 1, 8]]);
});

test("a long run imports with its steps merged and its tracks shared", async () => {
  const { query } = await simulate("--generate 800");
  assert.deepEqual(query("count(*)", "slice where category = 'request' and depth = 0"), [[800]]);
  assert.deepEqual(query("count(*) > 0, max(depth)", "slice where name = 'merged steps'"), [[1, 0]]);
});

test("a faulty trace would be noticed", async () => {
  const slice = (ts, dur) => ({ ph: "X", name: "step", pid: 1, tid: 2, ts, dur });
  writeFileSync(timeline, JSON.stringify({ traceEvents: [slice(0, 10), slice(5, 10)] }));
  assert.notDeepEqual((await open(processor, timeline))(...PROBLEMS), []);
});
