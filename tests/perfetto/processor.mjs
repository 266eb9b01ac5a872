// Runs Perfetto's trace processor under Node.js, from the WebAssembly build that its web UI uses.

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { createContext, runInContext } from "node:vm";

// The numbers of methods and fields in Perfetto's trace_processor.proto.
const APPEND = 1, FINALIZE = 2, QUERY = 3;
const STREAM = { message: 1 };
const RPC = { method: 2, fatal: 5, data: 101, query: 103, appended: 201, result: 203, finalized: 212 };
const APPENDED = { error: 2 }, FINALIZED = { error: 1 }, ARGUMENTS = { sql: 1 };
const RESULT = { error: 2, batch: 3 }, BATCH = { strings: 5 };

function varint(number) {
  return number < 128 ? [number] : [128 | (number & 127), ...varint(number >>> 7)];
}

/** Encodes one protobuf field, which is a number, a text or bytes. */
function field(id, value) {
  if (typeof value === "number") return Buffer.from([...varint(id << 3), ...varint(value)]);
  const bytes = Buffer.from(value);
  return Buffer.concat([Buffer.from([...varint((id << 3) | 2), ...varint(bytes.length)]), bytes]);
}

/** The bytes of each field that `path` leads to, through nested messages. */
function fields(message, id, ...path) {
  const found = [];
  let at = 0;
  const number = () => (message[at] < 128 ? message[at++] : message[at++] - 128 + 128 * number());
  while (at < message.length) {
    const [tag, value] = [number(), number()];
    if ((tag & 7) !== 2) continue;
    if (tag >>> 3 === id) found.push(message.subarray(at, at + value));
    at += value;
  }
  return path.length ? found.flatMap((inner) => fields(inner, ...path)) : found;
}

/** Starts the UI's worker script in `folder`, and returns a function that sends it one request. */
async function start(folder) {
  class XMLHttpRequest {
    open(_, name) { this.response = new Uint8Array(readFileSync(join(folder, name))).buffer; }
    send() {}
  }
  const worker = createContext({
    XMLHttpRequest, Uint8Array, TextDecoder, console, crypto, performance, setTimeout,
    WorkerGlobalScope: {}, location: { href: "" },
  });
  worker.self = worker;
  runInContext(readFileSync(join(folder, "engine_bundle.js"), "utf8"), worker);
  await new Promise(setImmediate);

  const replies = [], port = { postMessage: (bytes) => replies.push(bytes) };
  worker.onmessage({ data: port });
  return (method, ...rest) => {
    port.onmessage({ data: field(STREAM.message, Buffer.concat([field(RPC.method, method), ...rest])) });
    const reply = Buffer.concat(replies.splice(0));
    const errors = [
      [RPC.fatal], [RPC.appended, APPENDED.error], [RPC.finalized, FINALIZED.error], [RPC.result, RESULT.error],
    ].flatMap((path) => fields(reply, STREAM.message, ...path)).join("");
    if (errors) throw new Error(errors);
    return reply;
  };
}

/** Imports the trace in `file`. Returns a function that runs SQL, and gives each row as a list. */
export async function open(folder, file) {
  const call = await start(folder);
  call(APPEND, field(RPC.data, readFileSync(file)));
  call(FINALIZE);
  // SQLite packs the whole result into one text, so that no other kind of cell has to be decoded.
  return (columns, from) => {
    const sql = `select json_group_array(json(row)) from (select json_array(${columns}) as row from ${from})`;
    const reply = call(QUERY, field(RPC.query, field(ARGUMENTS.sql, sql)));
    const text = fields(reply, STREAM.message, RPC.result, RESULT.batch, BATCH.strings).join("");
    return JSON.parse(text.replace(/\0$/, ""));
  };
}
