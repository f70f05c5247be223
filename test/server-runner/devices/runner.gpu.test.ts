import { readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test, vi } from "vitest";
import { SPECK, TEXT } from "../../runs/fixtures.ts";
import { runner } from "../runner-process.ts";
import { skipStandIns, standInServer, uuidOf } from "./mocks.ts";

function train(folder: string, flags: string) {
  writeFileSync(join(folder, "speck.json"), JSON.stringify({ ...SPECK, num_hidden_layers: 1 }));
  writeFileSync(join(folder, "text.txt"), TEXT.repeat(4));
  const job = "pretrain --model speck.json --train-data text.txt --seq-len 8 --batch-size 1 --max-steps 1";
  return runner(folder, `${job} --tune off --out run ${flags}`);
}

describe.skipIf(skipStandIns)("the runner on stand-in cards", () => {
  test("eight ranks make their devices on eight different cards", async () => {
    // One rank first fills lavapipe's shader cache, or each of the eight would compile everything.
    await train(standInServer([0]).folder, "--gpus 1");
    const { folder, devicesMade } = standInServer([3, 7, 0, 5, 1, 6, 2, 4]);
    const { code, stderr } = await train(folder, "--gpus 8");
    expect(code, stderr).toBe(0);

    const made = devicesMade();
    expect(made.map(({ card }) => card).sort()).toEqual([0, 1, 2, 3, 4, 5, 6, 7]);
    expect(new Set(made.map(({ pid }) => pid)).size).toBe(8);
    for (const { card } of made) expect(stderr).toMatch(new RegExp(`Rank ${card} .*${uuidOf(card)}`));
    // All eight found the cache empty, and left one layer in it.
    expect(readdirSync(join(folder, "cache/shadergrad")).filter((name) => name.includes("layer"))).toHaveLength(1);
  });

  test("too few cards, or one named twice, is refused before a device is made", async () => {
    const { folder, devicesMade } = standInServer([0, 1, 2, 3]);
    const tooFew = await train(folder, "--gpus 8");
    expect(tooFew).toMatchObject({ code: 2, stderr: expect.stringMatching(/need 8 cards.* has 4.*--oversubscribe/) });
    const twice = await train(folder, "--gpus 2 --devices 1,1");
    expect(twice).toMatchObject({ code: 2, stderr: expect.stringContaining("--devices gives them 1") });
    expect(devicesMade()).toEqual([]);
  });

  test("--oversubscribe shares the card that --devices names among the visible ones", async () => {
    const { folder, devicesMade } = standInServer([0, 1, 2]);
    vi.stubEnv("CUDA_VISIBLE_DEVICES", "1,2");
    const { code, stderr } = await train(folder, "--gpus 2 --devices 1 --oversubscribe");
    expect(code, stderr).toBe(0);
    expect(stderr).toContain("Ranks 0, 1 share card 2");
    expect(devicesMade().map(({ card }) => card)).toEqual([2, 2]);
  });

  test("gpus lists identical cards apart, and marks the hidden ones", async () => {
    const { folder, devicesMade } = standInServer([1, 0]);
    vi.stubEnv("CUDA_VISIBLE_DEVICES", "1");
    const [first, second] = (await runner(folder, "gpus")).stdout.split(/^(?=\S)/m);
    expect(first).toMatch(new RegExp(`^Card 0.*${uuidOf(0)}.*0000:1a:00.0.*Hidden by +CUDA_VISIBLE_DEVICES=1`, "s"));
    expect(second).toMatch(new RegExp(`^Card 1.*${uuidOf(1)}.*80.0 GiB, 78.0 GiB free.*--devices 0`, "s"));
    expect(devicesMade()).toEqual([]);
  });
});
