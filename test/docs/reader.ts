// What the manual takes its reader to have: a project with the package, the files that its commands name, and the Hub.

import { once } from "node:events";
import { cpSync, mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { dirname, join } from "node:path";
import { onTestFinished } from "vitest";
import { ROOT } from "../../scripts/commands.ts";
import { writeTinyModel } from "../browser/tiny-model.ts";
import { TEXT } from "../server-runner/runner-process.ts";
import { spokenFiles } from "../support/audio.ts";
import { captionedFiles } from "../support/images.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";

const SPOKEN = spokenFiles();
const BOOK = TEXT.repeat(200);
const PAIRS = ["Red.", "Green.", "Blue."].map((chosen) => ({ question: "A colour?", chosen, rejected: "No." }));
const lines = (rows: object[]): string => rows.map((row) => `${JSON.stringify(row)}\n`).join("");

const FILES: Record<string, string | Uint16Array | Uint8Array> = {
  "book.txt": BOOK,
  "other-book.txt": TEXT,
  "other.txt": BOOK,
  "tinyshakespeare.txt": BOOK,
  "books/one.txt": BOOK,
  "articles/one.jsonl": lines([{ text: BOOK }]),
  "shards/0.bin": Uint16Array.from(Buffer.from(BOOK)),
  "chats.jsonl": lines(PAIRS.map(({ question, chosen }) => ({ question, response: chosen }))),
  "pairs.jsonl": lines(PAIRS),
  "first200.json": JSON.stringify(PAIRS),
  "last100.json": JSON.stringify(PAIRS),
  ...Object.fromEntries(SPOKEN),
  ...Object.fromEntries([...captionedFiles(4)].map(([name, bytes]) => [`pictures/${name}`, bytes])),
  "train.jsonl": SPOKEN.get("manifest.jsonl"),
  "test.jsonl": SPOKEN.get("manifest.jsonl"),
  "run.yaml": "train_data: book.txt\n",
  hosts: "node1 slots=8\nnode2 slots=8\n",
};

export function readersProject(): string {
  const folder = temporaryFolder();
  for (const [name, content] of Object.entries(FILES)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), content);
  }
  mkdirSync(join(folder, "node_modules"));
  symlinkSync(ROOT, join(folder, "node_modules/shadergrad"), "junction");
  const isExample = (path: string): boolean => !path.includes("on-device-dpo");
  cpSync(join(ROOT, "examples"), join(folder, "examples"), { recursive: true, filter: isExample });
  return folder;
}

/** A Hub on loopback on which every name is one tiny model, or one data set of pairs. Gives its address. */
export async function hubOfOneModel(): Promise<string> {
  const folder = temporaryFolder();
  await writeTinyModel(folder);
  const files = new Map(readdirSync(folder).map((name) => [name, readFileSync(join(folder, name))]));
  const rows = new Map([
    ["train.jsonl", Buffer.from(lines(PAIRS))],
    ["test.jsonl", Buffer.from(lines(PAIRS.slice(1)))],
  ]);
  const server = createServer(({ url = "" }, response) => {
    const repository = /^(\/api)?\/datasets\//.test(url) ? rows : files;
    const siblings = [...repository].map(([rfilename, { length }]) => ({ rfilename, size: length }));
    const listing = JSON.stringify({ sha: "0".repeat(40), siblings });
    response.end(url.startsWith("/api/") ? listing : repository.get(url.split("/").at(-1) ?? ""));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}
