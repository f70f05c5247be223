// Opening and exporting speech models. test/parity/nemo.test.ts checks the same files against NeMo and transformers.

import { gzipSync } from "node:zlib";
import { describe, expect, test } from "vitest";
import { InputError } from "../../src/errors.ts";
import { openModelSource } from "../../src/hf/model-source.ts";
import { MemoryStore } from "../../src/io/memory-store.ts";
import { writeSafetensors } from "../../src/io/safetensors.ts";
import type { ByteSource } from "../../src/io/store.ts";
import { exportOn } from "../../src/runs/export.ts";
import { savedTensors } from "../../src/speech/export.ts";
import type { SpeechConfig } from "../../src/speech/model/config.ts";
import { speechPreset } from "../../src/speech/model/presets.ts";
import { openTar, writeTar } from "../../src/speech/nemo/tar.ts";
import { openSpeechSource } from "../../src/speech/source.ts";
import { serveHub } from "../io/hub-server.ts";
import { hostWithoutGpu, ODD_SPEECH, valuesOf, writeSpeechModel } from "../support/speech-files.ts";

const whole = async (source: ByteSource) => Buffer.from(await source.read(0, source.size));

/** "model" is a folder, and "model.nemo" its export. */
async function setUp(shape: SpeechConfig = ODD_SPEECH) {
  const store = new MemoryStore();
  const host = hostWithoutGpu(store, { absolute: (path) => `/${path}` });
  const made = await writeSpeechModel(store, "model", shape);
  await exportOn(host, { model: "model", out: "model.nemo" });
  const bytes = async (path: string) => whole(await store.open(path));
  const open = (model: string, opening = {}) => openSpeechSource(host, model, opening);
  async function expectWhole(model: string) {
    const { config, weights, vocabulary } = await open(model);
    expect(config).toEqual(made.config);
    expect(await valuesOf(weights)).toEqual(made.values);
    expect(vocabulary?.fingerprint).toBe(made.vocabulary.fingerprint);
  }
  async function onHub(files: Record<string, string | Buffer>) {
    const hub = await serveHub(files);
    const fetched = () =>
      hub.requests
        .filter(({ cdn, path }) => !cdn && path.includes("/resolve/"))
        .map(({ path }) => path.split("/").at(-1));
    return { hub, fetched, host: { ...host, hub: { endpoint: hub.url, cache: "cache" } } };
  }
  const filesOf = async (folder: string) =>
    Object.fromEntries(
      await Promise.all((await store.list(folder)).map(async (name) => [name, await bytes(`${folder}/${name}`)])),
    );
  return { ...made, store, host, bytes, open, expectWhole, onHub, filesOf };
}

async function refused(work: Promise<unknown>, message: string | RegExp) {
  await expect(work).rejects.toThrow(InputError);
  await expect(work).rejects.toThrow(message);
}

