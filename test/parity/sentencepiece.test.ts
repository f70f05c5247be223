// Speech vocabularies against the sentencepiece library and transformers, in both file forms and both directions.

import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import fc from "fast-check";
import { expect, test, vi } from "vitest";
import { nodeHost } from "../../server-runner/host/host.ts";
import { Refused, Unreachable } from "../../src/io/hub/http.ts";
import { fetchModel, type HubSettings } from "../../src/io/hub/hub.ts";
import { loadVocabulary, trainVocabulary, type Vocabulary } from "../../src/speech/tokenizer/vocabulary.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";
import { oracle } from "./oracle.ts";

vi.stubEnv("XDG_CACHE_HOME", fileURLToPath(new URL("../../.cache", import.meta.url)));

const ask = oracle("sentencepiece_oracle.py");
const { store, hub } = nodeHost();

const ROMANIAN = ["Țara își așteaptă învățătorii în câmpie", "Şi ţăranii ştiu, că mâine e târziu!", "ĂÂÎȘȚ ăâîșț"];
const CORPUS = [
  ...ROMANIAN,
  "aaa aaaa ababa abab 1999 ...",
  ...readFileSync(new URL("../../LICENSE", import.meta.url), "utf8").split("\n"),
].filter(Boolean);

/**
 * Those on which the two libraries agree with one another. When transformers lowers a capital, it drops a loose accent
 * after it. It also moves the spaces around a user's piece, which each digit is in parakeet-tdt-0.6b-v3.
 */
const ORDINARY = [
  "the software is provided",
  ...CORPUS.map((text) => text.replace(/\d/g, "")),
  ...ROMANIAN.map((text) => text.toLowerCase().normalize("NFD")),
  ...ROMANIAN.map((text) => text.toUpperCase()),
  "  two  spaces,   and three ",
  "語音辨識 and ünknöwn Ωμέγα 🙂🙂",
  "ﬁne ＷＩＤＥ ½ ™ no\u00a0break\ttab",
  "",
];
const PARTS = [..."aaabet  șşȘ.1▁\t\n\0\u0301\u0326\u200b\u3000\ufeffﬁ¨語🙂ｶﾞ", "<unk>", "<s>", "<n>", "<n>>", "ＯＫ"];
const HARD = [
  ...ORDINARY,
  ...CORPUS.map((text) => text.normalize("NFD")),
  " ",
  "a".repeat(101),
  ...fc.sample(fc.string({ unit: fc.constantFrom(...PARTS), maxLength: 24 }), { numRuns: 400, seed: 1 }),
  ...fc.sample(fc.string({ unit: "binary" }), { numRuns: 100, seed: 1 }),
];

function written(files: Record<string, string | Uint8Array>) {
  const folder = temporaryFolder();
  for (const [name, content] of Object.entries(files)) writeFileSync(join(folder, name), content);
  return folder;
}

function run(vocabulary: Vocabulary, texts: string[]) {
  const ids = texts.map(vocabulary.encode);
  return { pieces: vocabulary.pieces, ids, decoded: ids.map(vocabulary.decode) };
}

async function expectSameInTransformers(vocabulary: Vocabulary, folder: string) {
  const theirs = await ask<{ ids: number[][]; decoded: string[] }>("run_json", folder, ORDINARY);
  const { ids, decoded } = run(vocabulary, ORDINARY);
  expect(theirs.ids).toEqual(ids);
  expect(theirs.decoded).toEqual(decoded.map((text) => text.replaceAll(" ⁇ ", "<unk>").replace(/^⁇ /, "<unk>")));
  return theirs;
}

/** Both forms are written, run by their own library, and read again. */
async function expectSameInBothForms(vocabulary: Vocabulary) {
  const ours = run(vocabulary, HARD);
  expect(await ask("run_model", written(await vocabulary.nemoFiles()), HARD)).toEqual(ours);
  for (const blankAs of ["pad", "blank"] as const) {
    const folder = written(vocabulary.hubFiles(blankAs));
    const { size } = vocabulary;
    expect(await expectSameInTransformers(vocabulary, folder)).toMatchObject({
      size: size + 1,
      padId: size,
      repeated: blankAs === "blank",
      ...(blankAs === "blank" && { blankId: size }),
    });
    const back = await loadVocabulary(store, folder);
    expect(back.fingerprint).toBe(vocabulary.fingerprint);
    expect(run(back, HARD)).toEqual(ours);
    expect(await ask("run_model", written(await back.nemoFiles()), HARD)).toEqual(ours);
  }
}

const SYMBOLS = { user_defined_symbols: ["<n>", "<n>>", "ＯＫ"], control_symbols: ["<pad>"] };

test.for([
  { model_type: "bpe", normalization_rule_name: "nmt_nfkc_cf", bos_id: -1, eos_id: -1 },
  { model_type: "bpe", remove_extra_whitespaces: false, ...SYMBOLS },
  { model_type: "bpe", normalization_rule_name: "identity", byte_fallback: true, vocab_size: 500 },
  { model_type: "bpe", split_by_whitespace: false, add_dummy_prefix: false, unk_id: 3, unk_piece: "<unk>" },
  { model_type: "unigram", normalization_rule_name: "nmt_nfkc_cf" },
  { model_type: "unigram", byte_fallback: true, vocab_size: 450, ...SYMBOLS },
  { model_type: "char" },
])("a model trained by sentencepiece with %j", async (options) => {
  const folder = temporaryFolder();
  await ask("train", folder, CORPUS, { vocab_size: 200, hard_vocab_limit: false, character_coverage: 1, ...options });
  const vocabulary = await loadVocabulary(store, folder);
  const files = await vocabulary.nemoFiles();
  expect(readFileSync(join(folder, "tokenizer.model")).equals(files["tokenizer.model"])).toBe(true);
  expect(new TextDecoder().decode(files["tokenizer.vocab"])).toBe(
    readFileSync(join(folder, "tokenizer.vocab"), "utf8").replace("\t-0\n", "\t0\n"),
  );
  await expectSameInBothForms(vocabulary);
});

test.for([100, 1000])("a vocabulary that we train, of at most %i pieces", async (size) => {
  await expectSameInBothForms(await trainVocabulary(CORPUS, size));
});

test.for([
  { name: "nvidia/parakeet-ctc-0.6b", size: 1024 },
  { name: "nvidia/parakeet-tdt-0.6b-v3", size: 8192 },
])("the tokenizer.json of $name", async ({ name, size }, { skip }) => {
  const folder = await fetchModel(store, hub as HubSettings, name, { weights: false }).catch((error: Error) => {
    const unavailable = [error, error.cause].some((fault) => fault instanceof Unreachable || fault instanceof Refused);
    if (unavailable || hub?.offline) skip(error.message);
    throw error;
  });
  const vocabulary = await loadVocabulary(store, folder);
  expect(vocabulary.size).toBe(size);
  await expectSameInTransformers(vocabulary, folder);
  await expectSameInBothForms(vocabulary);
});
