import {
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { unzipSync } from "fflate";
import { expect, test } from "vitest";
import { temporaryFolder } from "../support/temporary-folder.ts";
import { runner, SMALL, TEXT } from "./runner-process.ts";

test("a packed run continues on a machine without its data, and never lands on another run", async () => {
  const [here, there] = [temporaryFolder(), temporaryFolder()];
  writeFileSync(join(here, "a.txt"), TEXT.repeat(4));
  expect((await runner(here, `pretrain ${SMALL} --train-data a.txt --max-steps 2 --out runs/book`)).code).toBe(0);
  const extras = ["completions.json", "samples.jsonl"];
  const extrasIn = (zip: string) => extras.filter((name) => name in unzipSync(readFileSync(join(here, zip))));
  for (const name of extras) writeFileSync(join(here, "runs/book", name), "{}");
  expect(await runner(here, "pack runs/book")).toEqual({
    code: 0,
    stdout: "book.zip\n",
    stderr: expect.stringMatching(/reads from outside its folder:\n {2}--train-data .*a\.txt\n/),
  });
  const taken = await runner(here, "pack runs/book --out book.zip");
  expect(taken).toMatchObject({ code: 2, stderr: expect.stringContaining("exists") });
  // Those files are the playground's only beside its own.
  writeFileSync(join(here, "runs/book/playground.json"), "{}");
  expect(await runner(here, "pack runs/book")).toMatchObject({ code: 0, stdout: "book-2.zip\n" });
  expect([extrasIn("book.zip"), extrasIn("book-2.zip")]).toEqual([[], extras]);
  renameSync(join(here, "book.zip"), join(there, "book.zip"));
  rmSync(join(here, "a.txt"));

  const plan = await runner(there, "--resume book.zip --dry-run --max-steps 3");
  expect(JSON.parse(plan.stdout)).toMatchObject({ rows: 23, total_steps: 3 });
  expect(readdirSync(there)).toEqual(["book.zip"]);

  const first = await runner(there, "--resume book.zip --max-steps 3");
  expect(first.stderr).toMatch(/^Unpacked book\.zip to book\.\nModel .*resuming from step 2/ms);
  expect(existsSync(join(there, "book/checkpoint-0000003"))).toBe(true);
  const again = await runner(there, "--resume book.zip --max-steps 3");
  expect(again).toMatchObject({ code: 0, stdout: expect.stringContaining("Already finished at step 3") });

  // A link is the one way in which a folder could lead outside without run.json saying so.
  mkdirSync(join(here, "private"));
  symlinkSync(join(here, "private"), join(there, "book/inputs/more"), "junction");
  expect((await runner(there, "pack book --out later.zip")).stderr).toContain("private, through the link");
  renameSync(join(there, "later.zip"), join(here, "later.zip"));
  const behind = await runner(here, "--resume later.zip --out runs/book");
  expect(behind).toMatchObject({ code: 2, stderr: expect.stringContaining("is further, at step 3") });

  writeFileSync(join(there, "b.txt"), TEXT.repeat(2));
  await runner(there, `pretrain ${SMALL} --train-data b.txt --max-steps 1 --out other`);
  const other = await runner(there, "--resume book.zip --out other");
  expect(other).toMatchObject({ code: 2, stderr: expect.stringContaining("other holds another run than book.zip") });
});