describe("opening", () => {
  test.each([
    ["both heads", ODD_SPEECH],
    ["TDT alone", { ...ODD_SPEECH, ctc: undefined }],
    ["CTC alone", { ...ODD_SPEECH, ctc: { weight: 1 }, tdt: undefined }],
  ])("a folder and an archive with %s come back without loss", async (_, shape) => {
    const { expectWhole, open } = await setUp(shape);
    for (const model of ["model", "model.nemo"]) {
      await expectWhole(model);
      expect((await open(model)).origin).toBe(`/${model}`);
    }
  });

  test("an archive may be gzipped, unpacked, alone in a folder, or have its files in one", async () => {
    const { store, bytes, expectWhole } = await setUp();
    await store.write("old.nemo", gzipSync(await bytes("model.nemo"), { chunkSize: 1024 }));
    await store.write("clone/any name.nemo", await bytes("model.nemo"));
    const files = await Promise.all(
      [...(await openTar(await store.open("model.nemo")))].map(async ([name, file]) => ({
        name,
        data: await whole(file),
      })),
    );
    for (const { name, data } of files) await store.write(`unpacked/${name}`, data);
    await store.write(
      "nested.nemo",
      writeTar(files.map(({ name, data }) => ({ name: `top/${name}`, size: data.length, chunks: [data] }))),
    );
    for (const model of ["old.nemo", "clone", "unpacked", "nested.nemo"]) await expectWhole(model);
  });

  test("a preset, or a config alone, means fresh weights", async () => {
    const { store, open, config } = await setUp();
    const yaml = (await openTar(await store.open("model.nemo"))).get("model_config.yaml") as ByteSource;
    await store.write("shape.yaml", await whole(yaml));
    for (const name of ["shape.yaml", "model/config.json"]) expect(await open(name)).toEqual({ name, config });
    expect(await open("conformer-tiny")).toEqual({ name: "conformer-tiny", config: speechPreset("conformer-tiny") });
  });

  test("weights may be in shards, and a CTC head that transformers dropped is not missed", async () => {
    const { store, open, config, values } = await setUp();
    const tensors = savedTensors(config).filter(({ name }) => !name.startsWith("ctc_head."));
    await store.remove("model/model.safetensors");
    await refused(open("model"), "model is a saved model without its model.safetensors");
    const shardOf = (index: number) => `model-${index % 2}.safetensors`;
    for (const shard of [0, 1]) {
      const held = tensors.filter((_, index) => index % 2 === shard);
      const toWrite = held.map(({ name, shape }) => ({
        name,
        shape,
        dtype: "F32" as const,
        chunks: async function* () {
          yield values[name];
        },
      }));
      await store.write(`model/${shardOf(shard)}`, writeSafetensors(toWrite));
    }
    const weight_map = Object.fromEntries(tensors.map(({ name }, index) => [name, shardOf(index)]));
    await store.write("model/model.safetensors.index.json", JSON.stringify({ weight_map }));
    const source = await open("model");
    expect(source.config).toEqual({ ...config, ctc: undefined });
    expect(await valuesOf(source.weights)).toEqual(Object.fromEntries(tensors.map(({ name }) => [name, values[name]])));
  });

  test("a repository with only a .nemo is fetched once", async () => {
    const { bytes, onHub, values } = await setUp();
    const { hub, host, fetched } = await onHub({ "README.md": "", "parakeet.nemo": await bytes("model.nemo") });
    await refused(
      openModelSource(host, { model: "owner/model" }),
      "owner/model is a speech model. Use it with runner asr",
    );
    expect(fetched()).toEqual([]);
    expect((await openSpeechSource(host, "owner/model")).origin).toBe("owner/model");
    await openSpeechSource(host, "owner/model");
    expect(fetched()).toEqual(["parakeet.nemo"]);
    await hub.close();
    const { weights } = await openSpeechSource({ ...host, hub: { ...host.hub, offline: true } }, "owner/model");
    expect(await valuesOf(weights)).toEqual(values);
  });

  test("a repository with both forms gives transformers', and a plan needs no weights", async () => {
    const { filesOf, onHub, config, values } = await setUp();
    const { hub, host, fetched } = await onHub({ ...(await filesOf("model")), "parakeet.nemo": "not read" });
    const planned = await openSpeechSource(host, "owner/model", { withoutDownload: true });
    expect(planned).toMatchObject({ config, origin: "owner/model" });
    expect([planned.weights, fetched().includes("model.safetensors")]).toEqual([undefined, false]);
    for (const model of ["owner/model", `${hub.url}/folder`]) {
      const source = await openSpeechSource(host, model);
      expect([source.config, await valuesOf(source.weights)]).toEqual([config, values]);
    }
    expect(fetched()).not.toContain("parakeet.nemo");
  });

  test("a language model is refused before its weights are fetched, and a missing file is not looked for there", async () => {
    const { onHub, open } = await setUp();
    const { hub, host, fetched } = await onHub({ "config.json": '{"model_type": "llama"}', "model.safetensors": "" });
    await refused(openSpeechSource(host, "models/gone.nemo"), "models/gone.nemo: no such file");
    expect(hub.requests).toEqual([]);
    await refused(openSpeechSource(host, "owner/model"), /"llama" is not a supported speech model.*runner pretrain/);
    expect(fetched()).toEqual(["config.json"]);
    await refused(open("tiny"), "tiny is a language model. The presets for speech are conformer-tiny");
  });

  test.each(["model", "model.nemo", "model/config.json", "conformer-tiny"])(
    "%s is refused as a language model",
    async (model) => {
      await refused(openModelSource((await setUp()).host, { model }), /is a speech model.*runner asr, transcribe/);
    },
  );

  test("what is no whole model is named", async () => {
    const { store, bytes, open } = await setUp();
    const archive = await bytes("model.nemo");
    const config = JSON.parse(`${await bytes("model/config.json")}`);
    const cases: [string, string | Buffer, string, string?][] = [
      ["lfs.nemo", "version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"],
      ["page.nemo", "<html>".repeat(100), "page.nemo is not a tar archive"],
      ["empty.nemo", "", "empty.nemo is not a tar archive"],
      ["cut.nemo", archive.subarray(0, archive.length - 2000), "cut.nemo is damaged or cut short"],
      ["two/a.nemo", "", "not a tar archive", "two"],
      ["two/b.nemo", "", "two has several models: a.nemo, b.nemo", "two"],
      ["notes/a.txt", "", "notes has no config.json and no .nemo file", "notes"],
      ["run.yaml", "max_steps: 3", "not a speech model of NeMo's"],
      [
        "model/config.json",
        JSON.stringify({ ...config, vocab_size: 12, blank_token_id: 11 }),
        "for 11 pieces, but its tokenizer has 30",
        "model",
      ],
    ];
    for (const [path, content, message, model = path] of cases) {
      await store.write(path, content);
      await refused(open(model), message);
    }
  });
});

