// mpirun reads a hostfile as plain bytes, so a byte-order mark or a carriage return would become part of a host's name.

import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import { readText } from "../../src/io/index.ts";
import { FileStore } from "../host/file-store.ts";

/** Calls `use` with a copy in UTF-8 with "\n" line ends, which lasts until it is done. */
export async function withPlainHostfile(path: string, use: (copy: string) => Promise<void>): Promise<void> {
  const text = await readText(await new FileStore().open(path));
  const folder = await mkdtemp(join(tmpdir(), "shadergrad-hosts-"));
  try {
    const copy = join(folder, basename(path));
    await writeFile(copy, `${text.trimEnd()}\n`);
    await use(copy);
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}
