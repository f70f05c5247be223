import { readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test, vi } from "vitest";
import { SPECK, TEXT } from "../../runs/fixtures.ts";
import { runner } from "../runner-process.ts";
import { mockServer, skipMockGpus, uuidOf } from "./mocks.ts";

function train(folder: string, flags: string) {
  writeFileSync(join(folder, "speck.json"), JSON.stringify({ ...SPECK, num_hidden_layers: 1 }));
  writeFileSync(join(folder, "text.txt"), TEXT.repeat(4));
  const job = "pretrain --model speck.json --train-data text.txt --seq-len 8 --batch-size 1 --max-steps 1";
  return runner(folder, `${job} --tune off --out run ${flags}`);
}

describe.skipIf(skipMockGpus)("the runner on mock GPUs", () => {
  test("eight ranks make their devices on eight different GPUs", async () => {
    // One rank first fills lavapipe's shader cache, or each of the eight would compile everything.
    await train(mockServer([0]).folder, "--gpus 1");
    const { folder, devicesMade } = mockServer([3, 7, 0, 5, 1, 6, 2, 4]);
    const { code, stderr } = await train(folder, "--gpus 8");
    expect(code, stderr).toBe(0);

    const made = devicesMade();
    expect(made.map(({ gpu }) => gpu).sort()).toEqual([0, 1, 2, 3, 4, 5, 6, 7]);
    expect(new Set(made.map(({ pid }) => pid)).size).toBe(8);
    for (const { gpu } of made) expect(stderr).toMatch(new RegExp(`Rank ${gpu} .*${uuidOf(gpu)}`));
    // All eight found the cache empty, and left one layer in it.
    expect(readdirSync(join(folder, "cache/shadergrad")).filter((name) => name.includes("layer"))).toHaveLength(1);
  });

  test("too few GPUs, or one named twice, is refused before a device is made", async () => {
    const { folder, devicesMade } = mockServer([0, 1, 2, 3]);
    const tooFew = await train(folder, "--gpus 8");
    expect(tooFew).toMatchObject({ code: 2, stderr: expect.stringMatching(/need 8 GPUs.* has 4.*--oversubscribe/) });
    const twice = await train(folder, "--gpus 2 --devices 1,1");
    expect(twice).toMatchObject({ code: 2, stderr: expect.stringContaining("--devices gives them 1") });
    expect(devicesMade()).toEqual([]);
  });

  test("--oversubscribe shares the GPU that --devices names among the visible ones", async () => {
    const { folder, devicesMade } = mockServer([0, 1, 2]);
    vi.stubEnv("CUDA_VISIBLE_DEVICES", "1,2");
    const { code, stderr } = await train(folder, "--gpus 2 --devices 1 --oversubscribe");
    expect(code, stderr).toBe(0);
    expect(stderr).toContain("Ranks 0, 1 share GPU 2");
    expect(devicesMade().map(({ gpu }) => gpu)).toEqual([2, 2]);
  });

  test("gpus lists identical GPUs apart, and marks the hidden ones", async () => {
    const { folder, devicesMade } = mockServer([1, 0]);
    vi.stubEnv("CUDA_VISIBLE_DEVICES", "1");
    const [first, second] = (await runner(folder, "gpus")).stdout.split(/^(?=\S)/m);
    expect(first).toMatch(new RegExp(`^GPU 0.*${uuidOf(0)}.*0000:1a:00.0.*Hidden by +CUDA_VISIBLE_DEVICES=1`, "s"));
    expect(second).toMatch(new RegExp(`^GPU 1.*${uuidOf(1)}.*80.0 GiB, 78.0 GiB free.*--devices 0`, "s"));
    expect(devicesMade()).toEqual([]);
  });
});
