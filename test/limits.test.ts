// Past each stated limit on weights, models and zips comes a refusal, under a cap on memory and time.

import { expect, test } from "vitest";
import { runCapped } from "./support/capped.ts";

const STORE = `
  import { MemoryStore } from "./src/io/memory-store.ts";
  async function storeOf(files) {
    const store = new MemoryStore();
    for (const [name, content] of Object.entries(files)) await store.write(name, content);
    return store;
  }`;

function expectLines(printed: string, messages: RegExp[]): void {
  expect(printed.split("\n")).toEqual(messages.map((message) => expect.stringMatching(message)));
}

test("the caps themselves stop a process", () => {
  expect(() => runCapped("for (;;);", { cpuSeconds: 0.5 })).toThrow("cap on time");
  const filling = "const all = []; for (let i = 0; i < 60; i++) all.push(Buffer.alloc(2 ** 23, 1)); for (;;);";
  expect(() => runCapped(filling, { megabytes: 256 })).toThrow("cap on memory");
});

test("safetensors headers and shard indexes", () => {
  const printed = runCapped(`${STORE}
    import { openWeightFiles } from "./src/io/weight-files.ts";
    const file = (header, length = header.length) =>
      Buffer.concat([Buffer.from(new BigUint64Array([BigInt(length)]).buffer), Buffer.from(header)]);
    const refuse = (files) => refusal(async () => openWeightFiles(await storeOf(files), ""));
    const many = (count, entry) => "{" + Array.from({ length: count }, (_, i) => entry(i)) + "}";
    const tensors = (count, name) => many(count, (i) => '"' + name + i + '":{"dtype":"U8","shape":[0],"data_offsets":[0,0]}');
    const index = (map) => ({ "model.safetensors.index.json": '{"weight_map":' + map + "}" });

    await refuse({ "model.safetensors": file("{}", 2 ** 60) });
    await refuse({ "model.safetensors": file('{"a":[' + "[],".repeat(1e7) + "[]]}") });
    await refuse({ "model.safetensors": file('{"a":' + "[".repeat(1e7)) });
    await refuse({ "model.safetensors": file(many(100001, (i) => '"t' + i + '":0')) });
    await refuse(index(many(100001, (i) => '"t' + i + '":"a.safetensors"')));
    await refuse(index(many(1001, (i) => '"t' + i + '":"' + i + '.safetensors"')));
    await refuse(index("[" + "{},".repeat(1e7) + "{}]"));
    const shards = { "a.safetensors": file(tensors(50001, "a")), "b.safetensors": file(tensors(50000, "b")) };
    await refuse({ ...index('{"a":"a.safetensors","b":"b.safetensors"}'), ...shards });
  `);
  const [tensors, shards] = [/limit of 100000 tensors/, /1000 shards/];
  expectLines(printed, [
    /100000000 bytes/,
    /2000000 values/,
    /16 deep/,
    tensors,
    tensors,
    shards,
    /16777216 bytes/,
    tensors,
  ]);
});

test("a model's sizes", () => {
  const sizes = {
    llama:
      "vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads head_dim max_position_embeddings",
    gpt2: "vocab_size n_positions n_embd n_layer n_head n_inner",
  };
  const cases = Object.entries(sizes).flatMap(([type, keys]) => keys.split(" ").map((key) => [type, key]));
  const printed = runCapped(`${STORE}
    import { parseAdapterConfig } from "./src/hf/adapter-config.ts";
    import { planOn } from "./src/runs/plan.ts";
    async function plan(config, more) {
      const store = await storeOf({ "m.json": JSON.stringify(config), "t.txt": "a".repeat(99) });
      return planOn({ store }, { task: "pretrain", model: "m.json", trainData: "t.txt", seqLen: 8, ...more });
    }
    for (const [model_type, key] of ${JSON.stringify(cases)}) await refusal(() => plan({ model_type, [key]: 1e9 }));
    await refusal(() => parseAdapterConfig({ peft_type: "LORA", r: 1e9, target_modules: "all-linear" }, "a.json"));
    await refusal(() => plan({ model_type: "llama", num_hidden_layers: 1024, intermediate_size: 2 ** 20 }));
    await refusal(() => plan({ model_type: "llama" }, { gpus: 1e9 }));
    // Near the limits, a plan still comes, to say how much memory the model would take.
    const widest = { vocab_size: 2 ** 21, hidden_size: 2 ** 16, intermediate_size: 2 ** 20, num_attention_heads: 512 };
    const { parameters } = await plan({ model_type: "llama", ...widest, num_hidden_layers: 2, max_position_embeddings: 2 ** 24 });
    console.log(parameters);
  `);
  const refusals = [...cases.map(([, key]) => key), "r"].map((key) => new RegExp(`"${key}" .* over the limit`));
  expectLines(printed, [...refusals, /1000 billion parameters/, /limit of 4096/, /^\d{12}$/]);
});

test("zips", () => {
  const printed = runCapped(`
    import { deflateRawSync } from "node:zlib";
    import { zipSync } from "fflate";
    import { bytesSource } from "./src/io/store.ts";
    import { openZip } from "./src/io/zip.ts";
    async function unzip(bytes) {
      for (const entry of await openZip(bytesSource("x.zip", bytes))) for await (const _ of entry.chunks());
    }
    /** A zip of one entry, whose bytes are declared to be deflated from so many. */
    function declared(packed, size) {
      const zip = Buffer.from(zipSync({ a: packed }, { level: 0 }));
      const entry = zip.readUint32LE(zip.length - 6);
      zip.writeUint16LE(8, entry + 10);
      zip.writeUint32LE(size, entry + 24);
      return zip;
    }
    const megabyte = deflateRawSync(Buffer.alloc(2 ** 20), { finishFlush: 2 });
    const zeros = Buffer.concat([...Array(4000).fill(megabyte), deflateRawSync("")]);

    await refusal(() => unzip(declared(zeros, 4000 * 2 ** 20)));
    await refusal(() => unzip(declared(zeros, 10)));
    await refusal(() => unzip(declared(Buffer.concat([deflateRawSync("a"), Buffer.alloc(2 ** 26)]), 1)));
    const crowded = declared(Buffer.from("a"), 1);
    crowded.writeUint16LE(65001, crowded.length - 12);
    await refusal(() => unzip(crowded));
    const shared = Buffer.from(zipSync({ a: new Uint8Array(1), b: new Uint8Array(9999) }, { level: 0 }));
    shared.writeUint32LE(9999, shared.readUint32LE(shared.length - 6) + 20);
    await refusal(() => openZip(bytesSource("x.zip", shared)));
  `);
  expectLines(printed, [/over 200 times/, /damaged in a/, /damaged in a/, /at most 65000 entries/, /is damaged/]);
});
