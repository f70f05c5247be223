// `runner asr`, and the commands that use its result, as processes.

import { copyFileSync } from "node:fs";
import { expect, test } from "vitest";
import { FileStore } from "../../server-runner/host/file-store.ts";
import { writeSpoken } from "../support/audio.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";
import { runner } from "./runner-process.ts";

test("trains on two ranks, exports the best as a .nemo, and transcribes in order", async () => {
  const folder = temporaryFolder();
  await writeSpoken(new FileStore(), `${folder}/data`, ["da", "țară", "da", "țară"], 22_050);
  // It is to learn these clips by heart, and a file that is named for validation is never trained on.
  copyFileSync(`${folder}/data/manifest.jsonl`, `${folder}/data/again.jsonl`);
  const data = "--train_manifest data/manifest.jsonl --val_manifest data/again.jsonl";
  const rest = "--max-steps 120 --eval-every 40 --load-best --spec-augment false --batch-size 2 --tune off";
  const trained = await runner(folder, `asr ${data} ${rest} --gpus 2 --oversubscribe --out run`);
  expect(trained, trained.stderr).toMatchObject({ code: 0, stdout: expect.stringContaining("eval_wer 0 ") });
  expect(trained.stderr).toMatch(/Data +320 frames in 4 clips/);

  expect((await runner(folder, "export --model run --out best.nemo")).code).toBe(0);
  const clips = "data/clips/1.wav data/clips/0.wav data/clips/3.wav";
  expect(await runner(folder, `transcribe --model best.nemo ${clips}`)).toMatchObject({
    code: 0,
    stdout: "țară\nda\nțară\n",
  });
  const evaluated = await runner(folder, "eval --model run data/manifest.jsonl");
  expect(JSON.parse(evaluated.stdout)).toMatchObject({ eval_wer: 0, eval_clips: 4 });

  const missing = await runner(folder, "transcribe --model run data/clips/0.wav gone.wav");
  expect(missing).toMatchObject({ code: 2, stdout: "", stderr: expect.stringContaining("gone.wav") });
});