describe("export", () => {
  const EVEN = { ...ODD_SPEECH, mel: { ...ODD_SPEECH.mel, mels: 8 }, tdt: { ...ODD_SPEECH.tdt, jointWidth: 4 } };

  test("from an archive to a folder and back gives the same bytes", async () => {
    const { host, bytes, expectWhole } = await setUp(EVEN);
    await exportOn(host, { model: "model.nemo", out: "folder" });
    await exportOn(host, { model: "folder", out: "again.nemo" });
    await expectWhole("folder");
    expect((await bytes("again.nemo")).equals(await bytes("model.nemo"))).toBe(true);
  });

  test.each([
    ["ctc", "out", "f16", /^(encoder|ctc_head)\./],
    ["tdt", "out.nemo", "bf16", /^(?!ctc_head)/],
  ])("`head` %s keeps that head, in %s as %s", async (head, out, dtype, kept) => {
    const { host, open, values } = await setUp(EVEN);
    await exportOn(host, { model: "model", out, head, dtype });
    const { config, weights } = await open(out);
    expect([config.ctc, config.tdt]).toEqual(head === "ctc" ? [{ weight: 1 }, undefined] : [undefined, EVEN.tdt]);
    const found = await valuesOf(weights);
    expect(Object.keys(found).sort()).toEqual(
      Object.keys(values)
        .filter((name) => kept.test(name))
        .sort(),
    );
    for (const [name, numbers] of Object.entries(found)) {
      expect(weights?.tensors.get(name)?.dtype).toBe(dtype.toUpperCase());
      expect(numbers.every((value, at) => Math.abs(value - values[name][at]) <= Math.abs(value) / 256 + 1e-7)).toBe(
        true,
      );
    }
    await refused(
      exportOn(host, { model: out, out: "other", head: head === "ctc" ? "tdt" : "ctc" }),
      /has no \w+ head/,
    );
  });

  test("a refused or stopped export leaves nothing behind", async () => {
    const { host, store, bytes } = await setUp();
    const out = "new.nemo";
    await refused(exportOn(host, { model: "model", out: "model.nemo" }), "already exists");
    await refused(
      exportOn(host, { model: "model", out: "folder" }),
      "9 mel bins, and transformers needs a multiple of 4",
    );
    await refused(exportOn(host, { model: "conformer-tiny", out }), "has no weights");
    await refused(exportOn(host, { model: "tiny", out }), "is a language model");
    await refused(exportOn(host, { model: "model", adapter: "lora", out }), "no `adapter`");
    const stop = new AbortController();
    const watch = { signal: stop.signal, onProgress: () => stop.abort(new Error("Stopped.")) };
    await expect(exportOn(host, { model: "model", out }, watch)).rejects.toThrow("Stopped.");
    await store.write(
      "model/config.json",
      `${await bytes("model/config.json")}`.replace('"conv_kernel_size": 7', '"conv_kernel_size": 5'),
    );
    await refused(
      exportOn(host, { model: "model", out }),
      'depthwise_conv.weight" is [6,1,7], but its config says [6,1,5]',
    );
    expect(await store.list("")).toEqual(["model", "model.nemo"]);
  });
});
