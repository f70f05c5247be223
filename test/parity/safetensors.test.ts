import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { openSafetensors, writeSafetensors } from "../../src/io/safetensors.ts";
import { bytesSource } from "../../src/io/store.ts";
import { joinBytes, streamOf } from "../io/fixtures.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";
import { runPython } from "./python.ts";

test("Python reads our safetensors, we read its, and both round alike", async () => {
  const folder = temporaryFolder();
  const [ourPath, theirPath] = [join(folder, "ours"), join(folder, "theirs")];
  const shape = [33, 101];
  const values = Float32Array.from({ length: 3333 }, (_, i) => Math.sin(i) * 2 ** ((i % 44) - 28));
  const dtypes = ["BF16", "F32", "F16"] as const;
  const bytes = await joinBytes(
    writeSafetensors(dtypes.map((dtype) => ({ name: dtype, dtype, shape, chunks: () => streamOf(values) }))),
  );
  writeFileSync(ourPath, bytes);

  const agreed = JSON.parse(runPython(new URL("safetensors_oracle.py", import.meta.url), [ourPath, theirPath]));
  expect(agreed).toEqual({ F32: true, F16: true, BF16: true });

  const ours = await openSafetensors(bytesSource("ours", bytes));
  const theirs = await openSafetensors(bytesSource("theirs", readFileSync(theirPath)));
  expect(await theirs.readFloats("F32")).toEqual(values);
  for (const dtype of dtypes) {
    expect(theirs.tensors.get(dtype)).toEqual({ dtype, shape });
    expect(await theirs.readFloats(dtype)).toEqual(await ours.readFloats(dtype));
  }
});
